"""Undo a drift that passes through the model, which no table of one column can.

A transport is applied as a repair if the labels back it. Both sides are Platt-scaled first, or a
map would win just by moving the mean score, which the correction does anyway.
"""

import numpy as np

from sourceward._fit.correct.additive import platt_scaled
from sourceward._fit.describing import effects_of_maps
from sourceward._fit.evidence import Validation
from sourceward._fit.loss import Loss
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer, spread_places
from sourceward._value import Floats

TRIED_COLUMNS, TRIED_ROWS = 2, 500
# In standard errors of the loss that is saved.
BAR = 2.0


def try_maps(repairs: Repairs, scorer: Scorer, validation: Validation) -> None:
    """Of the shifted columns, those whose maps move the scores most are tried, and one may win."""
    problem, labelled, output = repairs.problem, validation.labelled, scorer.output
    shifted = [n for n in problem.most_shifted if problem.is_shifted(n) and n not in repairs.maps]
    some = validation.take(spread_places(labelled.rows.n_rows, TRIED_ROWS))
    rows = some.labelled.rows
    # A map that wins changes every labelled row, which must then be scored again.
    cost = TRIED_COLUMNS * rows.n_rows + labelled.rows.n_rows
    if not shifted or output.score_column or not scorer.affords(cost, "the trial of maps"):
        return
    effects = effects_of_maps(repairs, scorer)
    ranked = sorted((n for n in shifted if effects.get(n)), key=lambda name: -effects[name])
    if not (ranked and scorer.affords(cost, "the trial of maps")):
        return
    before, savings = scorer.scores_if_accepted(repairs.plan.apply(rows)), {}
    for name in ranked[:TRIED_COLUMNS]:
        after = scorer.scores_if_accepted(repairs.plan_trying([name]).apply(rows))
        if before is not None and after is not None:
            savings[name] = _saving(before, after, some)
    best = max(savings, key=savings.__getitem__, default=None)
    if best is not None and savings[best] > BAR:
        reason = f"mapping it fits the labelled rows better, by {savings[best]:.1f} standard errors"
        repairs.transport([best], {best: reason})


def _saving(before: Floats, after: Floats, validation: Validation) -> float:
    """As a z-score. It is 0 if the map harms by itself, since no correction may follow it."""
    outcomes, metric = validation.labelled.outcomes, validation.metric
    loss, rows = Loss.of(outcomes, validation.output), np.arange(len(outcomes))
    links = np.array([validation.output.links(scores) for scores in (before, after)])
    unscaled = loss.each(links, rows).sum(axis=1)
    if unscaled[1] > unscaled[0] or metric(after, outcomes) < metric(before, outcomes):
        return 0.0
    scaled = (platt_scaled(own, loss) for own in links)
    old, new = (loss.each(own + loss.best_offset(own, rows), rows) for own in scaled)
    return loss.z_score(old - new, rows)
