"""Read the source, and then the target and the labelled rows by what that shows."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from sourceward._api.pairs import PairArguments
from sourceward._api.refusals import refusal
from sourceward._api.score_columns import read_lone_target, with_score_column
from sourceward._data.domain import Domain
from sourceward._data.request import AbsentSiteError, Carried, Request, read_times, request_like
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile
from sourceward._errors import AbsentColumnError, InputError, NumberTextError, SourcewardError, warn
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.pairs.search import ParallelRun
from sourceward._fit.repair.parsing import with_parsers
from sourceward._fit.repair.survey import Survey
from sourceward._fit.settings import Settings
from sourceward._fit.transports import asked_for
from sourceward._io.inputs import can_be_read_again, read_domain, text_columns
from sourceward._io.table_file import TableFile
from sourceward._models.caller import Caller
from sourceward._runtime.binding import with_settled_levels
from sourceward._runtime.steps.parse import Parse
from sourceward._runtime.steps.rename import From

_SAY_SO = "If it has another name, or is not collected, say so with From or Fill in `repairs=`."


@dataclass(frozen=True)
class Domains:
    """With the repairs that the target was read by, and what any pairs showed."""

    source: Domain
    target: Domain
    declared: Declared
    run: ParallelRun | None = None


def read_domains(
    source: Any,
    target: Any,
    request: Request,
    caller: Caller | None,
    settings: Settings,
    repairs: Any,
    pairs: PairArguments | None,
    besides: Collection[Name],
) -> Domains:
    """`request` is for the source, or for the target if there is none. The columns `besides` hold
    such things as labels, and are never taken for features under other names."""
    scored = settings.score_column
    if scored is not None and source is None:
        old, new = read_lone_target(target, request.but(role="target", by=settings.by), scored)
        return Domains(old, new, Declared.of(None, old.profile.schema))
    old = read_domain(source, request)
    if caller is not None:
        settled = with_settled_levels(old.profile.schema, caller, old.profile)
        old = replace(old, profile=structs.replace(old.profile, schema=settled))
    old = old if scored is None else with_score_column(old, scored)
    asked_for(old.profile.schema, settings.columns)  # Its errors come before the target is read.
    declared = Declared.of(repairs, old.profile.schema, has_sites=settings.by is not None)
    reader = TargetReader(target, old, settings, [*request.ignored, *besides])
    return reader.read(declared, pairs, may_be_ignored=request.columns is None)


def labelled_request(domains: Domains, settings: Settings, role: str = "labelled rows") -> Request:
    target, by = domains.target, settings.by
    request = target_request(role, domains.source.profile, domains.declared)
    levels, types = dict(request.levels), dict(request.types)
    if settings.score_column is not None:  # No level is respelled, so the target's are the ones.
        levels = {name: getattr(target.profile[name], "names", ()) for name in levels}
    if by is not None:
        levels[by], types[by] = list(target.sites), target.profile.schema.types[by]
    return request.but(levels=levels, types=types)


def target_request(role: str, source: TableProfile, declared: Declared) -> Request:
    """For rows like the source's, but as the declared repairs say that they arrive."""
    if not (declared.chains or declared.at_sites):
        return request_like(role, "fit", source.schema, source.by_name)
    repaired = {name for variant in declared.variants for name in variant.chains}
    summaries = {n: s for n, s in source.by_name.items() if n not in repaired}
    levels: dict[Name, list[str]] = {}
    for variant in declared.variants:
        for name, column in variant.arriving_types().items():
            chain = variant.chains.get(name, ())
            if name not in repaired or Parse() in chain:
                continue
            if column.kind == "number" and all(isinstance(repair, From) for repair in chain):
                summaries.setdefault(column.name, source[name])
            for origin in variant.inputs_of(name) if column.kind == "category" else ():
                known = levels.setdefault(origin, [])
                known += (level for repair in chain for level in repair._expected_levels)
                known += getattr(source[name], "names", ())
    request = request_like(role, "fit", declared.arriving_schema(), summaries, levels)
    return request.but(optional=declared.optional)


@dataclass(frozen=True)
class TargetReader:
    """Reads the target under the model's columns. If that cannot be done as it is declared, the
    target is surveyed as it stands, and then read by what that shows."""

    data: Any
    source: Domain
    settings: Settings
    barred: Collection[Name]

    def read(
        self, declared: Declared, pairs: PairArguments | None, may_be_ignored: bool
    ) -> Domains:
        settings, schema = self.settings, self.source.profile.schema
        if settings.by is not None and schema.is_positional:
            raise InputError(
                "`by=` needs columns with names. Give the source as a dataframe or a file."
            )
        searches = settings.strategy == "auto" and settings.score_column is None
        searches = searches and can_be_read_again(self.data)
        if pairs:
            pairs.check(searches)
        searches = searches and bool(pairs or not schema.is_positional)
        numbers = {c.name for c in declared.arriving_types().values() if c.kind == "number"}
        is_doubtful = bool(pairs or (searches and text_columns(self.data, numbers)))
        first = None if is_doubtful else self._attempt(declared, may_be_ignored)
        if isinstance(first, Domains):
            return first
        survey = self._survey(declared, bool(pairs)) if searches else None
        run, completed = None, declared
        if survey and survey.can_be_completed:
            run = pairs.run(survey, settings.seed) if pairs else None
            completed = declared.with_found(run.found if run else survey.completed())
            completed = replace(completed, is_tested=bool(run))
        if all(found.is_sure for found in completed.found.values()):
            second = (
                self._attempt(completed, may_be_ignored) if completed.found or not first else first
            )
            if isinstance(second, InputError):
                raise second
            return replace(second, run=run)
        cause = first or self._attempt(declared, may_be_ignored)
        raise refusal(
            cause if isinstance(cause, InputError) else None, completed, settings, self._read
        )

    def _attempt(self, declared: Declared, may_be_ignored: bool) -> Domains | InputError:
        try:
            found = self._read(declared)
        except AbsentSiteError:
            raise
        except AbsentColumnError as error:
            advice = [_SAY_SO] * (self.settings.score_column is None)
            advice += ["If it is no feature, name it in `ignore=`."] * may_be_ignored
            return AbsentColumnError(" ".join([str(error), *advice]))
        except NumberTextError as error:
            return error
        for note in found[2].notes:
            warn(note)
        return Domains(*found)

    def _read(self, declared: Declared) -> tuple[Domain, Domain, Declared]:
        settings = self.settings
        times = None if settings.time is None else Carried("time", settings.time, read_times)
        request = target_request("target", self.source.profile, declared)
        # A site keeps the name that it is written by, even if the model spells it otherwise.
        levels = {name: known for name, known in request.levels.items() if name != settings.by}
        levels = levels if settings.score_column is None else {}
        request = request.but(
            levels=levels, sample_seed=settings.seed, carried=times, by=settings.by
        )
        target = read_domain(self.data, request.but(categorical=[*filter(None, [settings.by])]))
        return self.source, target, with_parsers(declared, self.source, target, self._decimal)

    @property
    def _decimal(self) -> Any:
        return self.data.decimal if isinstance(self.data, TableFile) else None

    def _survey(self, declared: Declared, is_needed: bool) -> Survey | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                whole = read_domain(
                    self.data, Request("target", "survey", sample_seed=self.settings.seed)
                )
        except SourcewardError:  # Columns that the model never reads may be unreadable.
            if is_needed:
                raise
            return None
        barred = [*self.barred, *filter(None, [self.settings.by, self.settings.time])]
        return Survey(self.source, whole, declared, barred, self._decimal)
