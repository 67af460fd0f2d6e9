"""One class for each way in which a model's scores relate to an unbounded, additive scale.

Methods take the scores' `form`, since a classifier may give probabilities, margins or votes.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sourceward._value import Floats

Task = Literal["binary", "multiclass", "multilabel", "regression"]
Form = Literal["probability", "margin", "vote", "value"]


class Link:
    """The identity, for regression.

    Attributes
    ----------
    classifies : bool
    picks_one_class : bool
        Whether each row is of exactly one of the model's classes.
    has_threshold : bool
        Whether each score is turned into a decision on its own.
    has_positive : bool
        Whether there is one score, for a class of interest.
    """

    classifies = picks_one_class = has_threshold = has_positive = False

    def n_classes(self, width: int) -> int:
        return 0

    def default_metric(self, form: Form) -> str:
        return "r2"

    def from_answer(self, answer: Floats, form: Form) -> Floats:
        return answer

    def to_answer(self, scores: Floats, form: Form, own_width: int) -> Floats:
        return scores if own_width else scores[:, 0]

    def linked(self, scores: Floats, form: Form, least: float) -> Floats:
        """`least` keeps a probability's logit finite."""
        return scores

    def unlinked(self, links: Floats, form: Form) -> Floats:
        return links

    def probabilities(self, scores: Floats, form: Form) -> Floats:
        """One column for each score column."""
        return scores

    def class_probabilities(self, scores: Floats, form: Form) -> Floats:
        return self.probabilities(scores, form)

    def decisions(self, scores: Floats, cut: float) -> NDArray[Any]:
        """Values, indicator rows or class codes."""
        return scores if scores.shape[1] > 1 else scores[:, 0]

    def headline(self, scores: Floats) -> Floats:
        """One number a row, to chart and to watch."""
        return scores[:, 0]


class Logits(Link):
    """Several labels, each with a probability of its own."""

    classifies = has_threshold = True

    def default_metric(self, form: Form) -> str:
        return "accuracy" if form == "vote" else "average_precision"

    def linked(self, scores: Floats, form: Form, least: float) -> Floats:
        if form == "margin":
            return scores
        bounded = np.clip(scores, least, 1 - least)
        return np.log(bounded) - np.log1p(-bounded)

    def unlinked(self, links: Floats, form: Form) -> Floats:
        return links if form == "margin" else np.exp(-np.logaddexp(0, -links))

    def probabilities(self, scores: Floats, form: Form) -> Floats:
        return np.exp(-np.logaddexp(0, -scores)) if form == "margin" else scores

    def decisions(self, scores: Floats, cut: float) -> NDArray[Any]:
        return (scores > cut).astype(np.int64)

    def headline(self, scores: Floats) -> Floats:
        return scores.max(axis=1)


class Logit(Logits):
    """Two classes, and one score: that of the last."""

    picks_one_class = has_positive = True

    def n_classes(self, width: int) -> int:
        return 2

    def from_answer(self, answer: Floats, form: Form) -> Floats:
        has_both = answer.shape[1] == 2 and form == "margin"
        return answer[:, 1:] - answer[:, :1] if has_both else answer[:, -1:]

    def to_answer(self, scores: Floats, form: Form, own_width: int) -> Floats:
        if own_width < 2:
            return super().to_answer(scores, form, own_width)
        return np.hstack([-scores / 2, scores / 2] if form == "margin" else [1 - scores, scores])

    def class_probabilities(self, scores: Floats, form: Form) -> Floats:
        chances = self.probabilities(scores, form)
        return np.hstack([1 - chances, chances])

    def decisions(self, scores: Floats, cut: float) -> NDArray[Any]:
        return super().decisions(scores, cut)[:, 0]


class Softmax(Logits):
    """Several classes. Each is linked against the rest, and they are normalised again after."""

    picks_one_class, has_threshold = True, False

    def n_classes(self, width: int) -> int:
        return width

    def default_metric(self, form: Form) -> str:
        return "accuracy"

    def linked(self, scores: Floats, form: Form, least: float) -> Floats:
        return super().linked(self.probabilities(scores, form), "probability", least)

    def unlinked(self, links: Floats, form: Form) -> Floats:
        logs = _normalised(-np.logaddexp(0, -links))
        return logs if form == "margin" else np.exp(logs)

    def probabilities(self, scores: Floats, form: Form) -> Floats:
        return np.exp(_normalised(scores)) if form == "margin" else scores

    def decisions(self, scores: Floats, cut: float) -> NDArray[Any]:
        return scores.argmax(axis=1)


def _normalised(logs: Floats) -> Floats:
    return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)


LINKS: dict[Task, Link] = {
    "regression": Link(),
    "binary": Logit(),
    "multiclass": Softmax(),
    "multilabel": Logits(),
}
