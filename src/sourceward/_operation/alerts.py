"""The tests that raise alerts, of each column and of the adapted scores.

An alert needs a change that is both beyond chance and large enough to matter, so fresh rows from
the same target raise none, whether they are few or many. A column's change is judged against the
signal that it held. The scores are watched too, since they can move while no single column does.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from scipy.special import betainc

from sourceward._data.column_profile import (
    MAX_LEVELS,
    LevelProfile,
    NumberProfile,
    Summary,
    chance_distance,
    profile_numbers,
)
from sourceward._data.domain import sample_size
from sourceward._data.privacy import Privacy, identifiers
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile, effective_rows
from sourceward._errors import SourcewardError, listed
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE, ColumnFinding, Curve, Fitted
from sourceward._runtime.serving import Predictor
from sourceward._value import Floats

AlertKind = Literal[
    "fixed_upstream", "unneeded_repair", "moved", "new_levels", "out_of_range", "missing",
    "constant", "share", "scores", "alert_rate", "new_sites", "missing_sites", "broken",
]  # fmt: skip

TESTS_A_COLUMN = 8
# The least changes that matter: in distance, then in a share of the rows.
LEAST_MOVE, LEAST_RISE = 0.1, 0.01
COMPARED_LEVELS = 20
# A value's share matters if it halves or doubles, and by a point of the rows or by this part of
# those that do not hold the commonest value. Only so many values can change by that much.
LEAST_PART_OF_REST, MOST_CHANGED_VALUES = 0.1, 200
# If a column's informative cells were this common, a batch without any is never called ok.
COMMON_SIGNAL = 0.05
# For rarer ones, the status too_few_rows is allowed this many times the risk of a false alert.
DOUBTS_AN_ALERT = 20
# Identifiers have at least a value to every ten rows. Half of that is a collapse.
LEAST_VARIETY = 0.05

TESTS_OF_SCORES = 3
# Scores are what users act on, so half of a column's least move matters here.
LEAST_MOVE_OF_SCORES = 0.05
LEAST_RATIO_OF_RATES = 1.25


@dataclass(frozen=True)
class Alert:
    """`size` is a distance, a share of the rows or a chance. The scores are no `column`."""

    column: Name | None
    kind: AlertKind
    size: float
    message: str
    site: str | None = None


class Chance(NamedTuple):
    """Tests whether a share has changed by more than chance would change it.

    The shares are of `rows_then` fitted rows and `rows_now` new ones, and may be arrays.
    """

    rows_then: float
    rows_now: float
    risk: float

    def rose(self, then: Any, now: Any) -> Any:
        """A binomial test that the new rows hold more than their part of all the cases."""
        part = self.rows_now / (self.rows_then + self.rows_now)
        cases = now * self.rows_now
        return (cases > 0) & (
            betainc(cases + (cases <= 0), then * self.rows_then + 1, part) < self.risk
        )

    def fell(self, then: Any, now: Any) -> Any:
        return Chance(self.rows_now, self.rows_then, self.risk).rose(now, then)

    def among(self, then: float, now: float) -> "Chance":
        """For the given shares of the rows."""
        return Chance(self.rows_then * then, self.rows_now * now, self.risk)


class ColumnCheck:
    """`doubts` and `remarks` are the graver and the lesser things that need more rows.

    `rows` are the new rows once prepared, which is how the fitted target was kept.
    """

    def __init__(
        self, fitted: Fitted, column: ColumnFinding, rows: TableProfile, risk: float
    ) -> None:
        self.name, self._fitted, self._n_rows = column.name, fitted, rows.n_rows
        self._rows = rows
        self._then = cast(Any, column.target)
        self._now: Any = rows[column.name]
        self._of_rows = Chance(fitted.findings.target_rows, effective_rows(rows), risk)
        self._filled = 1 - self._then.missing_share, 1 - self._now.missing_share
        self._of_cells = self._of_rows.among(*self._filled)
        self.measured: dict[str, float] = {"missing_share": self._now.missing_share}
        self.doubts: list[str] = []
        self.remarks: list[str] = []

    def alerts(self) -> Iterator[Alert]:
        yield from self._presence()
        if not (self._now.total and self._then.total):
            return
        column = self._fitted.schema.types.get(self.name)
        if (
            column
            and column.dtype in ("date", "datetime")
            and self.name not in self._fitted.plan.maps
        ):
            # Dates advance, and a batch may hold just one. Only one stuck in the past is a fault.
            if (
                self._now.n_distinct == 1
                and self._now.values[0] < self._then.values[0]
                and self._of_cells.fell(1.0, 0.0)
            ):
                yield self._alert("constant", 1, "holds one date, earlier than any that was fitted")
            return
        if not self._now.n_distinct and self._n_rows <= MAX_LEVELS:
            if self._then.n_distinct:
                self.doubts.append(f"the profile left out the levels of {self.name!r}")
            return
        changes = [*self._constant()]
        if not self._then.n_distinct:  # Identifiers, whose values were not kept.
            yield from changes or self._lost_variety()
            return
        changes += self._moves()
        yield from changes or [*self._moves_of_the_rest(), *self._shares()][:1]
        yield from self._new_levels() if isinstance(self._now, LevelProfile) else self._range()

    @cached_property
    def _privacy(self) -> Privacy:
        """Results are shared, so they withhold the same levels as a report."""
        return Privacy([self._rows])

    def _public(self, levels: list[str]) -> list[str]:
        """A batch may hold only a few of a column's codes, so even one is withheld."""
        private = identifiers(levels)
        return [level for level in levels if self._privacy.allows(level) and level not in private]

    def _shown(self, value: Any) -> str:
        if isinstance(value, str):
            return repr(value) if self._public([value]) else "one level"
        return f"{value:.6g}"

    def _alert(self, kind: AlertKind, size: float, message: str) -> Alert:
        return Alert(self.name, kind, float(size), message)

    def _presence(self) -> Iterator[Alert]:
        then, now, chance = self._then.missing_share, self._now.missing_share, self._of_rows
        emptied = 1 - now <= (1 - then) / 2 and chance.fell(1 - then, 1 - now)
        if emptied or _rose(then, now, chance):
            yield self._alert("missing", now, f"{now:.1%} of cells are missing, up from {then:.1%}")
        elif not self._then.total and _rose(0, 1 - now, chance):
            yield self._alert("moved", 1 - now, "was empty, and now holds values")
        elif now <= min(then / 2, then - LEAST_RISE) and chance.fell(then, now):
            message = f"{now:.1%} of cells are missing, down from {then:.1%}. Are gaps now filled?"
            yield self._alert("missing", now, message)
        elif self._then.total and not self._now.total:
            self._cannot_tell("is empty", 1 - then)

    def _constant(self) -> Iterator[Alert]:
        if self._now.n_distinct != 1:
            return
        others = 1 - float(_shares_of(self._then, _values(self._now))[0][0])
        if self._of_cells.fell(others, 0.0):
            only = self._shown(_values(self._now)[0])
            message = f"holds only {only}, where {others:.1%} of cells used to differ"
            yield self._alert("constant", others, message)
        elif others > 1e-9:
            self._cannot_tell("holds one value", others * self._filled[0])

    def _lost_variety(self) -> Iterator[Alert]:
        rows = min(self._of_cells.rows_then, self._of_cells.rows_now, MAX_LEVELS)
        count = self._now.n_distinct
        # Levels that would be withheld again, such as a few addresses, may be as they were.
        if 0 < count < LEAST_VARIETY * rows and self._public(list(self._now.names)):
            message = f"holds only {count} values, where it held identifiers or free text"
            yield self._alert("constant", 1, message)

    def _cannot_tell(self, state: str, signal: float) -> None:
        lenient = self._of_rows._replace(risk=self._of_rows.risk * DOUBTS_AN_ALERT)
        notes = (
            self.doubts if signal >= COMMON_SIGNAL or lenient.fell(signal, 0.0) else self.remarks
        )
        notes.append(f"{self.name!r} {state}, which so few rows could by chance")

    def _moves(self) -> Iterator[Alert]:
        moved = self.measured["shift"] = _distance(self._then, self._now)
        if moved > max(_chance_distance(self._then, self._of_cells), LEAST_MOVE):
            message = f"its distribution moved by {moved:.2f}, on a scale from 0 to 1"
            yield self._alert("moved", moved, message)

    def _moves_of_the_rest(self) -> Iterator[Alert]:
        """Where one number fills most of a column, as zero may, the others are its signal."""
        then, now = self._then, self._now
        if isinstance(then, LevelProfile) or then.weights.max() < then.total / 2:
            return
        usual = then.values[[then.weights.argmax()]]
        rests = [1 - float(_shares_of(summary, usual)[0][0]) for summary in (then, now)]
        if min(rests) < 1e-9:
            return
        is_past = np.array([then.values > usual, then.values >= usual])
        ranks = [
            (_ranks_around(summary, then.values) - (1 - rest) * is_past) / rest
            for summary, rest in zip((then, now), rests, strict=True)
        ]
        moved = float(np.abs(ranks[0] - ranks[1]).max())
        if moved > max(_chance_distance(then, self._of_cells.among(*rests)), LEAST_MOVE):
            message = (
                f"its values other than {usual[0]:.6g} moved by {moved:.2f}, on a scale from 0 to 1"
            )
            yield self._alert("moved", moved, message)

    def _shares(self) -> Iterator[Alert]:
        """One value that vanished or swelled, which moves a distance little if it is uncommon."""
        values = _values(self._then)
        if isinstance(self._now, NumberProfile):  # New levels have an alert of their own.
            values = np.union1d(
                values, self._now.values[self._now.weights >= LEAST_RISE * self._now.total]
            )
        (least, most), now = _shares_of(self._then, values), _shares_of(self._now, values)
        change = np.maximum(least - now[1], now[0] - most)
        chance = self._of_cells._replace(risk=self._of_cells.risk / MOST_CHANGED_VALUES)
        fell = (now[1] <= least / 2) & chance.fell(least, now[1])
        rose = (now[0] >= 2 * most) & chance.rose(most, now[0])
        matters = change >= min(LEAST_RISE, LEAST_PART_OF_REST * (1 - least.max()) or LEAST_RISE)
        if (changed := (fell | rose) & matters).any():
            at = int(np.argmax(change * changed))
            before = f"{'at most ' if most[at] > least[at] else ''}{most[at]:.1%}"
            shown = self._shown(values[at])
            message = f"{shown} is in {now[0][at]:.1%} of cells, against {before} before"
            yield self._alert("share", change[at], message)

    def _range(self) -> Iterator[Alert]:
        low, high = self._then.values[[0, -1]]
        below, at_most = _ranks_around(self._now, np.array([low, high]))
        share = float(below[0] + 1 - at_most[1])
        self.measured["rows_out_of_range"] = round(share * self._n_rows * self._filled[1])
        # Of n values from one distribution, about 2 / n of new ones fall outside their range.
        if _rose(2 / max(self._of_cells.rows_then, 2), share, self._of_cells):
            message = f"{share:.1%} of values are outside the fitted range, {low:.6g} to {high:.6g}"
            yield self._alert("out_of_range", share, message)

    def _new_levels(self) -> Iterator[Alert]:
        known, fitted = self._fitted.seen_levels[self.name], self._of_cells.rows_then
        names, shares = self._now.names, self._now.shares
        new = [at for at in np.argsort(-shares, kind="stable") if names[at] not in known]
        share = float(shares[new].sum() + self._now.unlisted / self._now.total)
        self.measured |= {
            "new_levels": len(new),
            "rows_with_new_levels": round(share * self._n_rows * self._filled[1]),
        }
        # Good and Turing: new levels are about as common as those that were seen only once.
        once = np.count_nonzero(self._then.shares * fitted < 1.5) + 1
        expected = once / max(fitted, 1) + self._then.unlisted / self._then.total
        if _rose(min(expected, 1), share, self._of_cells):
            named = listed(self._public([names[at] for at in new]), 3)
            message = f"{share:.1%} of rows hold levels that fitting never saw"
            message += f": {named}" if named else ", all rare or identifiers"
            yield self._alert("new_levels", share, message)


