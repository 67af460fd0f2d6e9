"""A number column in both domains, and how well any reading of the target's fits the source's.

A *reading* is the column as it arrives, or as a candidate would leave it. It is measured on a fixed
vector of *probes*, so any repair that maps numbers to numbers is measured in the same way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._data.schema import Name
from sourceward._fit.repair.codes import looks_like_a_code, share_of, shared_codes
from sourceward._fit.repair.measures import Measures, normal_scores, row_means, stacked
from sourceward._fit.repair.measures.writing import (
    ALL_DIGITS,
    PRECISION,
    SAMPLED,
    Writing,
    landing,
    sampled_values,
)
from sourceward._fit.repair.stated_units import UNSTATED, Stated
from sourceward._fit.repair.units import Conversion, suited
from sourceward._value import Floats

QUANTILES, ATOMS = 200, 10
RANKS = (np.arange(QUANTILES) + 0.5) / QUANTILES
# The probes are the target's quantiles, its atoms, some of its values, and their rounding bounds.
_CELLS, _ATOMS, _VALUES, _LOWS, _HIGHS = (
    slice(*ends)
    for ends in np.lib.stride_tricks.sliding_window_view(
        np.cumsum([0, QUANTILES, ATOMS, SAMPLED, SAMPLED, SAMPLED]), 2
    ).tolist()
)
_LOW, _MIDDLE, _HIGH = QUANTILES // 20, QUANTILES // 2, -1 - QUANTILES // 20
# A zero that is this common in both domains means "none", and would hide the rest of the column.
COMMON_ZERO = 0.2


@dataclass(frozen=True, eq=False)
class NumberColumn:
    """`source` and `target` leave out the `codes` that both hold, and zero if `keeps_zero`.

    `whole` holds both profiles with nothing left out, and `rows` their numbers of rows.
    """

    name: Name
    source: NumberProfile
    target: NumberProfile
    whole: tuple[NumberProfile, NumberProfile]
    rows: tuple[float, float]
    codes: tuple[float, ...] = ()
    keeps_zero: bool = False
    stated: Stated = UNSTATED

    @staticmethod
    def of(name: Name, old: NumberProfile, new: NumberProfile, rows: Any) -> "NumberColumn":
        if old.is_untied or min(old.n_distinct, new.n_distinct) < 3:
            return NumberColumn(name, old, new, (old, new), rows)
        codes = shared_codes(old, new)
        keeps_zero = min(share_of(old, 0), share_of(new, 0)) >= COMMON_ZERO
        marks = [*codes, *[0.0] * keeps_zero]
        masks = [np.isin(profile.values, marks) for profile in (old, new) if marks]
        if not marks or any(mask.all() for mask in masks):
            return NumberColumn(name, old, new, (old, new), rows)
        rests = old.without(masks[0]), new.without(masks[1])
        return NumberColumn(name, *rests, (old, new), rows, codes, keeps_zero)

    @cached_property
    def old(self) -> Floats:
        return self.source.quantiles(RANKS)

    @cached_property
    def new(self) -> Floats:
        target = self.target
        return target.quantiles(RANKS) if target.n_distinct else np.full(QUANTILES, np.nan)

    @cached_property
    def deviation(self) -> float:
        return float(deviations(self.old[None])[0])

    @cached_property
    def atoms(self) -> tuple[Floats, Floats]:
        """The target's two ends and its commonest values, with their shares."""
        values, shares = np.full(ATOMS, np.nan), np.zeros(ATOMS)
        if size := self.target.n_distinct:
            at = np.arange(size)
            if size > ATOMS:
                inner = at[1 : ATOMS - 1]
                if not self.target.is_untied:
                    inner = 1 + np.argpartition(-self.target.weights[1:-1], ATOMS - 2)[: ATOMS - 2]
                at = np.concatenate([[0, size - 1], inner])
            values[: len(at)] = self.target.values[at]
            shares[: len(at)] = self.target.weights[at] / self.target.total
        return values, shares

    @cached_property
    def written(self) -> Floats:
        """Sampled values of the source and of the target."""
        sides = self.source, self.target
        return np.array([sampled_values(s) if s.total else [np.nan] * SAMPLED for s in sides])

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The source's range, and half of a step more at each end."""
        values = self.source.values
        steps = (values[1] - values[0], values[-1] - values[-2]) if len(values) > 1 else (0, 0)
        low, high = (min(step, self.deviation) / 2 for step in steps)
        slack = PRECISION * max(abs(values[0]), abs(values[-1]))
        return values[0] - low - slack, values[-1] + high + slack

    def located(self, cells: Floats) -> Floats:
        """For each cell, the source's nearest value, that value's two ranks and its spacing."""
        values, (lower, upper) = self.source.values, self.source.rank_intervals()
        last = len(values) - 1
        at = np.minimum(values.searchsorted(cells), last)
        before = np.maximum(at - 1, 0)
        at = np.where(cells - values[before] < values[at] - cells, before, at)
        wider = np.maximum(at - 2, 0), np.minimum(at + 2, last)
        spacing = (values[wider[1]] - values[wider[0]]) / (wider[1] - wider[0])
        return np.array([values[at], lower[at], upper[at], spacing])

    def scores(self, cells: Floats) -> Floats:
        """Normal scores among the source's cells. Past its ends they grow as a logarithm."""
        _, lower, upper, _ = self.located(cells)
        past = cells - np.clip(cells, *self.bounds)
        beyond = np.sign(past) * np.log1p(np.minimum(np.abs(past) / self.deviation, 1e9))
        return normal_scores((lower + upper) / 2) + beyond


