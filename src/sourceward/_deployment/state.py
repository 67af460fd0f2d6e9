"""What a deployment's folder records. These values are its format."""

from typing import Any, Literal

from sourceward._data.schema import Schema
from sourceward._errors import printable
from sourceward._runtime.intervals import Errors
from sourceward._runtime.saving import checksum
from sourceward._value import Value

Action = Literal["kept", "refitted", "bypassed", "rolled back"]


class Outlook(Value, frozen=True):
    """A forecast of the metric on the newest rows, before their labels.

    Attributes
    ----------
    statement : str
        The forecast in words, with what it assumes; or why there is none.
    metric : str
    value : float or None
    interval : (float, float) or None
        A 90% interval. It needs labels of earlier rows.
    """

    statement: str
    metric: str
    value: float | None = None
    interval: tuple[float, float] | None = None


class Batch(Value, frozen=True, eq=True):
    """Of its `n_rows`, the file `rows` keeps `n_kept`. `start` is their earliest time, as a number.

    `digest` sums the hashes of all the keys that it came with, on the day that it `arrived`. It is
    read by the repairs of its `stretch`, and was served by that `version`. The score of its labels
    is `frozen` for the bare model, and `served` for that version. `forecast` came before them.
    """

    number: int
    period: str
    start: float
    n_rows: int
    n_kept: int
    digest: str
    arrived: str
    rows: str
    stretch: str
    version: int | None = None
    is_examined: bool = False
    labels: str | None = None
    n_labels: int = 0
    frozen: float | None = None
    served: float | None = None
    forecast: float | None = None


class Options(Value, frozen=True):
    """`settings` are those of `adapt` that were given, but for the repairs."""

    key: str
    time: str | None = None
    label: str | None = None
    keep_batches: int = 120
    keep_days: int = 730
    batch_rows: int = 50_000
    settings: dict[str, Any] = {}  # noqa: RUF012  (msgspec copies an empty default.)


class State(Value, frozen=True):
    """All that changes. It names the other files, so to replace it commits an update.

    Attributes
    ----------
    n_steps, n_batches, n_versions
        How many there have ever been. Version 0 changes nothing.
    batches
        Those that are kept, in the order of their times.
    stretch
        The file of the newest stretch.
    waiting
        The file of the labels whose rows have not come.
    declared
        Repairs that are yet to take effect, as a file of repairs has them.
    is_outdated
        Whether the settings or the repairs have changed since the version in service was fitted.
    fitted_at, fitted_labels, tried_at, tried_labels
        The steps at which the champion was fitted and a challenger last tried, with their labels.
    broken
        The columns that broke in service, and have no repair.
    jumps
        How far each column has moved from batch to batch.
    """

    options: Options
    schema: Schema
    has_dates: bool | None = None
    n_steps: int = 0
    n_batches: int = 0
    n_versions: int = 0
    in_service: int = 0
    is_held: bool = False
    is_bypassed: bool = False
    is_outdated: bool = False
    batches: tuple[Batch, ...] = ()
    stretch: str | None = None
    waiting: str | None = None
    declared: tuple[tuple[str, tuple[tuple[str, Any], ...]], ...] | None = None
    fitted_at: int = 0
    fitted_labels: int = 0
    tried_at: int = 0
    tried_labels: int = 0
    broken: tuple[str, ...] = ()
    jumps: dict[str, tuple[float, ...]] = {}  # noqa: RUF012
    errors: Errors | None = None


def are_alike(first: State, second: State) -> bool:
    return checksum(first) == checksum(second)


class Event(Value, frozen=True):
    """A column of the feed broke, or was mended, from that `batch` on."""

    kind: Literal["break", "mend"]
    column: str
    batch: int


class Score(Value, frozen=True):
    """What is known of a batch after some step. It outlives the batch's rows."""

    batch: int
    period: str
    start: float
    n_rows: int
    version: int
    n_labels: int = 0
    frozen: float | None = None
    served: float | None = None


class Step(Value, frozen=True):
    """What one update, or one change by hand, did.

    Attributes
    ----------
    number : int
    at : str
        The time, in UTC.
    action : {"kept", "refitted", "bypassed", "rolled back"}
    version : int
        The adapter that is now in service.
    changes : tuple of str
        What differs from before.
    alerts : tuple of str
        What a person must look at. If there is none, nobody need.
    notes : tuple of str
    outlook : Outlook
    n_rows, n_labels : int
        Those that were new.
    """

    number: int
    at: str
    action: Action
    version: int
    outlook: Outlook
    changes: tuple[str, ...] = ()
    alerts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    n_rows: int = 0
    n_labels: int = 0
    newest: int | None = None
    events: tuple[Event, ...] = ()
    scores: tuple[Score, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Give the step as plain data that JSON can hold."""
        names = "number at action version n_rows n_labels".split()  # noqa: SIM905
        found = {name: getattr(self, name) for name in names}
        found |= {name: list(getattr(self, name)) for name in ("changes", "alerts", "notes")}
        outlook = {name: getattr(self.outlook, name) for name in Outlook.__struct_fields__}
        outlook["interval"] = self.outlook.interval and list(self.outlook.interval)
        return {"format": "sourceward step", **found, "outlook": outlook}

    def __repr__(self) -> str:
        lines = [f"{self.action.capitalize()}: version {self.version} is in service."]
        lines += [*self.changes, self.outlook.statement]
        lines += [f"Look: {alert}" for alert in self.alerts]
        lines += [f"Note: {note}" for note in self.notes]
        return "\n  ".join(map(printable, lines))
