"""Verdicts in plain words: what seems to have happened, the facts, and how sure the judge is.

The limits here only pick which facts are worth telling. They decide nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from sourceward._data.privacy import LARGEST_INTEGER
from sourceward._errors import listed
from sourceward._fit.repair.chains import Chain
from sourceward._fit.repair.codes import as_written
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.proposers import Candidate
from sourceward._fit.repair.proposers.formulas import Formula
from sourceward._fit.repair.verdicts import Measured, Option, Verdict
from sourceward._runtime.fitted import UNSHIFTED
from sourceward._runtime.steps.recode import Replace

ESTIMATE = "(an estimate)"
NO_ROWS = (
    "A domain was given as a profile, so columns were judged one at a time, by their values, "
    "ranges, shapes and spellings. With rows, they are also checked against each other."
)
FEW_ROWS = "this site has too few rows to be sure"
NO_SKILL = "filling it from the other columns is not known to help"
SCORED = "the scores were made from it as it is, so it can only be mended upstream"

# What arrives, if this function undoes it.
_FORMS = {
    "exp": "arrives as a natural logarithm",
    "exp10": "arrives as a logarithm to base 10",
    "expm1": "arrives as log(1 + x), where the model expects x",
    "log": "the model expects its natural logarithm",
    "log10": "the model expects its logarithm to base 10",
    "log1p": "arrives as x, where the model expects log(1 + x)",
    "square": "arrives as a square root",
    "sqrt": "arrives squared",
    "reciprocal": "arrives as a reciprocal",
}


def repair(option: Option, verdict: Verdict, examination: Examination) -> str:
    candidate, facts = option.candidate, list(_signs(verdict.measured))
    if option.origin is not None:
        claim = f"looks swapped: the target's {option.origin!r} holds what the source has here"
    elif candidate is None:
        claim, facts = _relabelling(option, examination, verdict), []
    else:
        claim = _of_numbers(candidate, option)
        if not (candidate.steps or candidate.curve):
            facts = [f"the source runs from {_range(candidate)}"] * (candidate.blank is None)
        elif option.is_exact and _lands(option.measured):
            facts.insert(0, "once that is undone, its values are on the source's grid")
        elif not facts:
            middles = (np.median(cells) for cells in (candidate.column.new, candidate.column.old))
            facts = ["its median is {:,.4g}, against {:,.4g} in the source".format(*middles)]
    return _sentence(claim, facts, f"{percent(option.chance, 99)} sure")


def trouble(verdict: Verdict, examination: Examination) -> str:
    measured, facts = verdict.measured, list(_signs(verdict.measured))
    share, usual = percent(measured["spike_share"]), percent(measured["spike_usual"])
    value = values([measured["spike_value"]]) if measured["spike_growth"] > 0.05 else None
    if measured["infinite"] > 0.005:
        claim = "has lost cells"
        facts = [f"{percent(measured['infinite'])} more than in the source are infinite or nearly"]
    elif is_emptied(measured):
        claim = "empty in the target" if measured["target_missing"] > 0.95 else "has lost cells"
        facts = [gaps(measured)]
    elif value and measured["spike_share"] == 1:
        claim, facts = (
            "constant in the target",
            [f"every cell is {value}, against {usual} in the source"],
        )
    elif (
        value
        and measured["spike_lead"] > 0.7
        and measured["outside"] < measured["spike_share"] + 0.1
    ):
        is_cut = (
            measured["spike_at_end"]
            and not measured["spike_beyond"]
            and measured["spike_apart"] < -1.5
        )
        claim = f"looks {'capped' if is_cut else 'stuck'} at {value}"
        facts = [f"{share} of cells hold it, against {usual} in the source"]
    elif _is_unrelated(measured) and measured["shift"] < 0.5:
        claim = "its values may be on the wrong rows"
    elif measured["target_valley"] > measured["source_valley"] + 0.5 and measured["outside"] > 0.02:
        claim = "may mix two units, since its values fall into two clusters"
    else:
        claim = "looks broken, and no repair is sure"
    if 0 < measured["infinite"] <= 0.005:
        facts = ["a few of its cells are infinite or nearly", *facts]
    if verdict.name not in examination.numbers and not is_emptied(measured):
        facts = [*_unknown_levels(verdict, examination), *facts]
    if not facts and measured["shift"] > 0:
        facts = [f"its distribution moved by {measured['shift']:.2f}, on a scale from 0 to 1"]
    return _sentence(claim, facts, f"{percent(verdict.broken, 99)} sure that it is broken")


def of_chain(option: Option, chain: Chain) -> str:
    """What the steps do that the claim does not say."""
    lost: Mapping[Any, Any] = option.candidate.replaced if option.candidate else {}
    pairs = (pair for step in chain if isinstance(step, Replace) for pair in step.pairs)
    given = {new for old, new in pairs if new is not None and lost.get(old, 0) is None}
    return "".join(
        f"; those cells get the median, {values([float(median)])}, since a fill would also reach "
        "the cells that are rightly missing"
        for median in given
    )


def unreadable(levels: list[str], share: float) -> str:
    return (
        f"{listed(levels, 3)}, in {percent(share)} of rows, cannot be read as any of the source's "
        "codes, so the model gets a missing cell"
    )


def unpaired(levels: list[str], share: float) -> str:
    return (
        f"{listed(levels, 3)}, in {percent(share)} of filled cells, matches none of the source's "
        "levels for sure"
    )


def sound(verdict: Verdict, examination: Examination, is_shifted: bool) -> str:
    measured = verdict.measured
    if verdict.name not in examination.numbers:
        unknown = [*_unknown_levels(verdict, examination)]
        others = "its levels have other shares, as in another population"
        return unknown[0] if unknown else others if is_shifted else UNSHIFTED
    if not is_shifted:
        return UNSHIFTED
    if measured["above"] > 0.5 and measured["source_evenness"] > 0.4:
        return "goes on where the source stops, like a counter or a date"
    if measured["outside"] >= 0.2:
        return f"{_outside(measured)}, as in another population"
    if measured["predictability"] > 0.3 and measured["level_gap"] < measured["level"] / 2:
        return "shifted, but consistent with the other columns"
    return shifted(True)


def shifted(is_shifted: bool) -> str:
    within = "shifted within the source's range, as another population could be"
    return within if is_shifted else UNSHIFTED


def gaps(measured: Measured) -> str:
    shares = (percent(measured[f"{side}_missing"]) for side in ("target", "source"))
    return "{} of cells are missing, against {} in the source".format(*shares)


def is_emptied(measured: Measured) -> bool:
    return measured["missing_growth"] > 0.15 and not measured["infinite"] > 0.005


def percent(share: float, most: int = 100) -> str:
    """Never 0% or 100% unless it is."""
    if 1e-5 < share < 0.01:
        return "under 1%"
    return "over 99%" if share > 0.99 and (share < 1 - 1e-9 or most < 100) else f"{share:.0%}"


def values(codes: Iterable[float]) -> str:
    return " or ".join(_in_full(code, ".10g") for code in codes)


def pairs(levels: Mapping[Any, Any]) -> str:
    told = [
        f"{'a blank' if new is None else repr(new)} is {'missing' if old is None else repr(old)}"
        for new, old in levels.items()
    ]
    return ", ".join(told[:2]) + (f", and {len(told) - 2:,} more" if len(told) > 2 else "")


def _sentence(claim: str, facts: list[str], sureness: str) -> str:
    told = ", and ".join(facts[:2])
    mark = ". " if told and (";" in claim or ":" in claim) else ": " * bool(told)
    return f"{claim}{mark}{told.capitalize()[:1] + told[1:] if mark == '. ' else told} ({sureness})"


def _of_numbers(candidate: Candidate, option: Option) -> str:
    facts, share = candidate.facts, percent(option.measured["after_lost"])
    if candidate.blank is not None:
        return f"a blank cell seems to stand for {values([candidate.blank])}, which has gone"
    if candidate.code == "other_code":
        (image,) = candidate.replaced.values()
        code, gone = values(candidate.replaced), values([image or 0.0])
        return f"{code} looks like the source's {gone}, which has gone"
    code = f"{values(candidate.replaced)}, in {share} of rows, looks like a code for a missing cell"
    if candidate.code == "missing_code":
        is_whole = option.measured["after_lost"] == 1
        return f"constant in the target, at {values(candidate.replaced)}" if is_whole else code
    if candidate.code == "curve":
        how = "reversed and " * facts["reverses"]
        claim = f"arrives {how}on another scale, which is mapped by its ranks {ESTIMATE}"
    elif candidate.code == "two_units":
        side = "over" if facts["is_larger"] else "under"
        claim = (
            f"holds two units; what is {side} {facts['line']:,.6g} in size, in "
            f"{percent(facts['share'])} of cells, {_formula(facts['formula'], option)}"
        )
    elif candidate.code == "converted":
        claim = _formula(facts["formula"], option)
        if others := [name for name in candidate.partners if name != candidate.column.name]:
            claim += f", together with {listed(others, 3)}"
    else:
        claim = ", then ".join(step.describe() for step in candidate.steps)
    return f"{claim}; {code}" if candidate.replaced else claim


def _formula(formula: Formula, option: Option) -> str:
    suits = bool(option.measured["after_suits_name"]) or formula.kind == "stated"
    return formula_in_words(formula, option.is_exact, suits)


def formula_in_words(formula: Formula, is_exact: bool, suits: bool) -> str:
    """A formula that is not known to be true is called an estimate."""
    about, ending = ("", "") if is_exact else ("about ", f" {ESTIMATE}")
    names = formula.units and formula.units.units

    def number(value: float) -> str:
        return about + f"{float(f'{value:.{3 if about else 6}g}'):,.12g}"

    # A factor that many quantities share is named only if the column's name bears it out.
    if names and is_exact and (formula.offset or formula.function or suits):
        return "arrives in {}; the model expects {}".format(*names)
    if names and suits:
        return "seems to arrive in {}, where the model expects {}".format(*names) + ending
    if formula.function == "reciprocal" and not formula.offset:
        return f"arrives as {number(formula.scale)} divided by the model's value{ending}"
    if formula.function:
        is_scaled = (formula.scale, formula.offset) != (1, 0)
        return _FORMS[formula.function] + ", in other units" * is_scaled + ending
    scale, offset = 1 / formula.scale, -formula.offset / formula.scale
    if scale == -1:
        mirrored = f"reversed, as {number(offset)} minus the model's value"
        return f"arrives {mirrored if offset else 'with its sign reversed'}{ending}"
    parts = []
    if scale != 1:
        is_larger = abs(scale) > 1
        parts.append(
            f"multiplied by {number(scale)}" if is_larger else f"divided by {number(1 / scale)}"
        )
    if offset:
        parts.append(f"with {number(abs(offset))} {'added' if offset > 0 else 'taken off'}")
    return f"arrives {', '.join(parts)}{ending}"


def _relabelling(option: Option, examination: Examination, verdict: Verdict) -> str:
    column, measured = examination.levels[verdict.name], option.measured
    shares = dict(zip([*column.new, None], column.shares[1], strict=True))
    bases = {"name": "their names", "share": "their shares", "trait": "the other columns"}
    by = [
        words
        for base, words in bases.items()
        if measured[f"pair_{base}_support"] > 0.3 and not measured[f"pair_{base}_gain"] <= 0
    ]
    going_by = f", going by {' and '.join(filter(None, [', '.join(by[:-1]), *by[-1:]]))}" * bool(by)
    is_known = any(new in column.source.position for new in option.levels)
    what = (
        "codes in {} of rows look changed in meaning"
        if is_known
        else "levels in {} of rows look renamed"
    )
    share = percent(sum(shares[new] for new in option.levels))
    return f"{what.format(share)}{going_by}: {pairs(option.levels)}"


def _unknown_levels(verdict: Verdict, examination: Examination) -> Iterator[str]:
    column, share = examination.levels[verdict.name], verdict.measured["outside"]
    if share >= 0.02:
        unknown = listed([level for level in column.new if level not in column.source.position], 3)
        yield f"{percent(share)} of rows hold levels that the source lacks: {unknown}"


def _signs(measured: Measured) -> Iterator[str]:
    """Why the cells as they came could hardly be from the source's population."""
    is_number = not np.isnan(measured["covered"])
    if is_number and measured["outside"] >= 0.1:
        yield _outside(measured)
    elif measured["covered"] < 0.1:
        covered = percent(max(measured["covered"], 1e-3))
        yield f"it is squeezed into a range that holds {covered} of the source"
    if _is_unrelated(measured):
        yield (
            f"its correlation with the other columns is {measured['agreement']:+.2f}, against "
            f"{measured['predictability']:+.2f} in the source"
        )
    if is_number and measured["rewritten"] > 0.6:
        yield "its values are rounded to other steps than the source's"
    if is_number and measured["predictability"] > 0.5 and measured["level_gap"] > 1.5:
        yield f"it lies {measured['level_gap']:.1f} deviations from where the other columns put it"


def _outside(measured: Measured) -> str:
    return f"{percent(measured['outside'])} of its cells lie outside the source's range"


def _is_unrelated(measured: Measured) -> bool:
    return measured["agreement_lost"] > 0.1 and measured["agreement_kept"] < 0.5


def _lands(measured: Measured) -> bool:
    """Nearly every value does, within its rounding, and not by chance."""
    share = np.fmax(measured["after_on_values"], measured["after_on_grid"])
    return bool(
        share > 0.95 and (measured["after_landing"] > 0.5 or measured["after_seen_gain"] > 0.5)
    )


def _range(candidate: Candidate) -> str:
    ends = candidate.column.whole[0].values[[0, -1]].tolist()
    return " to ".join(_in_full(end, ",.6g") for end in ends)


def _in_full(value: float, form: str) -> str:
    """Whole numbers keep every digit, so that sealing can know one that may be a person's."""
    is_whole = value.is_integer() and abs(value) < LARGEST_INTEGER
    return format(as_written(value), form.partition(".")[0] + ".0f" if is_whole else form)
