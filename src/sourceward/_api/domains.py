"""Read the source, and then the target and the labelled rows by what that shows."""

import warnings
from dataclasses import replace
from itertools import islice
from typing import Any

from msgspec import structs

from sourceward._api.score_columns import read_lone_target, with_score_column
from sourceward._data.domain import Domain
from sourceward._data.request import AbsentSiteError, Carried, Request, read_times, request_like
from sourceward._data.schema import Name, header_key, respelled_headers
from sourceward._data.table_profile import TableProfile
from sourceward._errors import AbsentColumnError, InputError, SourcewardError
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.other_names import Match, other_names
from sourceward._fit.settings import Settings
from sourceward._fit.transports import asked_for
from sourceward._io.inputs import is_stream, read_domain
from sourceward._models.caller import Caller
from sourceward._runtime.binding import with_settled_levels
from sourceward._runtime.steps.rename import From

_SAY_SO = "If it has another name, or is not collected, say so with From or Fill in `repairs=`."


def read_domains(
    source: Any,
    target: Any,
    request: Request,
    caller: Caller | None,
    settings: Settings,
    repairs: Any,
) -> tuple[Domain, Domain, Declared]:
    """`request` is for the source, or for the target if there is none."""
    scored = settings.score_column
    if scored is not None and source is None:
        old, new = read_lone_target(target, request.but(role="target", by=settings.by), scored)
        return old, new, Declared.of(None, old.profile.schema)
    old = read_domain(source, request)
    if caller is not None:
        settled = with_settled_levels(old.profile.schema, caller, old.profile)
        old = replace(old, profile=structs.replace(old.profile, schema=settled))
    old = old if scored is None else with_score_column(old, scored)
    asked_for(old.profile.schema, settings.columns)  # Its errors come before the target is read.
    declared = Declared.of(repairs, old.profile.schema, has_sites=settings.by is not None)
    return old, *read_target(target, old.profile, declared, settings, request.columns is None)


def labelled_request(
    source: Domain, target: Domain, declared: Declared, settings: Settings
) -> Request:
    request, by = target_request("labelled rows", source.profile, declared), settings.by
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
            if name in repaired and column.kind == "category":
                chain, known = variant.chains.get(name, ()), levels.setdefault(column.name, [])
                known += (level for repair in chain for level in repair._expected_levels)
                known += getattr(source[name], "names", ())
    request = request_like(role, "fit", declared.arriving_schema(), summaries, levels)
    return request.but(optional=declared.optional)


def read_target(
    data: Any, source: TableProfile, declared: Declared, settings: Settings, may_be_ignored: bool
) -> tuple[Domain, Declared]:
    """With the repairs that it was read by, which may have gained columns found under other names.

    `may_be_ignored` says that the source's columns are not known to be the model's.
    """

    def read(repairs: Declared) -> tuple[Domain, Declared]:
        times = None if settings.time is None else Carried("time", settings.time, read_times)
        request = target_request("target", source, repairs)
        # A site keeps the name that it is written by, even if the model spells it otherwise.
        levels = {name: known for name, known in request.levels.items() if name != settings.by}
        levels = levels if settings.score_column is None else {}
        request = request.but(
            levels=levels, sample_seed=settings.seed, carried=times, by=settings.by
        )
        return read_domain(data, request.but(categorical=[*filter(None, [settings.by])])), repairs

    if settings.by is not None and source.schema.is_positional:
        raise InputError(
            "`by=` needs columns with names. Give the source as a dataframe or a file."
        )
    try:
        return read(declared)
    except AbsentSiteError:
        raise
    except AbsentColumnError as error:
        refusal = str(error)

    # The target is read once as it stands to find the absent columns, and again under their names.
    has_model = settings.score_column is None
    can_be_searched = not (is_stream(data) or source.schema.is_positional)
    searches = settings.strategy == "auto" and has_model and can_be_searched
    matches = _other_names(data, source, declared) if searches else {}
    likely = {name: From(match.origin) for name, match in matches.items() if match}
    if matches and all(match and match.is_sure for match in matches.values()):
        chains = {**declared.chains, **{name: [repair] for name, repair in likely.items()}}
        return read(replace(declared, chains=chains, found=set(likely)))

    advice = [_SAY_SO] if has_model else []
    if likely:
        advice.append(f"The target's other columns suggest {dict(islice(likely.items(), 5))}.")
    if may_be_ignored:
        advice.append("If it is no feature, name it in `ignore=`.")
    raise AbsentColumnError(" ".join([refusal, *advice]))


def _other_names(data: Any, source: TableProfile, declared: Declared) -> dict[Name, Match | None]:
    """For each absent column, the spare one that is most like it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            whole = read_domain(data, Request("target")).profile
    except SourcewardError:  # Columns that the model never reads may be unreadable.
        return {}
    wanted = {column.name: name for name, column in declared.arriving_types().items()}
    present = {*whole.schema.names, *respelled_headers(whole.schema.names, wanted)}
    absent = [
        name
        for origin, name in wanted.items()
        if origin not in present and name not in declared.optional
    ]
    if any(name in declared.chains or name not in source.schema.features for name in absent):
        return {}
    taken = set(map(header_key, wanted))
    spare = [name for name in whole.schema.features if header_key(name) not in taken]
    return other_names(source, whole, absent, spare)
