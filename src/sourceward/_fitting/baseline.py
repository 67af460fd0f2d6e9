"""What the adapted model is compared with."""

from sourceward._errors import SourcewardError
from sourceward._problem.scorer import Scorer
from sourceward._steps.plan import Plan
from sourceward._tables.table import Table
from sourceward._value import Floats

REPAIRED_BASELINE = (
    "The model cannot score the rows as they arrive, so the gain is counted from its score with "
    "the declared repairs, and leaves out what those are worth."
)


def frozen_scores(scorer: Scorer, early: Plan, arriving: Table) -> tuple[Floats, bool]:
    """The bare model's scores for rows as they arrive, only renamed; and whether it could."""
    if not (early.row_steps or early.absent or scorer.completion.adapted):
        return scorer.scores(arriving), True
    try:
        return scorer.model.scores(early.named(arriving)), True
    except SourcewardError:
        if not early.declared:
            raise
        return scorer.scores(early.prepare(arriving)), False
