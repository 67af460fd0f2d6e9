"""The paper's strategies: map every column, or add them one at a time while that helps.

References
----------
Zhang, Germain, Kessaci and Biernacki, "Target to Source Coordinate-wise Adaptation of Pre-trained
Models", ECML PKDD 2020, section 3.5.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sourceward._data.schema import Name
from sourceward._fit.evidence import Validation
from sourceward._fit.labelled import Index
from sourceward._fit.problem import MAX_TRIED_COLUMNS
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer
from sourceward._fit.trials import Subset, Trials
from sourceward._running import progress
from sourceward._runtime.fitted import Step

RESAMPLES = 200
# The paper keeps a column on an even chance. A default must be surer than that.
EVEN_WINS, SURE_WINS = 0.5, 0.9


def map_all(repairs: Repairs) -> None:
    problem, declared = repairs.problem, set(repairs.problem.plan.declared)
    names = [n for n in problem.transports if n in repairs.maps or n not in declared]
    repairs.maps, repairs.draws = {}, problem.settings.calls
    repairs.transport(
        names, dict.fromkeys(names, "mapped onto the source's distribution, as asked")
    )


def map_greedily(repairs: Repairs, scorer: Scorer | None, validation: Validation | None) -> None:
    problem = repairs.problem
    if scorer is None or validation is None:
        why = "there are no usable labels to choose by"
        repairs.transport((), dict.fromkeys(problem.transports, why))
        return
    reasons = dict.fromkeys(problem.transports, f"not among the {MAX_TRIED_COLUMNS} most shifted")
    reasons |= dict.fromkeys(problem.most_shifted, "mapping it did not help on the labelled rows")
    repairs.transport((), reasons)
    repairs.draws = problem.settings.calls
    _select(repairs, scorer, validation, problem.most_shifted, EVEN_WINS)


def map_surely(repairs: Repairs, scorer: Scorer, validation: Validation) -> None:
    """For `auto`, where the scores may not be corrected."""
    problem = repairs.problem
    shifted = [n for n in problem.most_shifted if n in repairs.maps or problem.is_shifted(n)]
    _select(repairs, scorer, validation, shifted, SURE_WINS)


def _select(
    repairs: Repairs,
    scorer: Scorer,
    validation: Validation,
    candidates: Sequence[Name],
    least_wins: float,
) -> None:
    plan, start = repairs.plan_trying(candidates), frozenset(repairs.maps)
    trials = Trials(scorer, plan, plan.prepare(validation.labelled.rows), repairs.draws)

    def path_of(rows: Index) -> tuple[Subset, list[Step]]:
        return _path(trials, validation, rows, start, candidates, least_wins)

    repairs.path = tuple(path_of(np.arange(len(validation.labelled.outcomes)))[1])
    picks, repairs.held_out = _path_reasons(repairs.path), trials.scores(start)
    if picks:
        chosen = (path_of(split.training)[0] for split in validation.splitter.splits)
        repairs.held_out = validation.pooled([trials.scores(subset) for subset in chosen])
    repairs.transport(picks, picks)


def _path(
    trials: Trials,
    validation: Validation,
    rows: Index,
    start: Subset,
    candidates: Sequence[Name],
    least_wins: float,
) -> tuple[Subset, list[Step]]:
    """Add the best column while it strictly wins `least_wins` of the same paired resamples."""
    outcomes, metric = validation.labelled.outcomes.take(rows), validation.metric
    weights = outcomes.resampled_weights(RESAMPLES, validation.seed)
    chosen, scores = start, trials.scores(start)[rows]
    resampled = metric.weighted(scores, outcomes.y, weights)
    path = [Step(None, float(np.nan_to_num(metric(scores, outcomes))), 1.0, True)]
    while remaining := [name for name in candidates if name not in chosen]:
        if not trials.affords(chosen, remaining, "greedy selection"):
            break
        progress(f"Trying {len(remaining):,} columns, with {len(chosen):,} chosen")
        tried = [scores[rows] for scores in trials.scores_with_each(chosen, remaining)]
        values = np.array([metric(scores, outcomes) for scores in tried])
        if not np.isfinite(values).any():
            break
        best = int(np.argmax(np.where(np.isfinite(values), values, -np.inf)))
        previous, resampled = resampled, metric.weighted(tried[best], outcomes.y, weights)
        wins = float(np.mean(resampled > previous + 1e-12))
        path.append(Step(remaining[best], float(values[best]), wins, wins >= least_wins))
        if wins < least_wins:
            break
        chosen |= {remaining[best]}
    return chosen, path


def _path_reasons(path: Sequence[Step]) -> dict[Name, str]:
    return {
        step.column: f"mapping it raised the score on the labelled rows by "
        f"{step.score - before.score:.2g}, and won {step.wins:.0%} of resamples"
        for before, step in pairwise(path)
        if step.kept and step.column is not None
    }
