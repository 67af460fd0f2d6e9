"""What was decided and why, kept with the adapter for its report and its checks."""

from collections.abc import Iterable
from typing import Any, Literal

from sourceward._data.column_profile import LevelProfile, NumberProfile
from sourceward._data.schema import Name
from sourceward._runtime.steps import repair_kinds
from sourceward._runtime.steps.step import Repair
from sourceward._value import Floats, Value, require

# The reason of a column that needed nothing, which reports list last.
UNSHIFTED = "no shift beyond chance"


class PeriodGain(Value, frozen=True):
    """One period's labelled rows, scored by what was learned from earlier ones.

    Attributes
    ----------
    period : str
    n_labels : int
    before, after, gain : float
    """

    period: str
    n_labels: int
    before: float
    after: float

    @property
    def gain(self) -> float:
        return self.after - self.before


class Evidence(Value, frozen=True):
    """What the labelled rows say about the gain.

    Attributes
    ----------
    statement : str
        The finding in plain words.
    metric : str or None
    n_labels : int
    before, after : float or None
        The frozen model's score, and the adapted one on rows that took no part in the choice.
    gain : float or None
    interval : (float, float) or None
        A 90% interval for the gain; with ``time=``, for the next period's. The figures are None
        where the labels cannot tell.
    periods : tuple
        With ``time=``, each period that was tested. `before` and `after` are their means.
    """

    statement: str
    metric: str | None = None
    n_labels: int = 0
    before: float | None = None
    after: float | None = None
    interval: tuple[float, float] | None = None
    periods: tuple[PeriodGain, ...] = ()

    @property
    def gain(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before


class Step(Value, frozen=True):
    """One step of greedy selection.

    Attributes
    ----------
    column : str, int or None
        The column tried, or None for the starting point.
    score : float
        The score on the labelled rows with it.
    wins : float
        The share of bootstrap resamples in which it beat the step before.
    kept : bool
    """

    column: Name | None
    score: float
    wins: float
    kept: bool


class Suggestion(Value, frozen=True):
    """Repairs that are not applied. Each entry is a kind's word and its arguments."""

    reason: str
    entries: tuple[tuple[str, Any], ...]

    def __post_init__(self) -> None:
        for word, _ in self.entries:
            require(word in repair_kinds(), f"unknown step `{word}`")
        require(self.repairs, "a suggestion is empty")

    @staticmethod
    def of(reason: str, repairs: Iterable[Repair]) -> "Suggestion":
        return Suggestion(reason, tuple((type(r).__name__.lower(), r._to_saved()) for r in repairs))

    @property
    def repairs(self) -> list[Repair]:
        return [repair_kinds()[word]._from_toml(value) for word, value in self.entries]


class ColumnFinding(Value, frozen=True):
    """`shift` is a distance from 0 to 1. `effect` is how far its map moves scores on average.

    `target` is the column once prepared. If a repair did that, `arriving` is as it came.
    """

    name: Name
    adapted: bool
    reason: str
    shift: float
    effect: float | None
    source: NumberProfile | LevelProfile | None
    target: NumberProfile | LevelProfile | None
    wasserstein: float | None = None
    arriving: NumberProfile | LevelProfile | None = None
    suggestion: Suggestion | None = None


class Curve(Value, frozen=True):
    chart: Literal["scores", "precision_recall", "calibration"]
    label: str
    x: Floats
    y: Floats

    def __post_init__(self) -> None:
        require(len(self.x) == len(self.y), "lengths differ")


class Findings(Value, frozen=True):
    """`n_scored` is the number of rows behind a site's chart of scores."""

    strategy: str
    source_rows: float
    target_rows: float
    columns: tuple[ColumnFinding, ...]
    evidence: Evidence
    selection_path: tuple[Step, ...] = ()
    notes: tuple[str, ...] = ()
    charts: tuple[Curve, ...] = ()
    n_scored: int | None = None
