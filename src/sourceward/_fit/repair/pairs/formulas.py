"""Rules for numbers: old = scale * f(new) + offset with the simplest constants, or else a curve.

A line is first fitted by least median of squares, which bears mispaired rows. Its constants are
then rounded to each number of digits, either way up, and vie with those of known units.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np

from sourceward._data.levels import level_name
from sourceward._fit.repair import reasons
from sourceward._fit.repair.codes import as_written, is_spike, lone_codes, looks_like_a_code
from sourceward._fit.repair.measures.writing import PRECISION
from sourceward._fit.repair.pairs.rules import UNCHANGED, New, Old, Rule, Trial, digits_cost, gains
from sourceward._fit.repair.proposers.formulas import Formula, known, known_formulas, rounded
from sourceward._fit.repair.stated_units import stated
from sourceward._fit.repair.units import reciprocals
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.convert import Apply, Convert, Function, FunctionName
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.piecewise import Interpolate
from sourceward._runtime.steps.recode import Missing, Recode
from sourceward._value import Floats, Integers

FITTED_ROWS, TRIED_LINES, MOST_DIGITS, MOST_KNOTS = 200, 60, 9, 25
FUNCTION_COST, CURVE_COST, CODE_COST, LOOSE_COST = 2.5, 15.0, 3.0, 4.0
# What a formula saves if it gives the old values with no help from their rounding.
UNROUNDED_SAVING = 7.0
# A source with so few values is a list of grades, which no function is tried for.
FEW_GRADES = 12
# A curve reproduces a cell within this share of the source's spread.
CURVE_SLACK = 0.01
# Rounding excuses at most this share of the spread, or a grade would reproduce a score.
COARSEST = 0.1
# A rule that is no nearer than this share of the spread says nothing.
LOOSEST = 0.2


class Shape(NamedTuple):
    """A function of the new numbers. `slack` is how much it may be off without a miss."""

    kind: str
    text: str
    cost: float
    function: Callable[[Floats], Floats]
    chain: Sequence[Repair] = ()
    slack: float = 0.0


@dataclass(frozen=True)
class NumberRules:
    """Fitted on these `rows` of the pairs."""

    old: Old
    new: New
    rows: Integers

    def __iter__(self) -> Iterator[Rule]:
        yield from self._rules(Shape("same", UNCHANGED, 0.0, np.asarray))
        x, y = self._points
        # A flag is a table of codes or a cut, and any formula for it is only that in disguise.
        is_flag = self.old.source.n_distinct <= 2
        if is_flag or not len(x) or np.mean(np.isclose(x, y, PRECISION, 0)) > 0.8:
            return
        is_graded = self.old.source.whole and self.old.source.n_distinct <= FEW_GRADES
        is_finer = self.new.spread and self.new.spread.n_distinct > 2 * self.old.source.n_distinct
        names = () if is_graded and is_finer else get_args(FunctionName)
        bent = sorted(filter(None, map(self._fitted, names)), key=lambda own: own[-1])
        for name, scale, offset, _ in filter(None, [self._fitted(None), *bent[:2]]):
            for formula in self._simplest(name, scale, offset):
                yield from self._rules(self._shape(formula))
        yield from self._curves()

    @cached_property
    def _x(self) -> Floats:
        assert self.new.numbers is not None
        return self.new.numbers

    @cached_property
    def _usable(self) -> Integers:
        """One row for each distinct pair, so that a common zero cannot outvote the rest."""
        x, y = self._x[self.rows], self.old.cells[self.rows]
        rows = self.rows[np.isfinite(x * y) & ~np.isin(x, self._lone_codes)]
        first = np.unique(self._x[rows] + 1j * self.old.cells[rows], return_index=True)[1]
        return rows[first[:: len(first) // FITTED_ROWS + 1]]

    @cached_property
    def _points(self) -> tuple[Floats, Floats]:
        return self._x[self._usable], self.old.cells[self._usable]

    @cached_property
    def _lone_codes(self) -> list[float]:
        return lone_codes(self.new.spread) if self.new.spread else []

    @cached_property
    def _exact(self) -> Floats:
        """A value as near as this would have been written as the old cell."""
        return np.nan_to_num(np.fmax(self.old.errors, PRECISION * np.abs(self.old.cells)))

    def _rounding(self, function: Callable[[Floats], Floats], rows: Integers) -> Floats:
        x, errors = self._x[rows], self.new.errors[rows]
        moves = (np.abs(function(x + side * errors) - function(x)) for side in (-1, 1))
        return np.nan_to_num(np.fmax(*moves)) + np.nan_to_num(self.old.errors[rows])

    def _fitted(self, name: FunctionName | None) -> tuple[Any, float, float, float] | None:
        """With the scale, the offset and the usual error."""
        u, y = _bent(name)(self._points[0]), self._points[1]
        if not np.isfinite(u).mean() > 0.8:
            return None
        u, y = u[np.isfinite(u)], y[np.isfinite(u)]
        first, second = np.random.default_rng(0).integers(len(u), size=(2, TRIED_LINES))
        scales = np.r_[(y[first] - y[second]) / (u[first] - u[second]), y[first] / u[first]]
        offsets = np.tile(y[first], 2) - scales * np.tile(u[first], 2)
        sizes = np.abs(y) + np.median(np.abs(y)) + 1e-300
        errors = np.abs(scales[:, None] * u + offsets[:, None] - y) / sizes
        # Two points lie on their own line, so a third must bear it out.
        usual = np.sort(errors, axis=1)[:, min(len(u) // 2 + 1, len(u) - 1)]
        usual[~np.isfinite(scales * offsets) | (scales == 0)] = np.inf
        if not np.isfinite(usual[best := int(np.nan_to_num(usual, nan=np.inf).argmin())]):
            return None
        scale, offset = float(scales[best]), float(offsets[best])
        for _ in range(2):
            errors = np.abs(scale * u + offset - y) / sizes
            kept = errors <= 5 * np.median(errors) + PRECISION
            if len(np.unique(u[kept])) > 1:
                weights = sizes[kept] ** -2.0
                centres = [np.average(own[kept], weights=weights) for own in (u, y)]
                along = (u[kept] - centres[0]) * weights
                scale = float(along @ (y[kept] - centres[1]) / (along @ (u[kept] - centres[0])))
                offset = float(centres[1] - scale * centres[0])
        is_usable = 1e-100 < abs(scale) < 1e100 and abs(offset) < 1e100
        return (
            (name, scale, offset, float(np.mean(np.minimum(errors, np.quantile(errors, 0.8)))))
            if is_usable
            else None
        )

    def _simplest(self, name: FunctionName | None, scale: float, offset: float) -> list[Formula]:
        """For each tolerance, the constants nearby that save most. `rarity` is their cost."""
        rows, (x, y) = self._usable, self._points
        u = _bent(name)(x)
        rounding = self._rounding(lambda cells: _bent(name)(cells) * scale, rows)
        errors = np.abs(scale * u + offset - y)
        kept = errors <= np.fmax(2 * rounding, 5 * np.nanmedian(errors))
        is_through_zero = kept & (u != 0)
        ratio = float(
            np.abs(u[is_through_zero]) @ (y / u)[is_through_zero] / np.abs(u[is_through_zero]).sum()
        )
        found = [own for own in self._known if own.function == name]
        for near, cost in {**_roundings(scale), **_roundings(ratio)}.items():
            rest = float(
                np.average((y - near * u)[kept], weights=(rounding[kept] + 1e-300) ** -1.0)
            )
            offsets = {-near * own: c + 0.1 for own, c in _roundings(-rest / near, False).items()}
            offsets |= _roundings(rest, False) | {0.0: 0.0}
            # A whole number may have been cut off, as an age is.
            offsets |= {-0.5: 2.0} if self.old.source.whole else {}
            found += [Formula("", near, own + 0.0, name, 0, cost + c) for own, c in offsets.items()]
        scales, shifts, costs = np.array([(f.scale, f.offset, f.rarity) for f in found]).T
        images = scales[:, None] * u + shifts[:, None]
        gaps = np.abs(self._rounded(images) - y)
        # Where the new side is the finer, its last digits tell one constant from the next.
        fine = rounding - np.nan_to_num(self.old.errors[rows])
        fine = np.where(fine < self._exact[rows] / 4, fine, 0) + PRECISION * np.abs(y)
        is_unrounded = np.mean(np.abs(images - y) <= fine, axis=1) > 0.8
        costs = np.where(is_unrounded, np.maximum(costs - UNROUNDED_SAVING, costs / 10), costs)
        loose = np.fmax(rounding, 4 * np.nanmedian(errors))
        best = []
        for tolerance in (self._exact[rows], rounding, 2 * rounding, loose):
            savings = gains(gaps <= tolerance, self.old.chances_within(rows, tolerance)).sum(axis=1)
            at = int(np.argmax(savings - costs))
            best.append(found[at]._replace(rarity=float(costs[at])))
        return list(dict.fromkeys(best))

    @cached_property
    def _known(self) -> list[Formula]:
        units = stated(self.old.type.name, self.new.origin, self.new.units).conversions
        return [
            *(known(own, "stated", 1.0) for own in units),
            *known_formulas(),
            *(known(own, "unit", 2.0) for own in reciprocals()),
        ]

    def _rounded(self, cells: Floats) -> Floats:
        return np.floor(cells + 0.5) if self.old.source.whole else cells

    def _shape(self, formula: Formula) -> Shape:
        name, scale, offset = formula.function, formula.scale, formula.offset
        chain: list[Any] = [Apply(name)] if name else []
        chain += [Convert(scale, offset)] * ((scale, offset) != (1, 0))
        if chain:
            chain[-1] = replace(chain[-1], whole=self.old.source.whole)
        suits = formula.kind == "stated" or bool(
            formula.units and formula.units.suits(self.old.type.name)
        )
        return Shape(
            "formula" if chain else "same",
            reasons.formula_in_words(formula, True, suits) if chain else UNCHANGED,
            formula.rarity + FUNCTION_COST * bool(name),
            lambda cells: _bent(name)(cells) * scale + offset,
            chain,
        )

    def _curves(self) -> Iterator[Rule]:
        """Through the longest run of pairs that goes one way. The distributions give its ends."""
        (x, y), source, target = self._points, self.old.source, self.new.spread
        ways = [(sign, _longest_rising(x, sign * y)) for sign in (1.0, -1.0)]
        sign, kept = max(ways, key=lambda way: len(way[1]))
        places, at = np.unique(x[kept], return_inverse=True)
        if len(places) < 6 or target is None or min(source.n_distinct, target.n_distinct) < 6:
            return
        from scipy.interpolate import PchipInterpolator

        heights = np.bincount(at, sign * y[kept]) / np.bincount(at)
        # Knots are round numbers between the pairs, which are never saved.
        inner = np.quantile(places, np.linspace(0.01, 0.99, MOST_KNOTS))
        knots = np.unique(_to_a_thousandth(inner, float(np.ptp(inner))))
        images = PchipInterpolator(places, heights)(knots.clip(places[0], places[-1]))
        ranks = np.array([0.001, 0.01, 0.99, 0.999])
        ends, tips = (
            target.quantiles(ranks),
            sign * source.quantiles(ranks if sign > 0 else 1 - ranks),
        )
        ends = _to_a_thousandth(ends, float(np.ptp(inner)))
        is_beyond = (ends < knots[0]) | (ends > knots[-1])
        tips = np.where(ends < knots[0], np.minimum(tips, images[0]), np.maximum(tips, images[-1]))
        knots, first = np.unique(np.r_[knots, ends[is_beyond]], return_index=True)
        images = np.maximum.accumulate(np.r_[images, tips[is_beyond]][first])
        if len(knots) < 2 or not np.ptp(images):
            return
        points = np.c_[knots, sign * _to_a_thousandth(images, source.spread / 10) + 0.0]
        repair = Interpolate(points.tolist(), whole=source.whole)
        # A curve passes through its own points, so each must be paid for as well as its neighbours
        # fail to foretell it.
        between = (
            np.interp(places[1:-1], places[::2], heights[::2]),
            np.interp(places[1:-1], places[1::2], heights[1::2]),
        )
        slack = CURVE_SLACK * source.spread
        misfits = np.abs(np.array(between) - heights[1:-1]).max(axis=0) / slack
        cost = CURVE_COST + float(np.log1p(misfits).sum()) + np.log(2) * (len(x) - len(kept))
        text = (
            f"arrives on a curve that {'rises' if sign > 0 else 'falls'}, and that no formula fits"
        )
        step = replace(repair, whole=False)._step("", None)
        yield from self._rules(Shape("curve", text, cost, step, [repair], slack))

    def _rules(self, shape: Shape) -> Iterator[Rule]:
        """The shape with its codes, at each tolerance."""
        old, x, everyone = self.old, self._x, np.arange(len(self._x))
        rounding = self._rounding(shape.function, everyone) + shape.slack
        images = shape.function(x) if shape.kind == "same" else self._rounded(shape.function(x))
        gaps = np.abs(images - old.cells)
        is_hit = (gaps <= 2 * rounding) | (np.isnan(images) & np.isnan(old.cells))
        codes, blank = self._codes(shape, is_hit)
        for code, image in codes.items():
            images = np.where(x == code, np.nan if image is None else image, images)
        images = images if blank is None else np.where(np.isnan(images), blank, images)
        gaps = np.where(np.isnan(images) & np.isnan(old.cells), 0, np.abs(images - old.cells))
        hair, own = np.nan_to_num(PRECISION * np.abs(old.cells)), gaps[self._usable]
        tolerances = [(rounding + hair, 0.0), (2 * rounding + hair, 1.0)]
        # A curve is only exact at its own points.
        tolerances += [(self._exact, 0.0)] * (shape.kind != "curve")
        if len(own) > 5 and 0 < (usual := 4 * np.nanmedian(own)) < LOOSEST * old.source.spread:
            sizes = np.nan_to_num(np.abs(old.cells))
            relative = 4 * np.nanmedian(own / sizes[self._usable]) * sizes
            tolerances += [
                (np.fmax(loose, rounding), LOOSE_COST) for loose in (usual + 0 * hair, relative)
            ]
        told = [shape.text] + [
            f"{reasons.values([c])} stands for {_image(i)}" for c, i in codes.items()
        ]
        told += [f"a blank cell stands for {_image(blank)}"] * (blank is not None)
        cost = shape.cost + CODE_COST * (
            len(codes.keys() & set(x[self.rows])) + (blank is not None)
        )
        chain = [
            *self.new.reading,
            *_with_codes(shape.chain, codes),
            *[Fill(blank)] * (blank is not None),
        ]
        coarsest = np.fmax(3 * old.errors, COARSEST * old.source.spread)
        for tolerance, more in tolerances:
            is_loose = more == LOOSE_COST
            strict = np.fmin(rounding, coarsest) * (2 if more == 1 else 1) + hair
            chances = old.chances_within(everyone, tolerance)
            found = Trial(images, gaps <= tolerance, gaps <= strict, chances, np.ones(len(x), bool))
            text = ", and ".join(told) + f" {reasons.ESTIMATE}" * (
                is_loose and shape.kind == "formula"
            )
            yield Rule(shape.kind, text, cost + more, _of_rows(found), chain, is_loose=is_loose)

    def _codes(self, shape: Shape, is_hit: Any) -> tuple[dict[float, Any], float | None]:
        """What the values that the shape misses stand for, and what a blank cell does."""
        x, y, target = self._x[self.rows], self.old.cells[self.rows], self.new.spread
        codes: dict[float, Any] = {}
        missed = x[~is_hit[self.rows] & ~np.isnan(x)]
        low, high = self.old.source.values[[0, -1]] if self.old.source.total else (0.0, 0.0)
        for value, count in Counter(missed.tolist()).most_common(3):
            image, agreeing = Counter(map(level_name, y[x == value])).most_common(1)[0]
            is_marked = value in self._lone_codes or looks_like_a_code(value)
            is_marked = is_marked or bool(image is None and target and is_spike(target, value))
            is_plain = image is None or looks_like_a_code(float(image)) or agreeing > 1
            if (
                agreeing > 0.7 * np.sum(x == value)
                and is_plain
                and (is_marked or (count > 1 and image is None))
            ):
                codes[value] = None if image is None else as_written(float(image))
        # No pair shows these, but they are written as codes and could be nothing else.
        for code in self._lone_codes:
            if code not in x and (
                code in self.old.source.values
                or not low <= shape.function(np.array([code]))[0] <= high
            ):
                codes[code] = as_written(code) if code in self.old.source.values else None
        blanks = Counter(map(level_name, y[np.isnan(x)])).most_common(1)
        is_meant = blanks and blanks[0][0] and blanks[0][1] >= max(2, 0.7 * np.isnan(x).sum())
        if shape.kind == "curve":  # It has no way to leave a code's image alone.
            codes = dict.fromkeys(codes)
        # A value for blank cells would reach the newly missing ones too.
        is_meant = is_meant and None not in codes.values()
        return codes, as_written(float(str(blanks[0][0]))) if is_meant else None


def _of_rows(trial: Trial) -> Callable[[Integers], Trial]:
    return lambda rows: Trial(*(part[rows] for part in trial))


def _bent(name: FunctionName | None) -> Callable[[Floats], Floats]:
    return np.asarray if name is None else Function("", name)


def _roundings(value: float, either_way: bool = True) -> dict[float, float]:
    """The value to each number of digits, and its reciprocal's too, with the cost of each."""
    found: dict[float, float] = {}
    for digits in range(MOST_DIGITS, 0, -1) if 1e-100 < abs(value) < 1e100 else ():
        found |= {1 / rounded(1 / value, digits): digits_cost(digits) + 0.05} if either_way else {}
        found[rounded(value, digits)] = digits_cost(digits)
    return {own: 0.0 if own == 1 and either_way else cost for own, cost in found.items()}


