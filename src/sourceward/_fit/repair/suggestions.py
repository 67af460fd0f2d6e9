"""Labels settle the doubtful repairs: each is tested, and applied if it wins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sourceward._fit.evidence import Validation
from sourceward._fit.repair.findings import Finding
from sourceward._fit.repair.greedy import RESAMPLES, SURE_WINS
from sourceward._fit.repair.relabelling import relabellings
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer
from sourceward._fit.splitters import RandomFolds
from sourceward._running import progress
from sourceward._runtime.steps import RowStep
from sourceward._value import Floats

# Each costs a model call on the labelled rows, and a fill costs a fit of trees too.
MOST_TESTED = 30


def try_suggestions(repairs: Repairs, scorer: Scorer, validation: Validation) -> None:
    """A repair must also win without each fold of the labels. The rows that the gain is later
    measured on then made no difference to its choice."""
    if scorer.output.score_column is not None:
        return
    findings = [
        *relabellings(repairs, scorer, validation),
        *repairs.suggested.values(),
        *repairs.doubtful,
    ]
    if not findings:
        return
    progress("Testing the suggested repairs")
    labelled, metric, seed = validation.labelled, validation.metric, validation.seed
    folds, won = RandomFolds(labelled.outcomes, seed), set[object]()

    def scores(more: list[RowStep]) -> Floats | None:
        return scorer.scores_if_accepted(repairs.plan_with(more).apply(labelled.rows))

    def wins(new: Floats, old: Floats, rows: np.ndarray) -> float:
        some = labelled.outcomes.take(rows)
        weights = some.resampled_weights(RESAMPLES, seed)
        after, before = (metric.weighted(scores[rows], some.y, weights) for scores in (new, old))
        return float(np.mean(after > before + 1e-12))

    for group in _groups(findings)[:MOST_TESTED]:
        if won.intersection(finding.column for finding in group):
            continue
        if not scorer.affords(2 * labelled.rows.n_rows, "the tests of suggested repairs"):
            break
        group = [repairs.fitted(finding) for finding in group]
        current, tried = scores([]), scores([step for own in group for step in own.chain])  # type: ignore[misc]
        if tried is None:
            continue
        share = 1.0 if current is None else wins(tried, current, folds.blocks[0])
        has_won = current is None or (
            share >= SURE_WINS
            and all(wins(tried, current, rows) >= SURE_WINS for rows, _ in folds.splits)
        )
        won.update(finding.column for finding in group if has_won)
        shown = (own for own in group if has_won or own.state == "suggested")
        repairs.record(_tested(finding, share, has_won) for finding in shown)


def _tested(finding: Finding, share: float, has_won: bool) -> Finding:
    won = f"the repair won {share:.0%} of resamples of the labelled rows"
    if has_won:
        return replace(
            finding, state="applied", text=f"{finding.text}; {won}", doubt=None, is_troubled=False
        )
    said = "speak against it" if share < 1 - SURE_WINS else "did not settle it"
    doubts = filter(None, [finding.doubt, f"the labels {said} ({won})"])
    finding = replace(finding, doubt=", and ".join(doubts))
    # The column still looks broken, but what would make the model worse is not suggested.
    return replace(finding, state="refuted", is_troubled=True) if share < 1 - SURE_WINS else finding


def _groups(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Columns that swap, or change by one factor, stand or fall together."""
    groups: dict[object, list[Finding]] = {}
    for at, finding in enumerate(findings):
        groups.setdefault(finding.partners or at, []).append(finding)
    return list(groups.values())
