"""The verdict on a column that no later detector has anything to say about."""

from collections.abc import Iterator

from sourceward._detectors.detector import Detector, Finding, Inspection


class Shift(Detector):
    order = 20

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        for name in inspection.unmapped:
            yield Finding(
                name, "unexplained" if inspection.problem.is_shifted(name) else "unshifted"
            )