def _to_a_thousandth(values: Floats, width: float) -> Floats:
    return values.round(3 - int(np.floor(np.log10(width)))) if width > 0 else values


def _longest_rising(x: Floats, y: Floats) -> Integers:
    """The places of the longest run in which y never falls as x rises, by patience sorting."""
    order, tops, ends, before = np.lexsort((y, x)), list[float](), list[int](), {}
    for at in order.tolist():
        pile = bisect_right(tops, y[at])
        before[at] = ends[pile - 1] if pile else None
        tops[pile : pile + 1], ends[pile : pile + 1] = [y[at]], [at]
    run = ends[-1:]
    while run and (earlier := before[run[-1]]) is not None:
        run.append(earlier)
    return np.array(run[::-1], np.int64)


def _with_codes(chain: Sequence[Any], codes: dict[float, Any]) -> list[Repair]:
    """A code's image is in the source's form already, so a formula must leave it."""
    keep = [image for image in codes.values() if image is not None]
    pairs = {as_written(code): image for code, image in codes.items() if code != image}
    first = (
        [Recode(pairs) if any(v is not None for v in pairs.values()) else Missing(*pairs)]
        if pairs
        else []
    )
    return [*first, *(replace(r, keep=keep) if hasattr(r, "keep") else r for r in chain)]


def _image(value: float | None) -> str:
    return "a missing cell" if value is None else reasons.values([float(value)])
