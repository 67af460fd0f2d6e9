"""Settle a correction, and score each labelled row by one that was learned without it."""

from dataclasses import dataclass

import numpy as np

from sourceward._corrections.design import Learned
from sourceward._corrections.guard import Form
from sourceward._corrections.learning import Extent
from sourceward._evaluation.evidence import cross_fitted
from sourceward._evaluation.labelled import Index
from sourceward._evaluation.supervision import Supervision
from sourceward._value import Floats

EVIDENCE_FOLDS, EVIDENCE_FOLDS_FOR_MANY, MANY_LABELS = 5, 2, 4_000


@dataclass(frozen=True)
class Blend:
    """`held_out` holds the labelled rows' scores."""

    learned: Learned
    held_out: Floats
    note: str | None = None


@dataclass(frozen=True)
class Blending:
    """`floor` is the least that a corrected value may be."""

    supervision: Supervision
    floor: float | None
    seed: int

    def scores(self, links: Floats) -> Floats:
        bounded = links if self.floor is None else np.maximum(links, self.floor)
        return self.supervision.scorer.output.from_links(bounded)

    def across_folds(self, form: Form, extent: Extent) -> Blend | None:
        """None if it would change nothing."""
        if extent == "none":
            return None
        learner = form.learner

        def learned_from(rows: Index) -> Floats:
            return self.scores(learner.learn(rows).learned[extent].links(learner.features))

        folds = EVIDENCE_FOLDS if len(learner.loss.y) < MANY_LABELS else EVIDENCE_FOLDS_FOR_MANY
        held_out = cross_fitted(self.supervision, learned_from, folds, self.seed)
        return Blend(form.lesson.learned[extent], held_out)
