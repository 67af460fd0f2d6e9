"""The sentence for each reason code. Detectors find facts, and word nothing themselves."""

from collections.abc import Mapping

from sourceward._detectors.detector import Finding
from sourceward._detectors.units import Conversion

UNSHIFTED = "no shift beyond chance"
SENTENCES = {
    "unshifted": UNSHIFTED,
    "unexplained": "shifted, with no sign of a change of measurement",
    "counter": "goes on where the source stops, like a counter or a date",
    "consistent": "shifted, but consistent with the other columns",
    "not_at_odds": "shifted, but not clearly at odds with the other columns",
    "same_values": "looks like {change}: undone, its values are the source's own",
    "agrees_once_undone": (
        "looks like {change}: it agrees with the other columns only once that is undone"
    ),
    "ranges_apart": "looks like {change}: the two domains' ranges hardly overlap",
    "same_shape": "looks like {change}: it has the source's shape at another scale",
    "respelled": "levels are spelled differently: {levels}",
    "renamed": "levels look renamed, matched by their shares and the other columns: {levels}",
    "renamed_by_shares": "levels look renamed, matched by their shares alone: {levels}",
    "guessed_pairing": (
        "Nearly all levels of {column!r} are new, and their pairing with the source's is a guess. "
        "Check it in the report; if they are not renamed, declare that the column is to be kept."
    ),
    "no_rows": (
        "A domain was given as a profile, so columns were judged one at a time, by their values, "
        "ranges, shapes and spellings. With rows, they are also checked against each other."
    ),
}


def sentence(finding: Finding) -> str:
    if finding.code is None and finding.step is not None:
        return finding.step.describe()
    facts = dict(finding.facts)
    if "levels" in facts:
        facts["levels"] = _first_pair(facts["levels"])
    if "conversion" in facts:
        facts["change"] = _change(facts["conversion"], facts.get("is_estimate", False))
    return SENTENCES[str(finding.code)].format(**facts)


def _first_pair(levels: Mapping[str, str]) -> str:
    new, old = next(iter(levels.items()))
    return f"{new!r} is {old!r}" + (f", and {len(levels) - 1:,} more" if len(levels) > 1 else "")


def _change(conversion: Conversion | None, is_estimate: bool) -> str:
    if conversion is None:
        return "a recalibration"
    about = f"about {conversion.rounded()}".replace("about an offset of", "an offset of about")
    return about if is_estimate else str(conversion)
