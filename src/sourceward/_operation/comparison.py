"""The frozen model against the adapted one on fresh labels, overall and by group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sourceward._data.levels import Levels, level_number, names_a_number
from sourceward._data.privacy import FEW_ROWS
from sourceward._errors import InputError, listed, printable
from sourceward._fit.evidence import CONFIDENCE, in_words, measure_gain, verdict
from sourceward._fit.labelled import Index, Outcomes
from sourceward._fit.metrics import Metric
from sourceward._models.outputs import Output
from sourceward._runtime.fitted import Evidence
from sourceward._value import Floats

EVALUATION_VERSION = 1
MAX_GROUPS = 500
MISSING_GROUP, RARE_GROUP = "(missing)", "(rare)"


@dataclass(frozen=True)
class Evaluation:
    """What `Adapter.evaluate` found.

    Attributes
    ----------
    overall : Evidence
        With `before`, `after`, `gain`, `interval`, `n_labels`, `metric` and `statement`.
    groups : dict
        The same for each value of `by`, under its name as text. An e-mail address or a long code
        is called by its place among the values, as "(group 3)".
    notes : tuple of str
    """

    overall: Evidence
    groups: dict[str, Evidence]
    notes: tuple[str, ...] = ()
    _is_mismatched: bool = False

    @property
    def harmed(self) -> list[str]:
        """The groups whose whole interval is below zero."""
        return [name for name, found in self.groups.items() if _status(found) == "worse"]

    @property
    def status(self) -> str:
        """One of "better", "worse", "unclear", "unchanged" and "too_few_labels", overall; or
        "mismatched", if the rows are not in the form that the repairs are for."""
        return "mismatched" if self._is_mismatched else _status(self.overall)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as plain data that JSON can hold.

        Notes
        -----
        It opens with `format` and `version`.

        metric, notes
            What was measured, and any cautions.
        overall
            Its `status`, `statement`, `n_labels`, `before`, `after`, `gain` and `interval`.
        groups
            The same for each group, with its `name`.
        """
        return {
            "format": "sourceward evaluation",
            "version": EVALUATION_VERSION,
            "metric": self.overall.metric,
            "overall": _as_data(self.overall) | {"status": self.status},
            "groups": [{"name": name, **_as_data(found)} for name, found in self.groups.items()],
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        lines = [self.overall.statement]
        if self.groups:
            harmed = f"It is worse for {listed(self.harmed)}." if self.harmed else ""
            lines += [harmed or "No group is shown to be worse off.", "", *self._table()]
        return "\n".join(map(printable, [*lines, *(f"Note: {note}" for note in self.notes)]))

    def _table(self) -> list[str]:
        width = min(max(map(len, ["group", *self.groups])), 40)
        lines = [f"  {'group':{width}}  labels  frozen  adapted    gain  {CONFIDENCE:.0%} interval"]
        for name, found in self.groups.items():
            figures = "too few labels to tell"
            if found.interval:
                figures = (
                    f"{found.before:6.3f}  {found.after:7.3f}  {found.gain:+.3f}  "
                    f"{found.interval[0]:+.3f} to {found.interval[1]:+.3f}  {_status(found)}"
                )
            lines.append(f"  {name[:width]:{width}}  {found.n_labels:6,}  {figures}")
        return lines


def compare(
    frozen: Floats,
    adapted: Floats,
    outcomes: Outcomes,
    by: Levels | None,
    metric: Metric,
    output: Output,
    notes: list[str],
) -> Evaluation:
    def evidence(rows: Index) -> Evidence:
        used = outcomes.sample(rows, seed=0)
        gain = measure_gain(frozen[used], adapted[used], outcomes.take(used), metric, output, 0)
        if isinstance(gain, str):
            return Evidence(f"Too few labels to tell: {gain}.", metric.name, len(used))
        interval = gain.interval()
        change = in_words(metric, gain.before, gain.after, interval)
        statement = f"{verdict(interval)}On {len(used):,} labelled rows, {change}."
        return Evidence(statement, metric.name, len(used), gain.before, gain.after, interval)

    groups = {} if by is None else _by_group(by, evidence)
    if (judged := sum(found.interval is not None for found in groups.values())) > 1:
        chance = (
            f"Each of the {judged:,} groups is judged on its own. One that the adapter leaves no "
            f"better and no worse still looks worse {(1 - CONFIDENCE) / 2:.0%} of the time."
        )
        notes = [*notes, chance]
    return Evaluation(evidence(np.arange(len(outcomes))), groups, tuple(notes))


def check_groups(by: Levels) -> None:
    if len(by.names) > MAX_GROUPS:
        raise InputError(
            f"`by=` makes {len(by.names):,} groups, and the limit is {MAX_GROUPS}. "
            "Put its values into fewer bands."
        )


def _by_group(by: Levels, evidence: Callable[[Index], Evidence]) -> dict[str, Evidence]:
    order: Any = level_number if all(map(names_a_number, by.names)) else str
    codes = {str.__str__(name): by.names.index(name) for name in sorted(by.names, key=order)}
    members = {name: np.flatnonzero(by.codes == code) for name, code in codes.items()}
    # Results are shared, and a group of a few rows may be one person.
    rare = [name for name, rows in members.items() if len(rows) <= FEW_ROWS]
    pooled = [members.pop(name) for name in rare]
    members.setdefault(RARE_GROUP, np.sort(np.concatenate([np.zeros(0, np.intp), *pooled])))
    members.setdefault(MISSING_GROUP, np.flatnonzero(by.codes < 0))
    return {name: evidence(rows) for name, rows in members.items() if len(rows)}


def _status(found: Evidence) -> str:
    if found.interval is None:
        return "too_few_labels"
    low, high = found.interval
    if low == high == 0:
        return "unchanged"
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def _as_data(found: Evidence) -> dict[str, Any]:
    figures = {name: getattr(found, name) for name in ("n_labels", "before", "after", "gain")}
    interval = found.interval and list(found.interval)
    return {"status": _status(found), "statement": found.statement, **figures, "interval": interval}