def check_scores(
    fitted: Fitted, predictor: Predictor, rows: Table, risk: float
) -> tuple[dict[str, float] | None, list[Alert]]:
    charts, box = fitted.findings.charts, predictor.model
    then = next((c for c in charts if (c.chart, c.label) == ("scores", "adapted")), None)
    if then is None:  # The adapter was fitted with no model, or on a profile.
        return None, []
    try:
        scores = predictor.scores(rows)
    except SourcewardError as error:
        # The error itself may quote a row, and results are shared.
        cause = type(error.__cause__ or error).__name__
        message = f"these rows cannot be scored: the model raised {cause}. Predict them to see why"
        return None, [Alert(None, "scores", 1.0, message)]
    now = profile_numbers(box.output.headline(scores))
    scored = min(fitted.findings.target_rows, ROWS_TO_DESCRIBE, sample_size(fitted.schema))
    chance = Chance(fitted.findings.n_scored or scored, rows.n_rows, risk)

    measured, alerts = {"shift": (moved := _distance_at_quantiles(then, now))}, []
    if moved > max(chance_distance(now, *chance), LEAST_MOVE_OF_SCORES):
        message = f"their distribution moved by {moved:.2f}, on a scale from 0 to 1"
        alerts.append(Alert(None, "scores", moved, message))
    if box.output.link.has_positive and box.output.scores_decide:
        cut = float(box.output.of_positive(np.array(box.output.cut)))
        rate = measured["alert_rate"] = float(1 - now.rank_interval_of(np.array([cut]))[1][0])
        least, most = _shares_above(then, cut)
        rose = rate > LEAST_RATIO_OF_RATES * most and chance.rose(most, rate)
        if rose or (LEAST_RATIO_OF_RATES * rate < least and chance.fell(least, rate)):
            message = (
                f"{rate:.1%} of rows are predicted {box.output.classes[box.output.positive]!r}, "
                f"{'up' if rose else 'down'} from about {(least + most) / 2:.1%}"
            )
            alerts.append(Alert(None, "alert_rate", rate, message))
    return measured, alerts


