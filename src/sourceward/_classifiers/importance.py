"""Instance reweighting."""

from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from sourceward._classifiers.encoding import fit_encoding
from sourceward._data import as_table, checked_weights, paired
from sourceward._errors import InputError, InputTypeError, warn
from sourceward._estimators import checked_row_weights, require_fitted
from sourceward._io.inputs import Profile
from sourceward._value import Floats

COLLAPSED_SHARE = 0.1
DOMAIN_PENALTIES = (1e-4, 1e-3, 1e-2, 1.0)


def _inner_has(method: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self._inner()), method))


class ImportanceWeightedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Train a classifier with each source row weighted by how typical it is of the target.

    This assumes that the same row has the same outcome in both domains.

    Parameters
    ----------
    estimator : classifier or pipeline, optional
        It must take sample weights. The default is `LogisticRegression`.
    domain_classifier : classifier, optional
        Tells target rows from source rows, given standardised numbers and level indicators. Each
        row is scored by a fit that did not see it. The default is a logistic regression whose
        penalty is chosen by those same folds.
    density_ratio : callable or array, optional
        Your own p_target / p_source, as a function of the source rows or a value for each.
    clip : float or None
        The largest weight, as a multiple of the unclipped mean.
    cv : int
        Folds for the domain classifier.
    random_state : int or None

    Attributes
    ----------
    estimator_ : the fitted classifier
    weights_ : array
        Each source row's weight, with mean 1.
    effective_sample_size_ : float
        How many unweighted rows would tell as much. Under a tenth of the rows gives a warning.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        domain_classifier: Any = None,
        density_ratio: Any = None,
        clip: float | None = 20.0,
        cv: int = 5,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.domain_classifier = domain_classifier
        self.density_ratio = density_ratio
        self.clip = clip
        self.cv = cv
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, *, X_target: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train on the source, with more weight on the rows that are like the target.

        Parameters
        ----------
        X : table
            The source's rows.
        y : array
            Their classes.
        X_target : table, optional
            Unlabelled rows of the target. Without them, nothing is adapted.
        sample_weight : array, optional
            How much each source row counts.

        Returns
        -------
        self
        """
        estimator, n_rows = clone(self._inner()), as_table(X).n_rows
        keyword = _weight_keyword(estimator)
        if self.clip is not None and not self.clip >= 1:
            raise InputError(f"clip must be at least 1, or None; got {self.clip!r}.")
        if not n_rows:
            raise InputError("The source has no rows.")
        ratios = checked_row_weights(self._ratios(X, X_target), n_rows)
        ratios = np.minimum(ratios / ratios.mean(), self.clip or np.inf)
        self.weights_ = ratios / ratios.mean()
        self.effective_sample_size_ = float(n_rows / np.mean(self.weights_**2))
        if self.effective_sample_size_ < COLLAPSED_SHARE * n_rows:
            warn(
                f"The weights leave an effective sample size of {self.effective_sample_size_:,.0f} "
                f"out of {n_rows:,} rows: the domains hardly overlap. Lower clip, "
                "or do not reweight."
            )
        y, given = paired(X, y, "labels"), paired(X, sample_weight, "weights")
        weights = self.weights_ * checked_row_weights(given, n_rows)
        try:
            self.estimator_ = estimator.fit(X, y, **{keyword: weights})
        except ValueError as error:
            raise InputError(
                f"{type(estimator).__name__} cannot be fitted: {error}\nFor text or missing "
                "cells, give an estimator or pipeline that takes them."
            ) from error
        self.classes_ = self.estimator_.classes_
        self.n_features_in_ = len(as_table(X).names)
        if hasattr(self.estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.estimator_.feature_names_in_
        return self

    def predict(self, X: Any) -> Any:
        """Give the likeliest class of each row.

        Parameters
        ----------
        X : table
            Rows of either domain.

        Returns
        -------
        numpy.ndarray
        """
        require_fitted(self)
        return self.estimator_.predict(X)

    @_inner_has("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Give the probability of each of `classes_`, for each row.

        Parameters
        ----------
        X : table
            Rows of either domain.

        Returns
        -------
        numpy.ndarray
        """
        require_fitted(self)
        return self.estimator_.predict_proba(X)

    @_inner_has("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Give the margins, which grow with the chance of a class.

        Parameters
        ----------
        X : table
            Rows of either domain.

        Returns
        -------
        numpy.ndarray
        """
        require_fitted(self)
        return self.estimator_.decision_function(X)

    def _inner(self) -> Any:
        return LogisticRegression(max_iter=1000) if self.estimator is None else self.estimator

    def _ratios(self, source: Any, target: Any) -> Floats | None:
        if self.density_ratio is not None:
            return checked_weights(
                self.density_ratio(source) if callable(self.density_ratio) else self.density_ratio
            )
        if target is None:
            return None
        if isinstance(target, Profile):
            raise InputTypeError("Reweighting needs the target's rows, not its profile.")
        encoding = fit_encoding(as_table(source), [])
        parts = [
            encoding.matrix(as_table(source), "the source"),
            encoding.matrix(as_table(target), "the target"),
        ]
        sizes = [part.shape[0] for part in parts]
        if min(sizes) < self.cv:
            raise InputError(f"Each domain needs at least cv={self.cv} rows; they have {sizes}.")
        sparse = any(map(scipy.sparse.issparse, parts))
        both = (
            scipy.sparse.vstack(list(map(scipy.sparse.csr_array, parts)))
            if sparse
            else np.vstack(parts)
        )
        both = StandardScaler(with_mean=not sparse).fit_transform(both)
        is_target = np.repeat([0, 1], sizes)
        splitter = StratifiedKFold(self.cv, shuffle=True, random_state=self.random_state)
        folds = list(splitter.split(both, is_target))
        defaults = [LogisticRegression(C=C, max_iter=1000) for C in DOMAIN_PENALTIES]
        lowest = np.inf
        for classifier in defaults if self.domain_classifier is None else [self.domain_classifier]:
            found = cross_val_predict(classifier, both, is_target, cv=folds, method="predict_proba")
            if (loss := log_loss(is_target, found)) >= lowest:
                break  # Weaker penalties would only overfit more.
            chances, lowest = found[:, 1], loss
        of_source = np.clip(chances[: sizes[0]], 1e-12, 1 - 1e-12)
        return of_source / (1 - of_source)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._inner()).input_tags
        return tags


def _weight_keyword(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise InputTypeError(
            f"{type(estimator).__name__}.fit takes no sample_weight, so it cannot be reweighted."
        )
    return "sample_weight"
