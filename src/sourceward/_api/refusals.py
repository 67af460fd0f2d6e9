"""Refuse a target whose columns are not all sure, once and with the whole proposal."""

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sourceward._data.domain import Domain
from sourceward._data.schema import Name
from sourceward._errors import AbsentColumnError, InputError, SourcewardError, listed
from sourceward._fit.pipeline import fit
from sourceward._fit.repair.declared import Declared
from sourceward._fit.sealing import sealed
from sourceward._fit.settings import Settings
from sourceward._runtime.fitted import ColumnFinding, Fitted
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.parse import Parse
from sourceward._runtime.steps.rename import From

SHOWN_COLUMNS, LONGEST_CHAIN = 60, 300
# A column is foreign to the source from this distance, on the scale from 0 to 1.
FOREIGN = 0.5
TO_ACCEPT = "To accept it, as it is or edited, pass `error.suggestions` as `repairs=`."


def refusal(
    cause: InputError | None,
    proposed: Declared,
    settings: Settings,
    read: Callable[[Declared], tuple[Domain, Domain, Declared]],
) -> InputError:
    """`cause` is why the target could not be read as it was declared."""
    chains: dict[Name, Any] = {name: list(chain) for name, chain in proposed.chains.items()}
    reasons = {name: found.reason for name, found in proposed.found.items()}
    # What the search then finds, such as other units, is part of the proposal.
    with suppress(SourcewardError), warnings.catch_warnings(action="ignore"):
        if settings.by is None:
            source, target, declared = read(proposed)
            fitted = sealed(fit(source, target, settings, declared), source, target, None, ())[0]
            chains = fitted.repairs
            told = {column.name: column.reason for column in fitted.findings.columns}
            reasons |= {name: told[name] for name in chains if name not in declared.closed}
    for site, own in proposed.at_sites.items():
        for name, chain in own.items():
            usual = chains.get(name)
            chains[name] = usual if isinstance(usual, dict) else {None: usual} if usual else {}
            chains[name][site] = list(chain)
    unsure = [name for name, found in proposed.found.items() if not found.is_sure]
    return _error(cause, chains, reasons, unsure)


def refuse_foreign_columns(fitted: Fitted, declared: Declared) -> None:
    """The frozen model could not read a column that was found in text or under another name. So
    if it looks broken and is unlike the source's, to pass it on would be a guess of our own."""

    def was_found(name: Name) -> bool:
        chain = declared.added.get(name, ())
        is_matched = name not in declared.given and any(isinstance(r, From) for r in chain)
        return Parse() in chain or (is_matched and not declared.is_tested)

    def is_foreign(column: ColumnFinding) -> bool:
        how = declared.found[column.name]
        # Values that agree only after a fitted change cannot also show which column it is.
        is_circular = how.rests_on_values and column.estimated
        is_broken = bool(column.troubled or column.suggestion) and column.shift > FOREIGN
        return not how.is_settled and (is_broken or (is_circular and not declared.is_tested))

    unsure = [c.name for c in fitted.findings.columns if was_found(c.name) and is_foreign(c)]
    if unsure:
        told = {column.name: column.reason for column in fitted.findings.columns}
        raise _error(None, fitted.repairs | fitted.suggestions, told, unsure)


def _error(
    cause: InputError | None, chains: Any, reasons: Mapping[Name, str], unsure: Sequence[Name]
) -> InputError:
    others = {name: told for name, told in reasons.items() if name not in unsure and name in chains}
    reasons = {name: f"unsure: {reasons[name]}" for name in unsure} | others
    lines = [f"How to read {listed(unsure)} from the target is not sure, so nothing was fitted."]
    lines += [str(cause)] * (cause is not None)
    lines += ["This is the whole proposal:", *_lines(chains, reasons), TO_ACCEPT]
    error = type(cause or AbsentColumnError())("\n".join(lines))
    error.suggestions, error.reasons = chains, reasons
    return error


def _lines(chains: Mapping[Name, Any], reasons: Mapping[Name, str]) -> list[str]:
    lines = []
    for name, reason in list(reasons.items())[:SHOWN_COLUMNS]:
        own = chains.get(name, ())
        chain = ", ".join(map(_briefly, own.get(None, ()) if isinstance(own, dict) else own))
        chain = chain if len(chain) <= LONGEST_CHAIN else f"{chain[:LONGEST_CHAIN]} ..."
        lines += [f"  {name!r}: [{chain}]", f"      {reason}"]
    others = len(reasons) - SHOWN_COLUMNS
    return lines + [f"  and {others:,} more columns"] * (others > 0)


def _briefly(repair: Repair) -> str:
    """Without the ranges that it spares."""
    spared: Any = {n: () for n in ("spare", "spare_fractions") if getattr(repair, n, ())}
    return repr(
        dataclasses.replace(repair, **spared)
        if spared and not hasattr(repair, "others")
        else repair
    )
