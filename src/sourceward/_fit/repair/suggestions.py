"""With labels, a suggested repair is tested, and applied if it wins."""

import dataclasses

import numpy as np

from sourceward._data.schema import Name
from sourceward._fit.auto import SURE_WINS
from sourceward._fit.correct.blending import EVIDENCE_FOLDS
from sourceward._fit.labelled import Labelled
from sourceward._fit.metrics import Metric
from sourceward._fit.repair.detectors.detector import Finding
from sourceward._fit.repair.greedy import RESAMPLES
from sourceward._fit.repair.search import Repairs
from sourceward._models.black_box import BlackBox
from sourceward._running import progress
from sourceward._runtime.steps import RowStep
from sourceward._runtime.steps.rename import From
from sourceward._value import Floats

# Each costs a model call on the labelled rows, and a fill costs a fit of trees too.
MOST_TESTED = 30


def try_suggestions(repairs: Repairs, model: BlackBox, labelled: Labelled, metric: Metric) -> None:
    """A repair must also win without each fold of the labels. The rows that the gain is later
    measured on then made no difference to its choice."""
    if not repairs.suggested or model.caller.score_column is not None:
        return
    progress("Testing the suggested repairs")
    outcomes, seed = labelled.outcomes, repairs.problem.seed
    parts = [np.arange(len(outcomes)), *(rows for rows, _ in outcomes.folds(EVIDENCE_FOLDS, seed))]

    def wins(new: Floats, old: Floats, rows: np.ndarray) -> float:
        some = outcomes.take(rows)
        weights = some.resampled_weights(RESAMPLES, seed)
        after, before = (metric.weighted(scores[rows], some.y, weights) for scores in (new, old))
        return float(np.mean(after > before + 1e-12))

    current = _scores(repairs, model, labelled, [])
    for group in _groups(repairs.suggested)[:MOST_TESTED]:
        findings = [repairs.suggested[name] for name in group]
        steps = {
            n: [r._step(n, repairs.problem) for r in repairs.suggested[n].suggested] for n in group
        }
        tried = _scores(
            repairs, model, labelled, [step for chain in steps.values() for step in chain]
        )
        if tried is None:
            continue
        share = 1.0 if current is None else wins(tried, current, parts[0])
        has_won = current is None or (
            share >= SURE_WINS
            and all(wins(tried, current, rows) >= SURE_WINS for rows in parts[1:])
        )
        verdicts = []
        for name, finding in zip(group, findings, strict=True):
            facts = {**finding.facts, "wins": share, "has_won": has_won}
            if has_won:
                first, *later = steps[name]
                verdicts += [
                    Finding(name, finding.code, facts, first),
                    *(Finding(name, None, step=s) for s in later),
                ]
            else:
                verdicts.append(dataclasses.replace(finding, facts=facts))
        repairs.record(verdicts)
        current = tried if has_won else current


def _groups(suggested: dict[Name, Finding]) -> list[list[Name]]:
    """Columns that swap, or change by one factor, stand or fall together."""
    groups: list[list[Name]] = []
    for name, finding in suggested.items():
        partners = {
            *finding.facts.get("others", ()),
            *(r.column for r in finding.suggested if isinstance(r, From)),
        }
        joined = [
            group
            for group in groups
            if partners.intersection(group)
            or any(name == suggested[n].facts.get("origin") for n in group)
        ]
        groups = [group for group in groups if group not in joined]
        groups.append([*(member for group in joined for member in group), name])
    return groups


def _scores(
    repairs: Repairs, model: BlackBox, labelled: Labelled, more: list[RowStep]
) -> Floats | None:
    """None if the model cannot take the rows."""
    return model.scores_if_accepted(repairs.plan_with(more).apply(labelled.rows))
