"""A model that cannot be called, and is known only by its scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sourceward._data import as_table
from sourceward._errors import InputError, InputTypeError
from sourceward._models.callers.caller import Caller
from sourceward._value import Floats


@dataclass(frozen=True)
class ScoreColumn:
    """Stands for a model that you cannot call, such as a vendor's, whose score comes with each row.

    `adapt` then learns a correction of that score from labels. It repairs no column, since the
    model has already read them, but it points out those that look broken.

    Parameters
    ----------
    column : str
        The column of scores, in the target, the labelled rows and served rows. It may hold the
        probability of a binary outcome, points on any scale that rise or fall with that, or the
        value of a regression.

    Examples
    --------
    >>> ScoreColumn("vendor_score")
    ScoreColumn(column='vendor_score')
    """

    column: str

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise InputTypeError(f"ScoreColumn takes the name of one column; got {self.column!r}.")


def column_caller(column: str, to_logit: tuple[float, float] | None = None) -> Caller:
    """`to_logit` is the intercept and the slope that turn points into log odds."""

    def scores(rows: Any) -> Floats:
        cells = given_scores(rows, column)
        if to_logit is None:
            return cells
        return np.exp(-np.logaddexp(0, -(to_logit[0] + to_logit[1] * cells)))

    return Caller(scores, score_column=column)


def given_scores(rows: Any, column: str) -> Floats:
    cells = as_table(rows).floats(column)
    if gaps := np.count_nonzero(~np.isfinite(cells)):
        raise no_score(column, int(gaps), len(cells))
    return cells


def no_score(column: str, gaps: int, rows: int) -> InputError:
    return InputError(
        f"Column {column!r} has no score in {gaps:,} of {rows:,} rows. Drop those rows."
    )
