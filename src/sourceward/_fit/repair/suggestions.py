"""With labels, a repair that was only suggested is tested, and applied if it wins."""

import dataclasses

import numpy as np

from sourceward._data.schema import Name
from sourceward._fit.evidence import Validation
from sourceward._fit.repair.detectors.detector import Finding
from sourceward._fit.repair.greedy import RESAMPLES, SURE_WINS
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer
from sourceward._fit.splitters import RandomFolds
from sourceward._running import progress
from sourceward._runtime.steps import RowStep
from sourceward._runtime.steps.rename import From
from sourceward._value import Floats

# Each costs a model call on the labelled rows, and a fill costs a fit of trees too.
MOST_TESTED = 30


def try_suggestions(repairs: Repairs, scorer: Scorer, validation: Validation) -> None:
    """A repair must also win without each fold of the labels. The rows that the gain is later
    measured on then made no difference to its choice."""
    if not repairs.suggested or scorer.output.score_column is not None:
        return
    progress("Testing the suggested repairs")
    labelled, metric, seed = validation.labelled, validation.metric, validation.seed
    folds = RandomFolds(labelled.outcomes, seed)

    def scores(more: list[RowStep]) -> Floats | None:
        return scorer.scores_if_accepted(repairs.plan_with(more).apply(labelled.rows))

    def wins(new: Floats, old: Floats, rows: np.ndarray) -> float:
        some = labelled.outcomes.take(rows)
        weights = some.resampled_weights(RESAMPLES, seed)
        after, before = (metric.weighted(scores[rows], some.y, weights) for scores in (new, old))
        return float(np.mean(after > before + 1e-12))

    for group in _groups(repairs.suggested)[:MOST_TESTED]:
        if not scorer.affords(2 * labelled.rows.n_rows, "the tests of suggested repairs"):
            break
        findings = [repairs.suggested[name] for name in group]
        steps = {
            n: [r._step(n, repairs.problem) for r in repairs.suggested[n].suggested] for n in group
        }
        current, tried = scores([]), scores([step for chain in steps.values() for step in chain])
        if tried is None:
            continue
        share = 1.0 if current is None else wins(tried, current, folds.blocks[0])
        has_won = current is None or (
            share >= SURE_WINS
            and all(wins(tried, current, rows) >= SURE_WINS for rows, _ in folds.splits)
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
