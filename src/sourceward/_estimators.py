"""The parts of scikit-learn's estimator contract that every estimator here shares."""

from typing import Any

import numpy as np
import sklearn.exceptions

from sourceward._data.schema import Schema
from sourceward._errors import SourcewardError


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