def _rose(then: float, now: float, chance: Chance) -> bool:
    return now - then >= max(LEAST_RISE, then / 4) and bool(chance.rose(then, now))


def _values(summary: Summary) -> Any:
    return summary.values if isinstance(summary, NumberProfile) else summary.names


def _slack(values: Any) -> Any:
    """A value is the same one in float32, unless it is a whole number, which may be a code."""
    return np.where(values == np.rint(values), 0, 2.0**-23 * np.abs(values))


def _ranks_around(summary: NumberProfile, values: Floats) -> Floats:
    """F(x-) and F(x)."""
    slack = _slack(values)
    below, at_most = (summary.rank_interval_of(values + side * slack) for side in (-1, 1))
    return np.array([below[0], at_most[1]])


def _shares_of(summary: Summary, values: Any) -> tuple[Floats, Floats]:
    """The least and the most that each value's share can be, since summaries are compressed."""
    if isinstance(summary, LevelProfile):
        return (shares := summary.shares_of(values)), shares
    least = np.diff(_ranks_around(summary, values), axis=0)[0]
    at = np.searchsorted(summary.values, values - _slack(values))
    is_listed = np.append(summary.values, np.inf)[at] <= values + _slack(values)
    return least, np.where(is_listed, least, np.append(summary.gaps, 0)[at] / summary.total)


