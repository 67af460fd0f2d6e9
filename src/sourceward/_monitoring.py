"""Compare new rows with the target that an adapter was fitted on.

An alert needs a change that is both beyond chance and large enough to matter, so fresh rows from
the same target raise none, whether they are few or many.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal, cast

import numpy as np
from scipy.special import betainc

from sourceward._adapter.recipe import Recipe
from sourceward._choice.findings import ColumnFinding
from sourceward._errors import InputError, listed, printable
from sourceward._maps.fitting import FEWEST_ROWS
from sourceward._maps.levels import LevelMap
from sourceward._maps.numbers import NumberMap
from sourceward._profiles.distances import Summary, chance_distance
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.numbers import LARGEST, NumberProfile, profile_numbers
from sourceward._profiles.table_profile import TableProfile, effective_rows
from sourceward._tables.schema import Name

CHECK_VERSION = 1
# The chance of any false alert in one check.
RISK = 0.002
TESTS_A_COLUMN = 3
# The least changes that matter: in distance, then in a share of the rows.
LEAST_MOVE, LEAST_MOVE_IF_ADAPTED, LEAST_RISE = 0.1, 0.03, 0.01
COMPARED_LEVELS = 20

AlertKind = Literal["fixed_upstream", "moved", "new_levels", "out_of_range", "missing"]


@dataclass(frozen=True)
class Alert:
    """`size` is a distance from 0 to 1, or the share of rows affected."""

    column: Name
    kind: AlertKind
    size: float
    message: str


@dataclass(frozen=True)
class CheckResult:
    """What `Adapter.check` found.

    Attributes
    ----------
    n_rows : int
    alerts : tuple
        Each has a `column`, a `kind`, a `size` and a `message`.
    columns : dict
        Each column's measurements, whether or not they raise an alert.
    """

    n_rows: int
    alerts: tuple[Alert, ...]
    columns: dict[Name, dict[str, float]]

    @property
    def status(self) -> str:
        """ "ok", "changed", or "harmful" if a feed was fixed and the adapter now distorts it."""
        kinds = {alert.kind for alert in self.alerts}
        return "harmful" if "fixed_upstream" in kinds else "changed" if kinds else "ok"

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": "sourceward check",
            "version": CHECK_VERSION,
            "status": self.status,
            "n_rows": self.n_rows,
            "alerts": [asdict(alert) for alert in self.alerts],
            "columns": [{"name": name, **measured} for name, measured in self.columns.items()],
        }

    def __repr__(self) -> str:
        headline = {
            "ok": "look like the fitted target.",
            "changed": "differ from the fitted target. Consider fitting again.",
            "harmful": "suggest that the adapter now does harm. Check the feed, and fit again.",
        }[self.status]
        if self.status == "ok" and self.n_rows < FEWEST_ROWS:
            return f"Too few rows to tell: got {self.n_rows}, and {FEWEST_ROWS} are needed."
        lines = [printable(f"  {alert.column}: {alert.message}") for alert in self.alerts]
        return "\n".join([f"These {self.n_rows:,} rows {headline}", *lines])


def check_profile(recipe: Recipe, rows: TableProfile) -> CheckResult:
    if not rows.n_rows:
        raise InputError("There are no rows to check.")
    # A date moves on by nature, so it is watched only if it is mapped.
    watched = [
        column
        for column in recipe.findings.columns
        if column.target is not None
        and (column.adapted or recipe.schema.features[column.name] != "time")
    ]
    checks = [
        _ColumnCheck(recipe, column, rows, RISK / (TESTS_A_COLUMN * len(watched)))
        for column in watched
    ]
    alerts = sorted(
        (a for check in checks for a in check.alerts()), key=lambda a: a.kind != "fixed_upstream"
    )
    return CheckResult(rows.n_rows, tuple(alerts), {check.name: check.measured for check in checks})


class _ColumnCheck:
    def __init__(
        self, recipe: Recipe, column: ColumnFinding, rows: TableProfile, risk: float
    ) -> None:
        self.name, self._recipe, self._risk = column.name, recipe, risk
        self._source: Any = column.source
        self._then = cast(Any, column.target)
        self._now: Any = rows[column.name]
        self._rows = recipe.findings.target_rows, effective_rows(rows)
        self._filled = (
            self._rows[0] * (1 - self._then.missing_share),
            effective_rows(rows, column.name),
        )
        self._count = rows.n_rows * (1 - self._now.missing_share)
        self.measured: dict[str, float] = {"missing_share": self._now.missing_share}

    def alerts(self) -> Iterator[Alert]:
        then, now = self._then.missing_share, self._now.missing_share
        if self._rose(then, now, *self._rows):
            yield Alert(
                self.name, "missing", now, f"{now:.1%} of cells are missing, up from {then:.1%}"
            )
        if not self._now.total:
            return
        if not self._then.total:
            if self._rose(0, 1 - now, *self._rows):
                yield Alert(self.name, "moved", 1 - now, "was empty, and now holds values")
        elif self._then.n_distinct:
            yield from self._moves()
            yield from self._new_levels() if isinstance(self._now, LevelProfile) else self._range()

    def _moves(self) -> Iterator[Alert]:
        moved = self.measured["shift"] = _distance(self._then, self._now)
        reference = (
            self._then.compressed(COMPARED_LEVELS)
            if isinstance(self._then, LevelProfile)
            else self._then
        )
        if moved <= max(
            chance_distance(reference, *self._filled, self._risk), LEAST_MOVE_IF_ADAPTED
        ):
            return
        column_map = self._recipe.inputs.maps.get(self.name)
        if column_map is not None:
            as_is = _distance(self._source, self._now)
            mapped = _distance(self._source, _mapped(column_map, self._now))
            if as_is < moved / 2 and mapped > 1.5 * as_is + LEAST_MOVE_IF_ADAPTED:
                message = (
                    "looks like the source again, so its map now moves it away. "
                    "Was the feed fixed upstream?"
                )
                yield Alert(self.name, "fixed_upstream", mapped, message)
                return
        if moved > LEAST_MOVE:
            yield Alert(
                self.name,
                "moved",
                moved,
                f"its distribution moved by {moved:.2f}, on a scale from 0 to 1",
            )

    def _range(self) -> Iterator[Alert]:
        low, high = self._then.values[[0, -1]]
        below, at_most = self._now.rank_interval_of(np.array([low, high]))
        share = float(below[0] + 1 - at_most[1])
        self.measured["rows_out_of_range"] = round(share * self._count)
        # Of n values from one distribution, about 2 / n of new ones fall outside their range.
        if self._rose(2 / max(self._filled[0], 2), share, *self._filled):
            yield Alert(
                self.name,
                "out_of_range",
                share,
                f"{share:.1%} of values are outside the fitted range, {low:.6g} to {high:.6g}",
            )

    def _new_levels(self) -> Iterator[Alert]:
        known = self._recipe.seen_levels[self.name]
        names, shares = self._now.names, self._now.shares
        new = [at for at in np.argsort(-shares, kind="stable") if names[at] not in known]
        share = float(shares[new].sum() + self._now.unlisted / self._now.total)
        self.measured |= {
            "new_levels": len(new),
            "rows_with_new_levels": round(share * self._count),
        }
        # Good and Turing: new levels are about as common as those that were seen only once.
        once = np.count_nonzero(self._then.shares * self._filled[0] < 1.5) + 1
        expected = once / max(self._filled[0], 1) + self._then.unlisted / self._then.total
        if self._rose(min(expected, 1), share, *self._filled):
            message = (
                f"{share:.1%} of rows hold levels that fitting never saw: "
                f"{listed((names[at] for at in new), 3)}"
            )
            yield Alert(self.name, "new_levels", share, message)

    def _rose(self, then: float, now: float, rows_then: float, rows_now: float) -> bool:
        """A binomial test that the new rows hold more than their part of all the cases."""
        if now - then < max(LEAST_RISE, then / 4):
            return False
        part = rows_now / (rows_then + rows_now)
        return bool(betainc(now * rows_now, then * rows_then + 1, part) < self._risk)


def _distance(kept: Summary, now: Any) -> float:
    """Measured only where the adapter's small summary is exact."""
    if isinstance(kept, NumberProfile):
        return float(
            np.abs(np.subtract(kept.rank_intervals(), now.rank_interval_of(kept.values))).max()
        )
    common = kept.compressed(COMPARED_LEVELS)
    gaps = common.shares - now.shares_of(common.names)
    return float((np.abs(gaps).sum() + abs(gaps.sum())) / 2)


def _mapped(column_map: NumberMap | LevelMap, now: Any) -> Summary:
    if isinstance(column_map, NumberMap):
        images = column_map(now.quantiles((np.arange(2_000) + 0.5) / 2_000))
        return profile_numbers(np.clip(images, -LARGEST, LARGEST))
    arriving = now.shares_of(column_map.origins)[column_map.owners] * column_map.shares
    shares: Any = np.bincount(column_map.destinations, arriving, len(column_map.images))
    staying = np.array([name not in column_map.origin_position for name in column_map.images])
    shares += now.shares_of(column_map.images) * staying
    held = np.flatnonzero(shares)
    return LevelProfile(
        tuple(column_map.images[at] for at in held), shares[held], 0.0, max(1 - shares.sum(), 0)
    )
