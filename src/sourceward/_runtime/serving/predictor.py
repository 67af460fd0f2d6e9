"""A plan and a model together: from arriving rows to scores and classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.table import Table
from sourceward._errors import InputError, ModelError
from sourceward._models.black_box import BlackBox
from sourceward._models.inference import follows_scores
from sourceward._models.outputs import HIDDEN_THRESHOLD
from sourceward._runtime.serving.mended import Watch
from sourceward._runtime.steps.plan import Plan
from sourceward._value import Floats


@dataclass(frozen=True)
class Predictor:
    """Its tables are matched to the plan's arriving schema, and have passed any `watch`."""

    plan: Plan
    model: BlackBox
    watch: Watch | None = None

    def scores(self, table: Table) -> Floats:
        model = self.model
        parts = [
            self.plan.scores(model.scores, model.output, chunk) for chunk in model.chunks(table)
        ]
        return np.vstack(parts) if parts else np.zeros((0, model.output.width))

    def predictions(self, table: Table) -> Any:
        """What the model's own `predict` would give."""
        if self.model.output.predicts_labels:
            return self.labels(table)
        if self.plan.is_one_call and table.n_rows:
            return self.model.own_predictions(self.plan.apply(table))
        return self.model.as_own_predictions(self.scores(table))

    def shaped_scores(self, table: Table) -> Floats:
        """The probability of each class, or margins in the model's own shape."""
        output = self.model.output
        if self.plan.is_one_call and output.own_width > 1 and table.n_rows:
            return self.model.own_scores(self.plan.apply(table))
        shape = output.own_form if output.form == "margin" else output.class_probabilities
        return shape(self.scores(table))

    def labels(self, table: Table, scores: Floats | None = None) -> Any:
        """Classes, indicators or values. Given the rows' `scores`, it may spare a model call."""
        plan, output, rule = self.plan, self.model.output, self.model.caller.rule
        if output.predicts_labels and table.n_rows and not output.threshold_is_given:
            if plan.is_one_call and (scores is None or rule != "exact" or not output.scores_decide):
                return self.model.own_labels(plan.apply(table))
            if output.classes and not (output.scores_decide or plan.score_steps):
                return self._commonest_labels(table)
            if output.link.has_threshold and rule == "unknown" and output.threshold is None:
                self._refuse_hidden_threshold(table)
        if not table.n_rows:
            output = replace(output, scores_decide=True)
        return output.labels(self.scores(table) if scores is None else scores)

    def _commonest_labels(self, table: Table) -> Any:
        """The model's own choice in most draws, which needs no knowledge of its rule."""
        output, draws = self.model.output, self.plan.draws
        votes = np.zeros((table.n_rows, len(output.classes)))
        for draw in range(draws):
            chosen = self.model.own_labels(self.plan.apply(table, draw, draws)).ravel()
            codes = output.class_codes(chosen, "The model predicted", ModelError)
            votes[np.arange(table.n_rows), codes] += 1.0 if draw else 1.5  # The first breaks ties.
        return np.asarray(output.classes)[votes.argmax(axis=1)]

    def _refuse_hidden_threshold(self, table: Table) -> None:
        """Rows can show a threshold that none did in fitting, as when positives are rare."""
        model = self.model
        if model.output.form != "vote":
            mapped = self.plan.apply(table)
            if not follows_scores(model.output, model.scores(mapped), model.own_labels(mapped)):
                raise InputError(HIDDEN_THRESHOLD)
