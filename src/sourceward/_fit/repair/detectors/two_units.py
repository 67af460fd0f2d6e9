"""A column in which some cells are in the source's units and the rest in others."""

import math
from collections.abc import Iterator

import numpy as np

from sourceward._fit.repair.detectors.conversion import KNOWN, needs_proof, spares_zero
from sourceward._fit.repair.detectors.evidence import CLEAR, FEWEST_CELLS, HINT, NEAR, TRACE
from sourceward._fit.repair.detectors.explanations import Account, Explainer, Explanation, Suspect
from sourceward._fit.repair.detectors.number_pair import RANKS
from sourceward._fit.repair.detectors.units import Conversion
from sourceward._value import Floats

# The share of the right cells that the line between the two units may cut off and convert.
MOST_SPOILED = 0.005
# Hardly any cell within this factor of the line is a gap, which populations seldom leave.
VALLEY = math.sqrt(2)


class TwoUnits(Explainer):
    def explain(self, suspect: Suspect) -> Iterator[Explanation]:
        pair = suspect.pair
        sizes = np.abs(pair.new)
        source = (
            pair.source.without(pair.source.values == 0)
            if pair.source.n_distinct > 1
            else pair.source
        )
        old = source.quantiles(RANKS)
        edges = np.quantile(np.abs(old), [MOST_SPOILED, 1 - MOST_SPOILED])
        ends = np.abs(source.values).min(), np.abs(source.values).max()
        fewest = max(FEWEST_CELLS / pair.rows, 2 * MOST_SPOILED)
        strays = {False: np.mean((sizes < edges[0]) & (sizes > 0)), True: np.mean(sizes > edges[1])}
        if max(strays.values()) < fewest or pair.source.n_distinct < FEWEST_CELLS:
            return
        for conversion, price in KNOWN.items():
            is_larger = bool(
                np.median(np.abs(conversion.scale * old + conversion.offset))
                > np.median(np.abs(old))
            )
            if strays[is_larger] < fewest or not spares_zero(conversion, pair):
                continue
            line = _line(old, conversion, is_larger, edges[int(is_larger)], ends[is_larger])
            if line is None:
                continue
            step = suspect.linear(
                conversion.scale, conversion.offset, **{"above" if is_larger else "below": line}
            )
            share = float((step.reaches(pair.new) & (sizes > 0)).mean())
            if fewest <= share <= 1 - fewest and not step.reaches(pair.new).all():
                facts = {
                    "conversion": conversion,
                    "share": share,
                    "side": "over" if is_larger else "under",
                    "line": line,
                }
                is_parted = np.mean(
                    (line / VALLEY < sizes) & (sizes < line * VALLEY)
                ) < TRACE * min(share, 1 - share)
                # A second hump can be another population, so without a gap it must fit closely.
                humps = Account(suspect, Explanation("two_units", 0.0, step))
                is_doubtful = needs_proof(conversion, suspect.name) or not (
                    is_parted or humps.alone < NEAR
                )
                yield Explanation(
                    "two_units",
                    price + HINT - CLEAR * is_parted,  # The share in each unit is free.
                    step,
                    facts,
                    needs_proof=is_doubtful,
                )


def _line(
    old: Floats, conversion: Conversion, is_larger: bool, edge: float, end: float
) -> float | None:
    """The size that parts the two units: midway if there is room, or else the source's `edge`."""
    others = np.abs(conversion.scale * old + conversion.offset)
    reached = others > edge if is_larger else others < edge
    if reached.mean() < 0.5:
        return None
    nearest = others.min() if is_larger else others.max()
    if (nearest > end) == is_larger and min(nearest, end) > 0:
        middle = math.sqrt(nearest * end)
        short = float(f"{middle:.2g}")
        return short if min(nearest, end) < short < max(nearest, end) else middle
    return float(edge)