def deviations(quantiles: Floats) -> Floats:
    """A robust standard deviation of each row, which is never zero."""
    found = (quantiles[:, _HIGH] - quantiles[:, _LOW]) / 3.29
    for other in ((quantiles[:, -1] - quantiles[:, 0]) / 3.29, np.abs(quantiles[:, 0]) / 100, 1):
        found = np.where(found > 0, found, other)
    return found


def probes(columns: Sequence[NumberColumn]) -> Floats:
    """A row for each column."""
    values = np.array([column.written[1] for column in columns])
    errors = np.maximum(Writing.of(values).rounding_errors(values), PRECISION * np.abs(values))
    cells, atoms = [c.new for c in columns], [c.atoms[0] for c in columns]
    return np.hstack([cells, atoms, values, values - errors, values + errors])


def column_measures(columns: Sequence[NumberColumn]) -> Measures:
    """What the columns are like in each domain, whatever is done with them."""
    old, new = (np.array([getattr(c, side) for c in columns]) for side in ("old", "new"))
    found = stacked([_counts(column) | _of_units(column) for column in columns])
    written = np.array([column.written for column in columns])
    for side, cells, values in (("source", old, written[:, 0]), ("target", new, written[:, 1])):
        writing, deviation = Writing.of(values), deviations(cells)
        width = cells[:, -1] - cells[:, 0]
        found |= {
            f"{side}_skew": row_means(standardised(cells)),
            f"{side}_variation": np.log(deviation / np.abs(cells[:, _MIDDLE])),
            f"{side}_negative": (cells < 0).mean(axis=1),
            f"{side}_evenness": (cells[:, 3 * QUANTILES // 4] - cells[:, QUANTILES // 4]) / width,
            f"{side}_digits": writing.digits,
            f"{side}_most_digits": writing.most_digits,
            f"{side}_finest": writing.finest,
            f"{side}_fives": writing.fives,
            f"{side}_valley": _valley(cells),
            f"{side}_jump": _largest_jump(cells),
            f"{side}_place_spread": writing.place - writing.finest,
            f"{side}_standard": np.abs(cells.mean(axis=1)) + np.abs(np.log(cells.std(axis=1))),
            f"{side}_middle": np.arcsinh(cells[:, _MIDDLE]),
            f"{side}_top": np.log10(np.abs(cells[:, [0, -1]]).max(axis=1)),
        }
    found["mirror"] = row_means(np.abs(standardised(old) + standardised(new)[:, ::-1]))
    found["missing_growth"] = found["target_missing"] - found["source_missing"]
    found["zero_growth"] = found["target_zero"] - found["source_zero"]
    found["variety_growth"] = found["target_variety"] - found["source_variety"]
    return found


def _counts(column: NumberColumn) -> dict[str, float]:
    found = {"keeps_zero": float(column.keeps_zero), "shared_codes": float(len(column.codes))}
    sides = zip(("source", "target"), column.whole, (column.source, column.target), strict=True)
    for (side, whole, rest), rows in zip(sides, column.rows, strict=True):
        total, is_untied = rest.total or np.nan, rest.is_untied
        cells = rows * rest.total / ((whole.total + whole.missing) or 1)
        same = 1 / total if is_untied else float(rest.weights @ rest.weights) / total**2
        found |= {
            f"{side}_cells": np.log1p(cells),
            f"{side}_missing": whole.missing_share,
            f"{side}_zero": share_of(whole, 0) if whole.total else np.nan,
            f"{side}_commonest": (1 if is_untied else rest.weights.max()) / total,
            f"{side}_distinct": np.log1p(rest.n_distinct),
            # The collision entropy, as far as so many cells can show it.
            f"{side}_variety": -np.log(max(same - 1 / max(cells, 1), 1e-3)),
        }
    source = column.source
    # Good and Turing: new values are about as common as those that were seen only once.
    once = np.count_nonzero(source.weights < 1.5 * source.total / column.rows[0])
    found["expected_seen"] = 1 - once / column.rows[0] if source.between is None else np.nan
    return found


def _of_units(column: NumberColumn) -> dict[str, float]:
    """Of the units that suit its name, and of those that are stated for it."""
    units, stated = suited(column.name), column.stated
    found = {
        "is_temperature": float(any(own.offset for own in units)),
        "source_states_units": float(bool(stated.source)),
        "target_states_units": float(bool(stated.target)),
        "stated_units_differ": np.nan,
    }
    if all(stated):
        found["stated_units_differ"] = float(
            bool(stated.conversions) and set(stated.source).isdisjoint(stated.target)
        )
    for word, own in (("units", units), ("stated", stated.conversions)):
        found[f"{word}_gain"], found[f"{word}_gap"] = _nearest(column, own)
    return found


def _nearest(column: NumberColumn, conversions: Sequence[Conversion]) -> tuple[float, float]:
    """How much nearer to the source the best of them would bring it, and how near."""
    if not conversions:
        return np.nan, np.nan
    new = column.new[4::8]
    images = np.sort([new, *(own.inverse()(new) for own in conversions)], axis=1)
    scores = column.scores(np.vstack([column.old[4::8], images]))
    as_is, *converted = np.abs(scores[1:] - scores[0]).mean(axis=1)
    nearest = np.fmin.reduce(converted)
    return np.log((as_is + 0.1) / (nearest + 0.1)), nearest


def reading_measures(columns: Sequence[NumberColumn], images: Floats) -> Measures:
    """`images` has a row for each of `columns`: its probes, as a reading leaves them."""
    cells = np.sort(images[:, _CELLS], axis=1)
    n_left = (~np.isnan(cells)).sum(axis=1)
    cells = np.take_along_axis(cells, (RANKS * n_left[:, None]).astype(int), axis=1)
    points = np.hstack([cells, images[:, _ATOMS], images[:, _VALUES]])
    nearest, lower, upper, spacing = _located(columns, points)
    old, bounds = np.array([c.old for c in columns]), np.array([c.bounds for c in columns])
    past = (points - np.clip(points, bounds[:, :1], bounds[:, 1:])) / deviations(old)[:, None]
    lower, upper = (np.where(past == 0, r, (past > 0) + 0 * past) for r in (lower, upper))
    gaps = np.maximum(np.maximum(lower[:, _CELLS] - RANKS, RANKS - upper[:, _CELLS]), 0)
    is_seen = np.where(past == 0, np.abs(points - nearest) <= PRECISION * np.abs(points), np.nan)
    is_exact = np.array([c.source.between is None for c in columns])
    is_seen[~is_exact] = spacing[~is_exact] = np.nan
    beyond = np.log1p(np.abs(past))
    found = {
        "shift": gaps.max(axis=1),
        "rank_gap": gaps.mean(axis=1),
        "below": row_means((past[:, _CELLS] < 0) + 0 * cells),
        "above": row_means((past[:, _CELLS] > 0) + 0 * cells),
        "beyond": beyond[:, _CELLS].mean(axis=1),
        "farthest": np.fmax.reduce(beyond, axis=1),
        "covered": upper[:, _CELLS][:, _HIGH] - lower[:, _LOW],
        "seen": row_means(is_seen[:, _VALUES]),
        "dropped": 1 - n_left / QUANTILES,
    }
    found["outside"] = found["below"] + found["above"]
    found |= _of_places(columns, old, cells, images[:, _ATOMS])
    found |= _of_writing(columns, images, nearest[:, _VALUES], spacing[:, _VALUES], past == 0)
    usual = (upper - lower)[:, _ATOMS]
    return found | _of_spikes(columns, cells, images[:, _ATOMS], usual, beyond[:, _ATOMS])


def _located(columns: Sequence[NumberColumn], points: Floats) -> Floats:
    starts = [at for at, c in enumerate(columns) if not at or c is not columns[at - 1]]
    parts = zip(starts, np.split(points, starts[1:]), strict=True)
    return np.concatenate([columns[at].located(own) for at, own in parts], axis=1)


def _of_places(columns: Sequence[NumberColumn], old: Floats, new: Floats, atoms: Any) -> Measures:
    """Where the cells lie, how widely, and in what shape."""
    deviation, held = deviations(old), np.hstack([new, atoms])
    low, high = np.array([column.source.values[[0, -1]] for column in columns]).T
    least, most = np.fmin.reduce(held, axis=1), np.fmax.reduce(held, axis=1)
    sizes = [np.sort(np.abs(cells), axis=1) for cells in (old, new)]
    growth = np.log(sizes[1] / sizes[0])
    size = np.log(sizes[1][:, _LOW:_HIGH].sum(axis=1) / sizes[0][:, _LOW:_HIGH].sum(axis=1))
    widths = [cells[:, _HIGH] - cells[:, _LOW] + cells.std(axis=1) / 10 for cells in (old, new)]
    spread = np.log(widths[1] / widths[0])
    logs = [np.log(np.where(own > 0, own, np.nan)) for own in sizes]
    scatter = [row_means(np.abs(own - row_means(own)[:, None])) for own in logs]
    ends = np.arcsinh(np.array([least - low, most - high]) / deviation)
    top = np.where((low >= 0) & (high > 0.9 * 10 ** np.ceil(np.log10(high))), high, np.nan)
    drift = np.arcsinh((new[:, _MIDDLE] - old[:, _MIDDLE]) / deviation)
    return {
        "drift": drift,
        "drift_size": np.abs(drift),
        "void": np.arcsinh(np.maximum(least - high, low - most) / deviation),
        "low_end": ends[0],
        "high_end": ends[1],
        "kept_end": np.abs(ends).min(axis=0),
        "size": size,
        "stretch": np.abs(size),
        "spread": spread,
        "spread_change": np.abs(spread),
        "unlike_a_factor": np.abs(spread - size),
        "low_growth": growth[:, _LOW],
        "high_growth": growth[:, _HIGH],
        "log_scatter": np.log(scatter[1] / scatter[0]),
        "valley_growth": _valley(new) - _valley(old),
        "jump_growth": _largest_jump(new) - _largest_jump(old),
        "shape": row_means(np.abs(standardised(old) - standardised(new))),
        "sign_change": np.abs(row_means((new < 0) + 0 * new) - (old < 0).mean(axis=1)),
        # Shares and percentages have a top that no population passes.
        "past_top": np.where(np.isnan(top), np.nan, (new > 1.1 * top[:, None]).mean(axis=1)),
    }


def _of_writing(
    columns: Sequence[NumberColumn], images: Floats, nearest: Floats, spacing: Floats, inside: Any
) -> Measures:
    """Whether the values, within their rounding, land on the source's values or on its grid."""
    values = images[:, _VALUES]
    old, new = Writing.of(np.array([c.written[0] for c in columns])), Writing.of(values)
    low, high = np.sort([images[:, _LOWS], images[:, _HIGHS]], axis=0) + 0 * values
    is_counted = np.where(inside[:, _VALUES], 1 + 0 * low * spacing, np.nan)
    on_values = ((low <= nearest) & (nearest <= high)) * is_counted
    step = 2 * old.rounding_errors(values) / (1 - 1e-6)
    step[old.most_digits >= ALL_DIGITS] = np.nan
    on_grid = (np.floor(high / step) >= np.ceil(low / step)) + 0 * low * step
    return {
        "place_change": new.place - old.place,
        "rewritten": np.minimum(np.abs(new.place - old.place), np.abs(new.digits - old.digits)),
        "finest_change": new.finest - old.finest,
        "place_spread_growth": (new.place - new.finest) - (old.place - old.finest),
        "digits_change": new.digits - old.digits,
        "on_values": row_means(on_values),
        "value_landing": landing(on_values, (high - low) / spacing),
        "on_grid": row_means(on_grid),
        "grid_landing": landing(on_grid, (high - low) / step),
        "step_change": row_means(np.log((high - low) / step)),
    }


def _of_spikes(
    columns: Sequence[NumberColumn], cells: Floats, atoms: Floats, usual: Floats, beyond: Floats
) -> Measures:
    """The *spike* is the value whose share has grown the most surprisingly."""
    shares = np.array([column.atoms[1] for column in columns]) + 0 * atoms
    chance = 1 / np.array([min(column.rows) for column in columns])[:, None]
    surprise = np.nan_to_num(shares * np.log(shares / (usual + 3 * chance)), nan=-1)
    order = np.argsort(-surprise, axis=1)

    def at_spike(values: Floats, place: int = 0) -> Floats:
        return np.take_along_axis(values, order[:, place, None], axis=1)[:, 0]

    value, share = at_spike(atoms), at_spike(shares)
    others = np.where(cells == value[:, None], np.nan, cells)
    ends = np.fmin.reduce(others, axis=1), np.fmax.reduce(others, axis=1)
    nearest = np.fmin.reduce(np.abs(others - value[:, None]), axis=1)
    return {
        "spike_value": value,
        "spike_share": share,
        "spike_usual": at_spike(usual),
        "spike_growth": share - at_spike(usual),
        "spike_surprise": at_spike(surprise),
        "spike_lead": np.log(
            share / np.fmax.reduce(np.where(atoms == value[:, None], 0, shares), 1)
        ),
        "next_surprise": at_spike(surprise, 1),
        "spike_beyond": at_spike(beyond),
        "spike_at_end": 1.0 * (value > ends[1]) - (value < ends[0]),
        "spike_apart": np.log(nearest / (ends[1] - ends[0])),
        "spike_is_code": np.array(
            [
                s * 4 > c and looks_like_a_code(v)
                for v, s, c in zip(
                    value.tolist(), share - at_spike(usual), chance[:, 0], strict=True
                )
            ],
            float,
        ),
        "spike_is_zero": 1.0 * (value == 0),
    }


def standardised(quantiles: Floats) -> Floats:
    centred = quantiles - quantiles[:, _MIDDLE, None]
    return np.arcsinh(centred / np.abs(centred[:, 2:-2]).mean(axis=1, keepdims=True))


def _largest_jump(quantiles: Floats) -> Floats:
    """The largest ratio between sizes that are a few quantiles apart, as a logarithm."""
    logs = np.sort(np.log(np.abs(np.where(quantiles == 0, np.nan, quantiles))), axis=1)[:, 3:-3]
    return np.fmax.reduce(logs[:, 3:] - logs[:, :-3], axis=1)


def _valley(quantiles: Floats) -> Floats:
    """How much thinner the cells lie somewhere than on both sides of it, on a log scale."""
    logs = np.sort(np.log(np.abs(np.where(quantiles == 0, np.nan, quantiles))), axis=1)
    widths = np.diff(logs[:, 2::8], axis=1)
    widths += row_means(widths)[:, None] / 10
    left, right = (np.fmin.accumulate(side, axis=1) for side in (widths, widths[:, ::-1]))
    return np.log(np.fmax.reduce(widths / np.fmax(left, right[:, ::-1]), axis=1))
