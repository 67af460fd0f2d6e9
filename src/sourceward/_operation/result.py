"""What a check found."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from sourceward._data.schema import Name
from sourceward._errors import printable

CHECK_VERSION = 1

AlertKind = Literal[
    "fixed_upstream", "unneeded_repair", "moved", "new_levels", "out_of_range", "missing",
    "constant", "share", "scores", "alert_rate", "new_sites", "missing_sites",
]  # fmt: skip
_HEADLINES = {
    "ok": "look like the fitted target.",
    "too_few_rows": "are too few to tell.",
    "changed": "differ from the fitted target. Consider fitting again.",
    "harmful": "would be harmed by the adapter's repairs. Check the feed, and fit again.",
}


@dataclass(frozen=True)
class Alert:
    """`size` is a distance from 0 to 1, or a share of the rows. The scores are no `column`."""

    column: Name | None
    kind: AlertKind
    size: float
    message: str
    site: str | None = None


@dataclass(frozen=True)
class CheckResult:
    """What `Adapter.check` found.

    Attributes
    ----------
    n_rows : int
    alerts : tuple
        Each has a `column`, a `kind`, a `size` and a `message`; and with `by=`, a `site`.
    columns : dict
        Each column's measurements, whether or not they raise an alert.
    scores : dict or None
        The same for the model's scores, if they were watched.
    sites : dict
        With `by=`, each fitted site's own result, which holds its measurements.
    """

    n_rows: int
    alerts: tuple[Alert, ...]
    columns: dict[Name, dict[str, float]]
    scores: dict[str, float] | None = None
    _doubts: tuple[str, ...] = ()
    _remarks: tuple[str, ...] = ()
    sites: dict[str, "CheckResult"] = field(default_factory=dict)

    @property
    def status(self) -> str:
        """One of "ok", "too_few_rows", "changed", and "harmful" if the adapter now distorts."""
        kinds = {alert.kind for alert in self.alerts}
        if kinds:
            return "harmful" if "fixed_upstream" in kinds else "changed"
        return "too_few_rows" if self._doubts else "ok"

    @property
    def notes(self) -> tuple[str, ...]:
        """What these rows were too few to judge."""
        return (*self._doubts, *self._remarks)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as plain data that JSON can hold."""
        return {
            "format": "sourceward check",
            "version": CHECK_VERSION,
            "status": self.status,
            "n_rows": self.n_rows,
            "alerts": [asdict(alert) for alert in self.alerts],
            "notes": list(self.notes),
            "columns": [{"name": name, **measured} for name, measured in self.columns.items()],
            "scores": self.scores,
            "sites": {name: own.to_dict() for name, own in self.sites.items()},
        }

    def __repr__(self) -> str:
        lines = [
            f"{'Scores' if a.column is None else a.column}"
            f"{'' if a.site is None else f' at {a.site!r}'}: {a.message}"
            for a in self.alerts
        ]
        lines += [f"Note: {note}" for note in self.notes]
        headline = f"These {self.n_rows:,} rows {_HEADLINES[self.status]}"
        return "\n  ".join([headline, *map(printable, lines)])
