"""What a strategy returns."""

from dataclasses import dataclass, field

from sourceward._data.schema import Name
from sourceward._runtime.fitted import Evidence, Step, Suggestion
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps.correction import Correction, SiteCorrection
from sourceward._value import Floats


@dataclass(frozen=True)
class Choice:
    """`maps` is a plan of maps alone, for prepared rows.

    `held_out` is the labelled rows' scores, adapted without seeing them.
    """

    maps: Plan
    draws: int
    reasons: dict[Name, str]
    evidence: Evidence
    path: tuple[Step, ...] = ()
    notes: list[str] = field(default_factory=list)
    correction: Correction | SiteCorrection | None = None
    held_out: Floats | None = None
    suggestions: dict[Name, Suggestion] = field(default_factory=dict)
