"""Read the target of a source."""

from typing import Any

from sourceward._errors import AbsentColumnError
from sourceward._fitting.declared import Declared
from sourceward._io.domains import read_domain
from sourceward._io.request import Request, request_like
from sourceward._profiles.domain import Domain
from sourceward._profiles.table_profile import TableProfile
from sourceward._tables.schema import Name


def target_request(role: str, source: TableProfile, declared: Declared) -> Request:
    """For rows like the source's, but as the declared repairs say that they arrive."""
    if not declared.chains:
        return request_like(role, "fit", source.schema, source.by_name)
    summaries = {n: s for n, s in source.by_name.items() if n not in declared.chains}
    levels: dict[Name, list[str]] = {}
    for name, column in declared.arriving_types().items():
        if name in declared.chains and column.kind == "category":
            expected = (
                level for repair in declared.chains[name] for level in repair._expected_levels
            )
            levels[column.name] = [*expected, *getattr(source[name], "names", ())]
    request = request_like(role, "fit", declared.arriving_schema(), summaries, levels)
    return request.but(optional=declared.optional)


def read_target(data: Any, request: Request, may_be_ignored: bool) -> Domain:
    """`may_be_ignored` says that the source's columns are not known to be the model's."""
    try:
        return read_domain(data, request)
    except AbsentColumnError as error:
        advice = "If it has another name, or is not collected, say so in `repairs=`."
        if may_be_ignored:
            advice += " If it is no feature, name it in `ignore=`."
        raise AbsentColumnError(f"{error} {advice}") from None
