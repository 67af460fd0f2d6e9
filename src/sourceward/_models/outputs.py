"""What a model's answers mean.

Inside sourceward, scores are a float matrix with a row for each row. A binary model has one
column, for its last class. Hard labels become votes, so that draws can be averaged.
"""

from numbers import Real
from typing import Annotated, Any, Literal

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from sourceward._errors import InputError, ModelError, listed, warn
from sourceward._saved import Floats, Since, Value, require
from sourceward._tables.levels import factorize, level_name

Task = Literal["binary", "multiclass", "multilabel", "regression"]
Form = Literal["probability", "margin", "vote", "value"]

# Keeps logits finite. Votes get a softer one: a hard label is no proof.
SMALLEST_PROBABILITY = 1e-7
SMALLEST_VOTE = 0.1
HIDDEN_THRESHOLD = (
    "The model chooses its classes by a rule that it does not state, so classes cannot be told "
    "from adapted scores. Use the scores, or fit again with the model's `threshold=`."
)


class Output(Value, frozen=True):
    """`width` counts score columns; `own_width` those of the model's own answer, 0 if it is flat.

    `predict` gives classes if `predicts_labels`, and otherwise the model's own kind of scores.
    Unless `scores_decide`, the model chooses its classes by a rule that its scores do not show.
    A binary model's last class is chosen above `threshold`, which overrules the model's own choice
    if `threshold_is_given`. `positive` is the code of its class of interest. `name` is the ONNX
    output that the user named.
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
    threshold_is_given: Annotated[bool, Since(2)] = False
    name: Annotated[str | None, Since(2)] = None

    def __post_init__(self) -> None:
        expected = {"binary": 2, "multiclass": self.width}.get(self.task, 0)
        require(len(self.classes) == expected and 0 < self.width <= 100_000, "classes do not match")

    def scores(self, answer: Any, n_rows: int) -> Floats:
        raw = as_array(answer, n_rows)
        if self.form == "vote" and self.task != "multilabel":
            votes = self.class_codes(raw.ravel(), "The model predicted", ModelError)
            return np.asarray(np.eye(len(self.classes))[votes][:, -self.width :])
        if raw.dtype.kind not in "fiub" or raw.shape[1:] != (self.own_width,)[: self.own_width]:
            raise ModelError(
                f"The model returned {raw.dtype} of shape {raw.shape}; expected numbers in "
                f"{self.own_width or 1} columns, as when it was adapted."
            )
        scores = raw.reshape(n_rows, -1).astype(np.float64)
        if bad := int((~np.isfinite(scores)).any(axis=1).sum()):
            raise ModelError(
                f"The model returned NaN or infinity for {bad:,} of {n_rows:,} rows. "
                "Check that it accepts missing values and the levels that these rows hold."
            )
        if self.form == "probability" and not are_probabilities(scores):
            warn(
                "The model's answers were taken for probabilities, but some are outside 0 to 1. "
                "If they are not probabilities, fit again with `task='regression'`."
            )
        if self.task == "binary" and self.own_width == 2:
            return scores[:, 1:] - scores[:, :1] if self.form == "margin" else scores[:, 1:]
        return scores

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
        if self.task != "binary":
            raise InputError(f"`pos_label=` needs a binary model, but the task is {self.task}.")
        return replace(self, positive=int(self.class_codes([label], "`pos_label=` is")[0]))

    def with_threshold(self, cut: Any) -> "Output":
        """The class of interest is chosen where its score is at least `cut`."""
        if cut is None:
            return self
        if self.task not in ("binary", "multilabel") or self.form == "vote":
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

    def links(self, scores: Floats, least: float = SMALLEST_PROBABILITY) -> Floats:
        """Scores on an unbounded scale: a logit for each class, or the value itself."""
        if self.form == "margin" and self.task == "multiclass":
            scores = self.probabilities(scores)
        elif self.form in ("margin", "value"):
            return scores
        least = SMALLEST_VOTE if self.form == "vote" else least
        bounded = np.clip(scores, least, 1 - least)
        return np.log(bounded) - np.log1p(-bounded)

    def from_links(self, links: Floats) -> Floats:
        if self.form == "value" or (self.form == "margin" and self.task != "multiclass"):
            return links
        logs = -np.logaddexp(0, -links)
        if self.task == "multiclass":
            logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
        return logs if self.form == "margin" else np.exp(logs)

    def probabilities(self, scores: Floats) -> Floats:
        """One column for each score column. Margins are read as logits."""
        if self.form != "margin":
            return scores
        if self.task == "multiclass":
            return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)))
        return np.exp(-np.logaddexp(0, -scores))

    def class_probabilities(self, scores: Floats) -> Floats:
        chances = self.probabilities(scores)
        return np.hstack([1 - chances, chances]) if self.task == "binary" else chances

    def decisions(self, scores: Floats) -> NDArray[Any]:
        """Class codes, indicator rows or values."""
        if self.task == "regression":
            return scores if self.width > 1 else scores[:, 0]
        if self.task == "multiclass":
            return np.asarray(scores.argmax(axis=1))
        if not self.scores_decide:
            raise InputError(HIDDEN_THRESHOLD)
        above = (scores > self.cut).astype(np.int64)
        return above if self.task == "multilabel" else above[:, 0]

    def labels(self, scores: Floats) -> NDArray[Any]:
        decisions = self.decisions(scores)
        return np.asarray(self.classes)[decisions] if self.classes else decisions

    def own_form(self, scores: Floats) -> Floats:
        """Scores in the shape that the model gives them."""
        if self.task == "binary" and self.own_width == 2:
            both = self.form != "margin"
            return np.hstack([1 - scores, scores] if both else [-scores / 2, scores / 2])
        return scores if self.own_width else scores[:, 0]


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
