"""What a model's answers mean.

Inside sourceward, scores are a float matrix with a row for each row. A binary model has one
column, for its last class. Hard labels become votes, so that draws can be averaged.

A `Link` relates the scores to an unbounded, additive scale. Its methods take the scores' `form`,
since a classifier may give probabilities, margins or votes.
"""

from numbers import Real
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._data.levels import factorize, level_name
from sourceward._errors import InputError, ModelError, listed
from sourceward._value import Floats, Value, require

Task = Literal["binary", "multiclass", "multilabel", "regression"]
Form = Literal["probability", "margin", "vote", "value"]

# Keeps logits finite. Votes get a softer one: a hard label is no proof.
SMALLEST_PROBABILITY = 1e-7
SMALLEST_VOTE = 0.1
HIDDEN_THRESHOLD = (
    "The model chooses its classes by a rule that it does not state, so classes cannot be told "
    "from adapted scores. Use the scores, or fit again with the model's `threshold=`."
)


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


class Output(Value, frozen=True):
    """`width` counts score columns; `own_width` those of the model's own answer, 0 if it is flat.

    `predict` gives classes if `predicts_labels`, and otherwise the model's own kind of scores.
    Unless `scores_decide`, the model chooses its classes by a rule that its scores do not show.
    A binary model's last class is chosen above `threshold`, which overrules the model's own choice
    if `threshold_is_given`. `positive` is the code of its class of interest. `name` is the ONNX
    output that the user named. A model that cannot be called has a `score_column`, whose points
    `to_logit` may turn into log odds by an intercept and a slope. A regression may estimate
    `quantiles`: the same one of each outcome, or several of one outcome.
    """

    task: Task
    form: Form
    width: int
    own_width: int
    predicts_labels: bool
    classes: tuple[str | int | float | bool, ...] = ()
    threshold: float | None = None
    scores_decide: bool = True
    positive: Literal[0, 1] = 1
    threshold_is_given: bool = False
    name: str | None = None
    score_column: str | None = None
    to_logit: tuple[float, float] | None = None
    quantiles: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        expected = self.link.n_classes(self.width)
        require(all(0 < q < 1 for q in self.quantiles), "a quantile is out of range")
        require(len(self.classes) == expected and 0 < self.width <= 100_000, "classes do not match")

    @property
    def link(self) -> Link:
        return LINKS[self.task]

    @property
    def quantile(self) -> float | None:
        return self.quantiles[0] if len(set(self.quantiles)) == 1 else None

    def scores(self, answer: Any, n_rows: int) -> Floats:
        raw = as_array(answer, n_rows)
        if self.form == "vote" and self.link.picks_one_class:
            votes = self.class_codes(raw.ravel(), "The model predicted", ModelError)
            return np.asarray(np.eye(len(self.classes))[votes][:, -self.width :])
        if raw.dtype.kind not in "fiub" or raw.shape[1:] != (self.own_width,)[: self.own_width]:
            raise ModelError(
                f"The model returned {raw.dtype} of shape {raw.shape}; expected numbers in "
                f"{self.own_width or 1} columns, as when it was adapted."
            )
        scores = raw.reshape(n_rows, -1).astype(np.float64)
        if not (is_finite := np.isfinite(scores)).all():
            bad = np.count_nonzero(~is_finite.all(axis=1))
            raise ModelError(
                f"The model returned NaN or infinity for {bad:,} of {n_rows:,} rows. "
                "Check that it accepts missing values and the levels that these rows hold."
            )
        if self.score_column is not None:
            self._refuse_other_than_probabilities(scores)
        return self.link.from_answer(scores, self.form)

    def _refuse_other_than_probabilities(self, scores: Floats) -> None:
        """A model's own answers may be passed on whatever they are, but not be built upon."""
        if self.form != "probability" or not scores.size or are_probabilities(scores):
            return
        if self.score_column is not None:
            raise InputError(
                f"Column {self.score_column!r} held probabilities when the adapter was fitted, "
                "and now has values outside 0 to 1. Check its units and its missing codes."
            )
        raise ModelError(
            "The model's answers were taken for probabilities, but some are outside 0 to 1. "
            "If they are not probabilities, fit again with `task='regression'`."
        )

    def class_codes(self, labels: Any, subject: str, error: type[Exception] = InputError) -> Any:
        position = {level_name(label): at for at, label in enumerate(self.classes)}
        levels = factorize(np.asarray(labels))
        for names in (("0", "1"), ("False", "True")):
            if set(position) in ({"0", "1"}, {"False", "True"}) and set(levels.names) <= set(names):
                truths = [level_name(label) in ("1", "True") for label in self.classes]
                position = {name: truths.index(name == names[1]) for name in names}
        codes = levels.places(position, -1, -1)  # type: ignore[arg-type]
        if (codes < 0).any():
            strange = [name for name in levels.names if name not in position] or ["a missing value"]
            is_models = error is ModelError
            fix = (
                "If it gives amounts, pass `task='regression'`."
                if is_models
                else "Use those classes, with none missing."
            )
            raise error(
                f"{subject} {listed(strange)}, but the model's classes are "
                f"{listed(self.classes, 10)}. {fix}"
            )
        return codes

    def with_positive(self, label: Any) -> "Output":
        if label is None:
            return self
        if not self.link.has_positive:
            raise InputError(f"`pos_label=` needs a binary model, but the task is {self.task}.")
        return replace(self, positive=int(self.class_codes([label], "`pos_label=` is")[0]))

    def with_threshold(self, cut: Any) -> "Output":
        """The class of interest is chosen where its score is at least `cut`."""
        if cut is None:
            return self
        if not self.link.has_threshold or self.form == "vote":
            raise InputError("`threshold=` needs a binary or multilabel model that gives scores.")
        low, high = (0, 1) if self.form == "probability" else (-np.inf, np.inf)
        if not (isinstance(cut, Real) and low < float(cut) < high):
            raise InputError(
                f"`threshold=` must be a number between {low} and {high}; got {cut!r}."
            )
        last = (
            np.nextafter(float(cut), -np.inf) if self.positive else self.of_positive(np.array(cut))
        )
        return replace(self, threshold=float(last), threshold_is_given=True, scores_decide=True)

    @property
    def cut(self) -> float:
        """The score above which a binary model's last class, or a label, is chosen."""
        default = 0.0 if self.form == "margin" else 0.5
        return default if self.threshold is None else self.threshold

    def of_positive(self, scores: Floats) -> Floats:
        """A binary model's scores, turned to be those of the class of interest."""
        if self.positive:
            return scores
        return -scores if self.form == "margin" else 1 - scores

    @property
    def gives_one_chance(self) -> bool:
        """Whether the score is the probability of one of two classes."""
        return self.link.has_positive and self.form == "probability"

    def links(self, scores: Floats, least: float = SMALLEST_PROBABILITY) -> Floats:
        """Scores on an unbounded scale: a logit for each class, or the value itself."""
        self._refuse_other_than_probabilities(scores)
        return self.link.linked(scores, self.form, SMALLEST_VOTE if self.form == "vote" else least)

    def from_links(self, links: Floats) -> Floats:
        return self.link.unlinked(links, self.form)

    def class_probabilities(self, scores: Floats) -> Floats:
        self._refuse_other_than_probabilities(scores)
        return self.link.class_probabilities(scores, self.form)

    def headline(self, scores: Floats) -> Floats:
        """The positive's score, the first value, or the highest of the classes' scores."""
        return self.link.headline(self.of_positive(scores))

    def decisions(self, scores: Floats) -> NDArray[Any]:
        """Class codes, indicator rows or values."""
        if self.link.has_threshold and not self.scores_decide:
            raise InputError(HIDDEN_THRESHOLD)
        return self.link.decisions(scores, self.cut)

    def labels(self, scores: Floats) -> NDArray[Any]:
        decisions = self.decisions(scores)
        return np.asarray(self.classes)[decisions] if self.classes else decisions

    def own_form(self, scores: Floats) -> Floats:
        """Scores in the shape that the model gives them."""
        return self.link.to_answer(scores, self.form, self.own_width)


def are_probabilities(raw: NDArray[Any]) -> bool:
    return bool(raw.min() >= -1e-6 and raw.max() <= 1 + 1e-6)


def as_array(answer: Any, n_rows: int) -> NDArray[Any]:
    try:
        raw = np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"The model's answer is not an array: {error}") from error
    if n_rows == 1 and raw.ndim < 2 and raw.dtype.kind in "fiubU":  # It may be squeezed.
        raw = raw.reshape(1, -1) if raw.size > 1 else raw.reshape(raw.size)
    if raw.ndim not in (1, 2) or len(raw) != n_rows:
        raise ModelError(
            f"The model returned shape {raw.shape} for {n_rows:,} rows; "
            "expected one prediction, or one row of scores, for each."
        )
    return raw
