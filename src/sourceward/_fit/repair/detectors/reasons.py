"""The sentence for each reason code. Detectors find facts, and word nothing themselves."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sourceward._errors import listed
from sourceward._fit.repair.detectors.detector import Finding
from sourceward._fit.repair.detectors.evidence import NOTABLE
from sourceward._runtime.fitted import UNSHIFTED

SENTENCES = {
    # Left alone
    "unshifted": UNSHIFTED,
    "within_range": "shifted within the source's range, as another population could be",
    "other_shares": "its levels have other shares, as in another population",
    "consistent": "shifted, but consistent with the other columns",
    "out_of_range": "{signs}, and no repair explains that",
    "new_levels": "{share} of rows hold levels that the source lacks: {unknown}",
    "counter": "goes on where the source stops, like a counter or a date",
    "no_source": "there is no source to compare it with",
    # Applied or suggested
    "lone_gaps": "{share} of its cells are missing",
    "lone_code": "{codes}, in {share} of its filled cells, looks like a code for a missing one",
    "converted": "looks like {conversion}{because}",
    "reversed": "looks reversed, by {conversion}{because}",
    "logarithm": "looks like {change}, where the source has x{because}",
    "shared_factor": "looks like {conversion}, together with {others}{because}",
    "two_units": (
        "holds two units: the {share} of cells that are {side} {line:,.6g} in size look like "
        "{conversion}"
    ),
    "recalibrated": "looks recalibrated along a curve, and is mapped by its ranks: {signs}",
    "unknown_change": "{signs}, and no simple conversion brings them back",
    "swapped": "looks swapped: the target's {origin!r} holds what the source has here{because}",
    "other_name": "absent, but the target's {origin!r} holds what the source has here",
    "missing_code": (
        "{codes} looks like a code for a missing cell: {share} of rows hold it, and the source "
        "runs from {range[0]:,.6g} to {range[1]:,.6g}"
    ),
    "missing_level": (
        "{unknown}, in {share} of rows, looks like a word for a missing cell: the source lacks it, "
        "and has {usual} of its cells missing"
    ),
    "other_code": "{codes}, in {share} of rows, looks like the source's code {old:.10g}",
    "code_replaced": (
        "{codes}, in {share} of rows, looks like a code for a lost cell; it becomes the median, "
        "{typical:,.6g}, since a missing cell has a meaning of its own in the source"
    ),
    "emptied": "empty in the target: {share} of cells are missing, against {usual} in the source",
    "filled": "empty in the target, against {usual} of cells in the source; {fill}",
    "constant": "constant in the target: every cell is {codes}, against {usual} in the source",
    "respelled": "levels are spelled differently: {levels}",
    "renamed": "levels in {share} of rows look renamed{by}: {levels}",
    "recoded": "codes in {share} of rows look changed in meaning{by}: {levels}",
    "unknown_codes": "{share} of rows hold codes that the source lacks: {unknown}",
    # Notes
    "no_rows": (
        "A domain was given as a profile, so columns were judged one at a time, by their values, "
        "ranges, shapes and spellings. With rows, they are also checked against each other."
    ),
}
# Why a repair is suggested and not applied.
DOUBTS = {
    "population": "a real difference could explain it too",
    "unsure": "the data cannot make that sure",
    "real_value": "it may be a real value",
    "new_levels": "they may really be new",
    "guessed": "which is which is not sure",
    "few_rows": "this site has too few rows to be sure",
    "scored": "the scores were made from it as it is, so it can only be mended upstream",
    "no_skill": "the other columns predict it poorly",
}
_SIGNS: dict[str, Callable[[Any], str]] = {
    "outside": lambda share: f"{_percent(share)} of its cells lie outside the source's range",
    "squeezed": lambda share: (
        f"it is squeezed into a range that holds {_percent(max(share, 1e-3))} of the source"
    ),
    "off_grid": lambda _: "its values are on the source's grid only once that is undone",
    "regridded": lambda _: "its values are rounded to other steps than the source's",
    "turned": lambda r: (
        f"its correlation with the other columns is {r[0]:+.2f}, against {r[1]:+.2f}"
    ),
    "apart": lambda gap: f"it lies {gap:.1f} deviations from where the other columns put it",
    "vouched": lambda names: f"that factor brings {listed(names, 2)} back into the source's range",
}
_BASES = {"names": "their names", "shares": "their shares", "relations": "the other columns"}


def sentence(finding: Finding) -> str:
    if finding.code is None and finding.step is not None:
        return finding.step.describe()
    if finding.code == "filled" and finding.suggested:
        finding = replace(finding, code="emptied")
    if finding.code is None:
        return f"may need {listed(finding.suggested)}{_standing(finding.facts)}"
    given = finding.facts
    facts = {**given, **{key: word(given) for key, word in _WORDINGS.items() if key in given}}
    facts["because"] = _because(given)
    return SENTENCES[str(finding.code)].format(**facts) + _standing(given)


def _standing(facts: Mapping[str, Any]) -> str:
    """Why a repair is only suggested, and what any labels said of it."""
    doubt = f"; but {DOUBTS[facts['doubt']]}" if "doubt" in facts else ""
    if "wins" not in facts:
        return doubt
    won = f"{facts['wins']:.0%} of resamples of the labelled rows"
    if facts["has_won"]:
        return f"; the repair won {won}"
    said = "speak against it" if facts["wins"] < NOTABLE else "did not settle it"
    return f"{doubt}, and the labels {said} (the repair won {won})"


def _percent(share: float) -> str:
    """Never 0% or 100% unless it is."""
    if 1e-5 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 - 1e-9 else f"{share:.0%}"


def _signs(facts: Mapping[str, Any]) -> str:
    plainest = list(facts.get("signs", {}).items())[:2]
    return ", and ".join(_SIGNS[sign](value) for sign, value in plainest)


def _because(facts: Mapping[str, Any]) -> str:
    if facts.get("is_exact"):
        return ": undone, it falls exactly on the source's grid of values"
    if signs := _signs(facts):
        return f": {signs}"
    if "middles" in facts:
        return ": its median is {:,.4g}, against {:,.4g} in the source".format(*facts["middles"])
    return ""


def _conversion(facts: Mapping[str, Any]) -> str:
    conversion = facts["conversion"]
    if facts["is_estimate"]:
        about = f"about {conversion.text(3)}".replace("about an offset of", "an offset of about")
        return f"{about} (an estimate)"
    units = " ({}, where the source has {})".format(*conversion.units) if conversion.units else ""
    return f"{conversion.text()}{units}"


def _levels(facts: Mapping[str, Any]) -> str:
    pairs = [f"{new!r} is {old!r}" for new, old in facts["levels"].items()]
    return ", ".join(pairs[:2]) + (f", and {len(pairs) - 2:,} more" if len(pairs) > 2 else "")


def _going_by(bases: list[str]) -> str:
    return (
        f", going by {' and '.join(filter(None, [', '.join(bases[:-1]), bases[-1]]))}"
        if bases
        else ""
    )


_WORDINGS: dict[str, Callable[[Mapping[str, Any]], str]] = {
    "signs": _signs,
    "conversion": _conversion,
    "levels": _levels,
    "share": lambda facts: _percent(facts["share"]),
    "usual": lambda facts: _percent(facts["usual"]),
    "codes": lambda facts: " or ".join(map(str, facts["codes"])),
    "unknown": lambda facts: listed(facts["unknown"], 3),
    "others": lambda facts: listed(facts["others"], 3),
    "by": lambda facts: _going_by([_BASES[basis] for basis in facts["by"]]),
}
