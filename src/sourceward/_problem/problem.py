"""What a strategy is given, and what it returns."""

from dataclasses import dataclass, field
from functools import cached_property

from sourceward._evaluation.labelled import Labelled
from sourceward._evaluation.metrics import Metric
from sourceward._models.black_box import BlackBox
from sourceward._problem.candidates import MapSettings
from sourceward._profiles.distances import distance
from sourceward._profiles.domain import Domain
from sourceward._results.findings import Evidence, Step
from sourceward._saved import Floats
from sourceward._steps.correction import Correction
from sourceward._steps.plan import TableMap
from sourceward._tables.schema import Name

# On wider tables, the model is tried with only this many of the most shifted columns.
MAX_TRIED_COLUMNS = 300


@dataclass(frozen=True)
class Problem:
    source: Domain
    target: Domain
    settings: MapSettings
    candidates: TableMap
    max_calls: int
    inputs_only: bool
    box: BlackBox | None

    @cached_property
    def shifts(self) -> dict[Name, float]:
        source, target = self.source.profile, self.target.profile
        return {
            name: 0.0 if source[name] is None else distance(source[name], target[name])
            for name in source.schema.features
        }

    @cached_property
    def most_shifted(self) -> list[Name]:
        """The candidates worth a model call, in the table's order."""
        ranked = sorted(self.candidates.maps, key=lambda name: -self.shifts[name])
        chosen = set(ranked[:MAX_TRIED_COLUMNS])
        return [name for name in self.candidates.maps if name in chosen]


@dataclass(frozen=True)
class Supervision:
    box: BlackBox
    labelled: Labelled
    metric: Metric


@dataclass(frozen=True)
class Choice:
    """`held_out` is the labelled rows' scores, frozen and then adapted without seeing them."""

    inputs: TableMap
    draws: int
    reasons: dict[Name, str]
    evidence: Evidence
    path: tuple[Step, ...] = ()
    notes: list[str] = field(default_factory=list)
    correction: Correction | None = None
    held_out: tuple[Floats, Floats] | None = None
