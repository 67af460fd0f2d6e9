"""A word that the target writes for a missing cell, where the source leaves the cell empty."""

from collections.abc import Iterator

from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._fit.repair.detectors.evidence import TRACE
from sourceward._fit.repair.detectors.spelling import spelling_key
from sourceward._runtime.steps.recode import Missing

_WORDS = {
    "unknown", "unk", "missing", "null", "nan", "na", "n/a", "?", "-",
    "notavailable", "notknown", "notrecorded", "notstated", "unspecified",
}  # fmt: skip


class MissingLevels(Detector):
    """It is only suggested, since such a word may be an answer: NA is also North America."""

    order = 80

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem = inspection.problem
        for name in inspection.of_kind("category"):
            source, target = problem.source.profile[name], problem.target.profile[name]
            if source.missing_share < TRACE or source.is_mostly_unlisted:
                continue
            new = (level for level in target.names if level not in source.position)
            words = [level for level in new if spelling_key(level) in _WORDS]
            share = target.shares_of(words).sum() * (1 - target.missing_share)
            if share >= TRACE:
                facts = {"unknown": words, "share": share, "usual": source.missing_share}
                facts["doubt"] = "real_value"
                yield Finding(name, "missing_level", facts, suggested=[Missing(*words)])
