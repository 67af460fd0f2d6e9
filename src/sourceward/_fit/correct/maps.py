"""Undo a drift that passes through the model, which no table of one column can.

A transport is applied as a repair if the labels back it. Both sides are Platt-scaled first, or a
map would win just by moving the mean score, which the correction does anyway.
"""

import numpy as np

from sourceward._data.schema import Name
from sourceward._fit.correct.additive import platt_scaled
from sourceward._fit.correct.candidate import Loss
from sourceward._fit.describing import effects_of_maps
from sourceward._fit.evidence import Validation
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer, spread_places

TRIED_COLUMNS, TRIED_ROWS = 2, 500
# In standard errors of the loss that is saved.
BAR = 2.0


def try_maps(repairs: Repairs, scorer: Scorer, validation: Validation) -> None:
    """Of the shifted columns, those whose maps move the scores most are tried, and one may win."""
    problem, labelled, output = repairs.problem, validation.labelled, scorer.output
    shifted = [n for n in problem.most_shifted if problem.is_shifted(n) and n not in repairs.maps]
    some = labelled.take(spread_places(labelled.rows.n_rows, TRIED_ROWS))
    # A map that wins changes every labelled row, which must then be scored again.
    cost = TRIED_COLUMNS * some.rows.n_rows + labelled.rows.n_rows
    if not shifted or output.score_column or not scorer.affords(cost, "the trial of maps"):
        return
    effects = effects_of_maps(repairs, scorer)
    ranked = sorted((n for n in shifted if effects.get(n)), key=lambda name: -effects[name])
    loss, rows = Loss.of(some.outcomes, output), np.arange(some.rows.n_rows)

    def losses(*names: Name) -> np.ndarray | None:
        scores = scorer.scores_if_accepted(repairs.plan_trying(names).apply(some.rows))
        if scores is None:
            return None
        links = platt_scaled(output.links(scores), loss)
        return loss.each(links + loss.best_offset(links, rows), rows)

    if not (ranked and scorer.affords(cost, "the trial of maps")) or (before := losses()) is None:
        return
    tried = {name: losses(name) for name in ranked[:TRIED_COLUMNS]}
    savings = {
        n: loss.t_statistic(before - own, rows) for n, own in tried.items() if own is not None
    }
    best = max(savings, key=savings.__getitem__, default=None)
    if best is not None and savings[best] > BAR:
        reason = f"mapping it fits the labelled rows better, by {savings[best]:.1f} standard errors"
        repairs.transport([best], {best: reason})
