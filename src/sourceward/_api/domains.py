"""Read the target of a source."""

import warnings
from dataclasses import replace
from itertools import islice
from typing import Any

from sourceward._detectors.other_names import Match, other_names
from sourceward._errors import AbsentColumnError, InputError, SourcewardError
from sourceward._fitting.declared import Declared
from sourceward._io.carried import Carried
from sourceward._io.domains import read_domain
from sourceward._io.inputs import is_stream
from sourceward._io.request import Request, request_like
from sourceward._io.times import read_times
from sourceward._problem.settings import Settings
from sourceward._profiles.domain import Domain
from sourceward._profiles.table_profile import TableProfile
from sourceward._steps.rename import From
from sourceward._tables.names import header_key, respelled_headers
from sourceward._tables.schema import Name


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
    except AbsentColumnError as error:
        if "`by=`" in str(error):
            raise
        refusal = str(error)
    advice = "If it has another name, or is not collected, say so in `repairs=`."
    if settings.strategy == "auto" and not (is_stream(data) or source.schema.is_positional):
        matches = _other_names(data, source, declared)
        if matches and all(match and match.is_sure for match in matches.values()):
            chains = {name: [From(match.origin)] for name, match in matches.items() if match}
            return read(replace(declared, chains={**declared.chains, **chains}, found=set(chains)))
        if likely := {name: From(match.origin) for name, match in matches.items() if match}:
            advice += f" The target's other columns suggest {dict(islice(likely.items(), 5))}."
    if may_be_ignored:
        advice += " If it is no feature, name it in `ignore=`."
    raise AbsentColumnError(f"{refusal} {advice}")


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
