"""Feature absence regularisation: the classifier, and its estimates of the absence rates.

A feature's rate is how often it goes absent in the target where it is present in the source.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, gammaln, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if

from sourceward._classifiers.encoding import LinearModel, fit_encoding, magnitudes
from sourceward._classifiers.objectives import (
    TRANSFERS,
    Dropout,
    Objective,
    Solution,
    Training,
    Transfer,
    size_ratios,
    solve,
)
from sourceward._data import as_table, paired
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows
from sourceward._errors import InputError, check_choice, names_in, require_columns
from sourceward._estimators import (
    checked_classes,
    checked_row_weights,
    record_columns,
    require_fitted,
)
from sourceward._io.inputs import Profile
from sourceward._locations import FilePath
from sourceward._runtime import saving
from sourceward._value import Floats

# Labelled target rows choose one of these factors on every feature's odds of absence.
STRENGTHS = (0.0, 0.25, 1.0, 4.0, 16.0)


class FeatureAbsenceClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier that leans less on features that go absent in the target.

    It minimises the expected loss over source rows whose features are corrupted as the target's
    are. Zero and NaN count as absent. Each level of a categorical column is a feature.

    Parameters
    ----------
    C : float
        The inverse strength of the L2 penalty, as in `LogisticRegression`.
    loss : {"logistic", "squared"}
    absence_rates : {"estimate", "learn"}, float, array or dict
        "estimate" compares each feature's presence in the two domains. "learn" also pools that
        evidence over the features and, given `labeled` target rows, tunes its strength on them.
    transfer : {"dropout", "gaussian", "laplace", "poisson", "empirical"}
        What a present cell may turn into.
    rescale : bool
        Keep a corrupted cell's mean. If False, it shrinks as the feature's presence does.
    approximation : {"auto", "quadratic", "bound"}
        Of the expected logistic loss. "auto" takes the quicker quadratic for dropout, and for the
        others the convex bound, which can tell them apart.
    categorical : list, optional
        Number columns that hold codes.
    class_weight : dict or "balanced", optional
    fit_intercept : bool
    tol : float
    max_iter : int

    Attributes
    ----------
    classes_, coef_, intercept_, n_iter_
        As in `LogisticRegression`.
    absence_rates_ : array
        The rate used for each feature. `absence_table` gives them by name.

    References
    ----------
    Kouw and van der Maaten, "Feature absence regularization for domain adaptive learning",
    a poster.

    Examples
    --------
    >>> import numpy as np, sourceward as sw
    >>> X = np.random.default_rng(0).poisson(1, (200, 2))
    >>> model = sw.FeatureAbsenceClassifier().fit(X, X.sum(axis=1) > 2, X_target=X * [1, 0])
    >>> model.absence_rates_, model.coef_[0] == 0
    (array([0., 1.]), array([False,  True]))
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        loss: str = "logistic",
        absence_rates: Any = "estimate",
        transfer: str = "dropout",
        rescale: bool = True,
        approximation: str = "auto",
        categorical: Sequence[Name] | None = None,
        class_weight: Any = None,
        fit_intercept: bool = True,
        tol: float = 1e-5,
        max_iter: int = 1000,
    ) -> None:
        self.C = C
        self.loss = loss
        self.absence_rates = absence_rates
        self.transfer = transfer
        self.rescale = rescale
        self.approximation = approximation
        self.categorical = categorical
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        labeled: tuple[Any, Any] | None = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train on the source, leaning less on the features that the target lacks.

        Parameters
        ----------
        X : table
            The source's rows.
        y : array
            Their classes.
        X_target : table or Profile, optional
            Unlabelled rows of the target. Without them, nothing is adapted.
        labeled : (rows, y), optional
            Target rows and their classes. They choose the strength of `absence_rates="learn"`.
        sample_weight : array, optional
            How much each source row counts.

        Returns
        -------
        self
        """
        self._check_settings(labeled)
        table = as_table(X)
        self._encoding = fit_encoding(table, names_in("categorical", self.categorical))
        matrix = self._encoding.matrix(table, "the source")
        classes, codes = checked_classes(paired(X, y, "labels"), table.n_rows)
        weights = checked_row_weights(paired(X, sample_weight, "weights"), table.n_rows)
        balance = compute_class_weight(
            self.class_weight, classes=classes, y=classes[codes], sample_weight=weights
        )
        training = Training(matrix, codes, len(classes), weights * balance[codes])
        is_rows = X_target is not None and not isinstance(X_target, Profile)
        target = self._encoding.matrix(as_table(X_target), "the target") if is_rows else X_target

        rates = self._rates(matrix, weights, target)
        extra = self._transfer_arguments(matrix, target)
        candidates = [_strengthened(rates, f) for f in STRENGTHS] if labeled else [rates]
        solutions = [
            self._solve(training, TRANSFERS[self.transfer](r, self.rescale, *extra))
            for r in candidates
        ]
        best = self._best_on(labeled, classes, solutions) if labeled else 0
        solution = solutions[best]
        if not solution.converged:
            message = (
                f"The fit did not converge in {self.max_iter} steps. Raise max_iter or lower C."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.classes_, self.absence_rates_ = classes, candidates[best]
        self.n_iter_ = solution.n_iter
        self.coef_, self.intercept_ = solution.weights.T, solution.intercepts
        self._shrinkage = solution.shrinkage
        record_columns(self, self._encoding.schema)
        return self

    def decision_function(self, X: Any) -> Floats:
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
        margins = self._encoding.matrix(as_table(X), "the rows") @ self.coef_.T + self.intercept_
        return margins[:, 0] if len(self.coef_) == 1 else margins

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
        margins = self.decision_function(X)
        return self.classes_[
            (margins > 0).astype(int) if margins.ndim == 1 else margins.argmax(axis=1)
        ]

    @available_if(lambda self: self.loss == "logistic")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Give the probability of each of `classes_`, for each row.

        Parameters
        ----------
        X : table
            Rows of either domain.

        Returns
        -------
        numpy.ndarray
        """
        margins = self.decision_function(X)
        return expit(np.c_[-margins, margins]) if margins.ndim == 1 else softmax(margins, axis=1)

    def absence_table(self) -> Any:
        """A pandas table by feature: its absence rate, its weights, and their `shrinkage`.

        Shrinkage is the share of a weight that absence removes. It is estimated as if features
        were independent, from how much the noise adds to the objective's curvature.
        """
        import pandas as pd

        require_fitted(self)
        names = (
            ["weight"] if len(self.coef_) == 1 else [f"weight_{label}" for label in self.classes_]
        )
        columns = {"absence_rate": self.absence_rates_, "shrinkage": self._shrinkage}
        columns |= dict(zip(names, self.coef_, strict=True))
        return pd.DataFrame(columns, pd.Index(self._encoding.feature_names, name="feature"))

    def save(self, path: FilePath) -> None:
        """Save the classifier as JSON, which `load` opens.

        Parameters
        ----------
        path : path or URL
            The file to write. One that is there is replaced once the new one is whole.
        """
        require_fitted(self)
        given = self.get_params()
        mappings = {
            name: list(value.items()) for name, value in given.items() if hasattr(value, "items")
        }
        stored = LinearModel(
            self._encoding,
            tuple(self.classes_.tolist()),
            self.coef_.ravel(),
            self.intercept_,
            self.absence_rates_,
            self._shrinkage,
            self.n_iter_,
            {name: value for name, value in given.items() if name not in mappings},
            mappings,
        )
        saving.save(path, "classifier", stored)

    @classmethod
    def _restored(cls, stored: LinearModel) -> Self:
        given: dict[str, Any] = stored.settings | {
            name: dict(pairs) for name, pairs in stored.mappings.items()
        }
        model = cls(**{name: given[name] for name in cls().get_params() if name in given})
        model._encoding, model._shrinkage = stored.encoding, stored.shrinkage
        model.classes_, model.absence_rates_ = np.array(stored.classes), stored.absence_rates
        model.coef_ = np.asfortranarray(stored.weights.reshape(len(stored.intercepts), -1))
        model.intercept_, model.n_iter_ = stored.intercepts, stored.n_iter
        record_columns(model, stored.encoding.schema)
        return model

    @property
    def _rate_rule(self) -> str | None:
        return self.absence_rates if isinstance(self.absence_rates, str) else None

    def _check_settings(self, labeled: Any) -> None:
        check_choice("loss", self.loss, ("logistic", "squared"))
        check_choice("transfer", self.transfer, TRANSFERS)
        check_choice("approximation", self.approximation, ("auto", "quadratic", "bound"))
        if not (isinstance(self.C, int | float | np.number) and 0 < self.C < np.inf):
            raise InputError(f"C must be a positive, finite number; got {self.C!r}.")
        if labeled is not None and self._rate_rule != "learn":
            raise InputError("labeled rows are used only with `absence_rates='learn'`.")

    def _rates(self, source: Any, weights: Floats, target: Any) -> Floats:
        if self._rate_rule not in ("estimate", "learn"):
            return _given_rates(
                self.absence_rates, self._encoding.feature_names, self._encoding.owners
            )
        if target is None:
            return np.zeros(source.shape[1])
        rows = effective_rows(target._content) if isinstance(target, Profile) else target.shape[0]
        if not rows:
            raise InputError("The target has no rows.")
        old = _presence(source, weights)
        new = (
            self._encoding.presence_in(target._content)
            if isinstance(target, Profile)
            else _presence(target, np.ones(int(rows)))
        )
        return (
            _learned_rates(old, new, rows)
            if self.absence_rates == "learn"
            else _estimated_rates(old, new)
        )

    def _transfer_arguments(self, source: Any, target: Any) -> list[Floats]:
        if self.transfer != "empirical":
            return []
        if isinstance(target, Profile):
            raise InputError("`transfer='empirical'` needs the target's rows, not its profile.")
        return [size_ratios(source, source if target is None else target)]

    def _solve(self, training: Training, transfer: Transfer) -> Solution:
        automatic = (
            "quadratic" if self.transfer == "dropout" or not transfer.dispersion.any() else "bound"
        )
        form = automatic if self.approximation == "auto" else self.approximation
        form = "squared" if self.loss == "squared" else form
        return solve(training, transfer, form, self.C, self.fit_intercept, self.tol, self.max_iter)

    def _best_on(self, labeled: tuple[Any, Any], classes: Any, solutions: list[Solution]) -> int:
        matrix = self._encoding.matrix(as_table(labeled[0]), "the labelled rows")
        hits = np.asarray(paired(*labeled, "labels")).reshape(-1, 1) == classes
        if len(hits) != matrix.shape[0] or not hits.any(axis=1).all():
            raise InputError("labeled needs one label a row, each a class of the source.")
        rows = Training(matrix, hits.argmax(axis=1), len(classes), np.ones(len(hits)))
        clean = Objective(rows, Dropout(np.zeros(matrix.shape[1]), True))
        loss = clean.squared if self.loss == "squared" else clean.quadratic
        return int(np.argmin([loss(found.weights, found.intercepts)[0] for found in solutions]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _presence(matrix: Any, row_weights: Floats) -> Floats:
    return np.asarray(magnitudes(matrix, 0).T @ row_weights / row_weights.sum())


def _estimated_rates(source: Floats, target: Floats) -> Floats:
    """q = max(0, 1 - target presence / source presence); 0 for a feature that the source lacks."""
    return np.where(source > 0, np.maximum(1 - target / np.where(source > 0, source, 1), 0), 0.0)


def _learned_rates(source: Floats, target: Floats, target_rows: float) -> Floats:
    """Rates shrunk towards what is usual among the features, by empirical Bayes.

    A feature's count in the target is Poisson around its source presence times a Gamma-distributed
    retention. The Gamma is fitted by maximum likelihood, so a rare feature that merely did not
    turn up is not written off.
    """
    shown = source > 0
    counts, expected = target[shown] * target_rows, source[shown] * target_rows

    def misfit(logs: Floats) -> float:
        shape, rate = np.exp(logs)
        terms = gammaln(shape + counts) - gammaln(shape) + shape * np.log(rate)
        return float(np.mean((shape + counts) * np.log(rate + expected) - terms))

    shape, rate = np.exp(minimize(misfit, np.zeros(2), bounds=[(-6, 9)] * 2).x)
    rates = np.zeros(len(source))
    rates[shown] = np.maximum(1 - (shape + counts) / (rate + expected), 0)
    return rates


def _strengthened(rates: Floats, factor: float) -> Floats:
    return rates * factor / (1 - rates + rates * factor) if factor else np.zeros(len(rates))


def _given_rates(given: Any, features: list[Name], owners: list[Name]) -> Floats:
    """From one rate, one for each feature, or a dict by feature or by the column that owns it."""
    if isinstance(given, Mapping) or hasattr(given, "to_dict"):
        named = dict(given)
        require_columns(named, [*features, *owners], "the features, for absence_rates")
        given = [
            named.get(f, named.get(owner, 0.0)) for f, owner in zip(features, owners, strict=True)
        ]
    try:
        rates = np.broadcast_to(np.asarray(given, dtype=np.float64), len(features)).copy()
    except (TypeError, ValueError):
        rates = np.array([np.nan])
    if not ((rates >= 0) & (rates <= 1)).all():
        raise InputError(
            "`absence_rates=` must be 'estimate', 'learn', or rates from 0 to 1: one, one for each "
            f"of the {len(features):,} features, or a dict by name."
        )
    return rates
