"""One monotone family for a number column: source = scale * f(target) + offset.

The function f is none, a logarithm, an exponential, a power or the reciprocal. The constants are
fitted to the quantiles, or taken from a known unit, a round number or the two grids. Where none of
these fits, the paper's map does, in either direction. Each is tried with and without a code.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple, get_args

import numpy as np

from sourceward._fit.repair.codes import is_spike
from sourceward._fit.repair.measures.numbers import RANKS, NumberColumn
from sourceward._fit.repair.measures.writing import decimal_step, grid_step
from sourceward._fit.repair.proposers import FEW, Candidate, Proposer, misfits
from sourceward._fit.repair.proposers.losses import possible_codes
from sourceward._fit.repair.units import (
    POWERS_OF_TEN,
    Conversion,
    other_units,
    reciprocals,
    temperatures,
)
from sourceward._runtime.steps import RowStep
from sourceward._runtime.steps.convert import Function, FunctionName, Linear
from sourceward._value import Floats

# Roughly the logarithms of the lengths of these lists, and of the estimates that can be told apart.
ROUND, GRID, ESTIMATED = 5.0, 5.5, 6.0


class Formula(NamedTuple):
    """`kind` groups the formulas of which only the `SHORTLIST` that fit best are proposed."""

    kind: str
    scale: float = 1.0
    offset: float = 0.0
    function: FunctionName | None = None
    n_fitted: int = 0
    rarity: float = 0.0
    units: Conversion | None = None

    @property
    def constants(self) -> tuple[Any, str, str]:
        """The same for formulas that do the same."""
        return self.function, f"{self.scale:.7g}", f"{self.offset + 0.0:.7g}"


SHORTLIST = {
    "stated": 3, "power of ten": 2, "temperature": 1, "unit": 2, "suited": 2, "mirror": 2,
    "round": 2, "grid": 1, "factor": 2, "offset": 1, "line": 2, "bent": 2, "bent and scaled": 2,
    "bent and round": 1,
}  # fmt: skip


def known(units: Conversion, kind: str, rarity: float) -> Formula:
    if units.is_reciprocal:
        return Formula(kind, units.scale, 0.0, "reciprocal", rarity=rarity, units=units)
    back = 1 / units.scale
    # The source's zero must come out exactly, since trees split there.
    return Formula(kind, back, 0.0 - units.offset * back, rarity=rarity, units=units)


@cache
def known_formulas() -> list[Formula]:
    return [
        *(known(units, "power of ten", 1.0) for units in POWERS_OF_TEN),
        *(known(units, "temperature", 2.0) for units in temperatures()),
        *(known(units, "unit", 4.0) for units in other_units()),
    ]


class Formulas(Proposer):
    def propose(self, column: NumberColumn) -> Iterator[Candidate]:
        target = column.target
        for codes in [(), *possible_codes(column)[:1]]:
            rest = target.without(np.isin(target.values, codes))
            if rest.n_distinct < 2 or (codes and not _stands_out(column, codes)):
                continue
            new, lost = rest.quantiles(RANKS), dict.fromkeys(codes)
            # Any curve passes through a few points.
            may_bend = rest.n_distinct > 4
            formulas = [*_lines(column, new, grid_step(rest))]
            formulas += _bends(column, new) if may_bend else ()
            for formula in shortlisted(column, new, formulas):
                found = candidate(column, formula, lost)
                if not (codes and _are_readings(column, codes, found.steps)):
                    yield found
            if may_bend and not (column.codes or column.keeps_zero):
                yield from _curves(column, new, lost)


def candidate(column: NumberColumn, formula: Formula, lost: Any = None, **more: Any) -> Candidate:
    steps: list[RowStep] = []
    if formula.function:
        steps.append(Function(column.name, formula.function, keep=column.codes))
    if (formula.scale, formula.offset) != (1, 0):
        steps.append(Linear(column.name, formula.scale, formula.offset, keep=column.codes))
    return Candidate(
        column,
        "converted",
        {"formula": formula},
        replaced=lost or {},
        steps=tuple(steps),
        n_fitted=formula.n_fitted,
        rarity=formula.rarity,
        **more,
    )


def shortlisted(column: NumberColumn, new: Floats, formulas: Sequence[Formula]) -> list[Formula]:
    """Of formulas that are the same, the first is kept."""
    distinct: dict[Any, Formula] = {Formula("").constants: Formula("")}
    for f in formulas:
        is_usable = 1e-200 < abs(f.scale) < 1e200 and abs(f.offset) < 1e200
        if is_usable and not (f.offset and column.keeps_zero):
            distinct.setdefault(f.constants, f)
    formulas = list(distinct.values())
    bent = {name: _bent(name, new[FEW]) for name in {f.function for f in formulas}}
    scales, offsets = np.array([(f.scale, f.offset) for f in formulas]).T[:, :, None]
    costs = misfits(column, np.array([bent[f.function] for f in formulas]) * scales + offsets)
    places, found = dict(SHORTLIST), []
    # One that takes the column farther from the source than it came needs no judge.
    for at in np.argsort(costs, kind="stable")[: np.count_nonzero(costs < costs[0] + 0.5)]:
        if places.get(formulas[at].kind):
            places[formulas[at].kind] -= 1
            found.append(formulas[at])
    return found


def factor(old: Floats, new: Floats) -> float:
    """The ratio of the sizes, with weights that keep a long tail from deciding it."""
    sizes = np.sort(np.abs([old, new]), axis=1)
    weights = 1 / (sizes[0] + sizes[0].mean())
    return float(sizes[0] @ weights / (sizes[1] @ weights))


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def near_round(scale: float) -> list[float]:
    """The numbers of one or two digits that are nearest to it, or to its reciprocal."""
    if not 1e-200 < abs(scale) < 1e200:
        return []
    power = 1 if abs(scale) >= 1 else -1
    return [rounded(scale**power, digits) ** power for digits in (1, 2)]


def _lines(column: NumberColumn, new: Floats, step: float) -> Iterator[Formula]:
    old, (low, high) = column.old, column.source.values[[0, -1]].tolist()
    for units in column.stated.conversions:
        if not (units.is_reciprocal and (new[0] <= 0 or column.keeps_zero)):
            yield known(units, "stated", 0.0 if all(column.stated) else 2.0)
    for formula in known_formulas():
        suits = formula.units is not None and formula.units.suits(column.name)
        yield formula._replace(kind="suited") if suits else formula
    yield Formula("mirror", -1.0)
    for top in (1.0, 10.0, 100.0):  # The rest of a share, of a mark or of a percentage.
        if low >= 0 and top / 10 < high <= top:
            yield Formula("mirror", -1.0, top, rarity=1.0)
    if column.source.whole:  # A rating is reversed between its ends.
        yield Formula("mirror", -1.0, rounded(low + high, 12), rarity=2.0)
    weights = 1 / (np.abs(old - np.median(old)) + column.deviation)
    weights /= weights.sum()
    scale, steps = factor(old, new), grid_step(column.source) / step if step else 0.0
    for sign in (1.0, -1.0):
        turned = np.sort(sign * new)
        for near in near_round(sign * scale):
            yield Formula("round", near, rarity=ROUND)
        # One side may also be read more coarsely, in halves where the other has tenths.
        for coarser in (1, 2, 5, 10, 1 / 2, 1 / 5, 1 / 10) if steps else ():
            yield Formula("grid", rounded(sign * steps * coarser, 9), rarity=GRID)
        yield _estimate(column, "factor", sign * scale, 0.0)
        centres = float(old @ weights), float(turned @ weights)
        yield _estimate(column, "offset", sign, centres[0] - centres[1])
        slope: Any = np.abs(old - centres[0]) @ weights / (np.abs(turned - centres[1]) @ weights)
        yield _estimate(column, "line", sign * slope, centres[0] - slope * centres[1])


def _estimate(column: NumberColumn, kind: str, scale: float, offset: float) -> Formula:
    """Without the digits that no data could fix."""
    if not (math.isfinite(scale * offset) and column.deviation < math.inf):
        return Formula(kind, math.nan)
    places = 2 - math.floor(math.log10(column.deviation))
    if kind == "offset" and (step := decimal_step(column.source)):
        places = min(places, -round(math.log10(step)))
    bound = next((b for b in (1, 100) if 0.95 * b <= column.source.values[-1] <= b), math.inf)
    if kind == "factor" and (reached := scale * column.target.values[-1]) > bound > reached / 1.2:
        scale *= bound / reached * (1 - 1e-3)  # A share or a percentage must not pass its top.
    digits = 4 + max(int(math.log10(abs(offset) / column.deviation + 1)), 0)
    n_fitted = 1 + (kind == "line")
    return Formula(
        kind, rounded(scale, digits), float(round(offset, places)) + 0.0, None, n_fitted, ESTIMATED
    )


def _bends(column: NumberColumn, new: Floats) -> Iterator[Formula]:
    for name in get_args(FunctionName):
        bent = _bent(name, new)
        is_cut_off = name.startswith("exp") and np.abs(new).max() > 35
        moves_zero = column.keeps_zero and _bent(name, np.zeros(1))[0] != 0
        if is_cut_off or moves_zero or np.isnan(bent).mean() > 0.1:
            continue
        yield Formula("bent", function=name, rarity=2.0)
        scale = factor(column.old, np.where(np.isnan(bent), np.nanmedian(bent), bent))
        if name not in ("log10", "expm1"):  # With a factor, others are the same or nearly.
            yield Formula("bent and scaled", rounded(scale, 4), 0.0, name, 1, ESTIMATED)
            power = 10.0 ** round(math.log10(scale)) if 0 < scale < 1e200 else 1.0
            yield Formula("bent and round", power, 0.0, name, rarity=ROUND)
    for units in reciprocals() if new[0] > 0 and not column.keeps_zero else ():
        yield known(units, "suited" if units.suits(column.name) else "bent and round", 4.0)


def _bent(name: FunctionName | None, cells: Floats) -> Floats:
    return cells if name is None else Function("", name)(cells)


def _stands_out(column: NumberColumn, codes: Sequence[float]) -> bool:
    """Whether leaving these values out could change a fit."""
    values, shares = column.atoms
    is_code = np.isin(values, codes)
    is_end = bool(is_code[values == np.nanmin(values)].any() or is_code[np.nanargmax(values)])
    return is_end or shares[is_code].sum() > 2 * shares[~is_code].max()


def _are_readings(column: NumberColumn, codes: Sequence[float], steps: Sequence[Any]) -> bool:
    """They are rare, and the steps explain them, as they do a few frosts in Celsius."""
    if any(is_spike(column.target, code) for code in codes):
        return False
    low, high = column.source.values[[0, -1]]
    images = reduce(lambda cells, step: step(cells), steps, np.array(codes))
    return bool((np.abs(images - (low + high) / 2) < 0.75 * (high - low)).all())


def _curves(column: NumberColumn, new: Floats, lost: Mapping[float, Any]) -> Iterator[Candidate]:
    for steps in ((), (Linear(column.name, -1.0),)):
        turned = np.sort(-new) if steps else new
        knots, first, counts = np.unique(turned, return_index=True, return_counts=True)
        curve: Any = partial(np.interp, xp=knots, fp=column.old[first + counts // 2])
        facts = {"reverses": bool(steps)}
        yield Candidate(column, "curve", facts, None, lost, steps, curve, None, 3, ESTIMATED)
