"""The parts of scikit-learn's estimator contract that the estimators here share."""

from typing import Any

import numpy as np
import pandas as pd
import sklearn.exceptions
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from sourceward._data import checked_weights
from sourceward._data.schema import Schema
from sourceward._errors import InputError, SourcewardError
from sourceward._value import Floats


class NotFittedError(SourcewardError, sklearn.exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator was used before `fit`."""


def require_fitted(estimator: Any) -> None:
    if not hasattr(estimator, "n_features_in_"):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")


def record_columns(estimator: Any, schema: Schema) -> None:
    estimator.n_features_in_ = len(schema.columns)
    vars(estimator).pop("feature_names_in_", None)
    if all(isinstance(name, str) for name in schema.names):
        estimator.feature_names_in_ = np.array(schema.names, dtype=object)


def checked_classes(y: Any, n_rows: int) -> tuple[Any, Any]:
    """The sorted classes, and each row's place among them."""
    if y is None:
        raise InputError("This classifier requires y to be passed, but the target y is None.")
    if pd.isna(np.asarray(y)).any():
        raise InputError("Some labels are missing (NaN). Drop those rows, or fill their labels in.")
    try:
        labels = column_or_1d(
            check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True
        )
        check_classification_targets(labels)
    except (ValueError, TypeError) as error:
        raise InputError(f"The labels cannot be used: {error}") from error
    if len(labels) != n_rows:
        raise InputError(
            f"There are {n_rows:,} rows but {len(labels):,} labels. Give one for each row."
        )
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError("The labels hold only one class, and at least two are needed.")
    return classes, codes


def checked_row_weights(sample_weight: Any, n_rows: int) -> Floats:
    weights = np.ones(n_rows) if sample_weight is None else checked_weights(sample_weight)
    if len(weights) != n_rows or not weights.any():
        raise InputError(
            f"sample_weight needs a weight for each of the {n_rows:,} rows, not all zero."
        )
    return weights