def _chance_distance(kept: Summary, chance: Chance) -> float:
    compared = kept.compressed(COMPARED_LEVELS) if isinstance(kept, LevelProfile) else kept
    return chance_distance(compared, *chance)


def _distance(kept: Summary, now: Any) -> float:
    """Measured only where the adapter's small summary is exact."""
    if isinstance(kept, NumberProfile):
        gaps = _ranks_around(kept, kept.values) - _ranks_around(now, kept.values)
        return float(np.abs(gaps).max())
    common = kept.compressed(COMPARED_LEVELS)
    gaps = common.shares - now.shares_of(common.names)
    return float((np.abs(gaps).sum() + abs(gaps.sum())) / 2)


def _distance_at_quantiles(then: Curve, now: NumberProfile) -> float:
    """At the fitted quantiles, allowing for ties, and for another machine's rounding of them."""
    slack = 1e-6 * np.abs(then.x)
    below, at_most = (
        now.rank_interval_of(then.x - slack)[0],
        now.rank_interval_of(then.x + slack)[1],
    )
    return float(np.maximum(below - then.y, then.y - at_most).max(initial=0))


def _shares_above(then: Curve, cut: float) -> tuple[float, float]:
    """Bounds of the fitted target's share, from the quantiles on either side."""
    return 1 - then.y[then.x > cut].min(initial=1), 1 - then.y[then.x <= cut].max(initial=0)
