"""The paper's strategies: adapt every column, or add them one at a time while that helps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sourceward._data.schema import Name
from sourceward._fit.choice import Choice
from sourceward._fit.evidence import NO_LABELS, Supervision, cross_fitted, estimate_gain
from sourceward._fit.labelled import Index
from sourceward._fit.problem import MAX_TRIED_COLUMNS, Problem
from sourceward._fit.trials import Subset, Trials
from sourceward._running import progress
from sourceward._runtime.fitted import Step
from sourceward._runtime.steps import RowStep

RESAMPLES = 200
EVIDENCE_FOLDS = 3


def choose_all(
    problem: Problem, settled: Mapping[Name, RowStep], supervision: Supervision | None
) -> Choice:
    draws, names = problem.settings.calls, {*problem.undeclared, *settled}
    maps = problem.transports.only(name for name in problem.transports if name in names)
    reasons = dict.fromkeys(maps.maps, "mapped onto the source's distribution, as asked")
    if supervision is None:
        return Choice(maps, draws, reasons, NO_LABELS)
    trials = Trials(supervision.scorer, maps, supervision.labelled.rows, draws)
    scores = trials.scores(frozenset(maps.maps))
    return Choice(
        maps, draws, reasons, estimate_gain(supervision, scores, problem.seed), held_out=scores
    )


def choose_greedily(
    problem: Problem, settled: Mapping[Name, RowStep], supervision: Supervision | None
) -> Choice:
    if supervision is None:
        reasons = dict.fromkeys(problem.transports, "there are no usable labels to choose by")
        return Choice(problem.transports.with_maps(settled), 1, reasons, NO_LABELS)
    choice = greedy_selection(
        problem, supervision, settled, problem.most_shifted, problem.settings.calls, 0.5
    )
    reasons = dict.fromkeys(problem.transports, f"not among the {MAX_TRIED_COLUMNS} most shifted")
    reasons |= dict.fromkeys(problem.most_shifted, "mapping it did not help on the labelled rows")
    return replace(choice, reasons=reasons | choice.reasons)


def greedy_selection(
    problem: Problem,
    supervision: Supervision,
    settled: Mapping[Name, RowStep],
    candidates: Sequence[Name],
    draws: int,
    least_wins: float,
) -> Choice:
    """Select from `candidates`, on top of the `settled` maps."""
    outcomes, seed = supervision.labelled.outcomes, problem.seed
    maps = problem.transports.with_maps({**problem.transports.only(candidates).maps, **settled})
    trials = Trials(supervision.scorer, maps, supervision.labelled.rows, draws)
    start = frozenset(settled)

    def select(rows: Index) -> tuple[Subset, list[Step]]:
        return _path(trials, supervision, rows, start, candidates, seed, least_wins)

    _, path = select(np.arange(len(outcomes)))
    picks, held_out = _path_reasons(path), trials.scores(start)
    if picks:
        held_out = cross_fitted(
            supervision, lambda rows: trials.scores(select(rows)[0]), EVIDENCE_FOLDS, seed
        )
    evidence = estimate_gain(supervision, held_out, seed)
    return Choice(
        maps.only([*settled, *picks]), draws, picks, evidence, tuple(path), held_out=held_out
    )


def _path(
    trials: Trials,
    supervision: Supervision,
    rows: Index,
    start: Subset,
    candidates: Sequence[Name],
    seed: int,
    least_wins: float,
) -> tuple[Subset, list[Step]]:
    """Add the best column while it strictly wins `least_wins` of the same paired resamples."""
    outcomes, metric = supervision.labelled.outcomes.take(rows), supervision.metric
    weights = outcomes.resampled_weights(RESAMPLES, seed)
    chosen, scores = start, trials.scores(start)[rows]
    resampled = metric.weighted(scores, outcomes.y, weights)
    path = [Step(None, float(np.nan_to_num(metric(scores, outcomes))), 1.0, True)]
    while remaining := [name for name in candidates if name not in chosen]:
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
