"""The maps alone, as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

from sourceward._api.domains import target_request
from sourceward._data.request import Request
from sourceward._data.schema import Name
from sourceward._errors import InputError, names_in
from sourceward._estimators import record_columns, require_fitted
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.greedy import map_all
from sourceward._fit.repair.search import find_repairs
from sourceward._fit.settings import BlockOutput, Columns, Cost, Settings, seed_of
from sourceward._fit.transports import asked_for
from sourceward._io.inputs import read_domain, transform_rows
from sourceward._runtime.maps import RowHash, Tails, Unseen
from sourceward._runtime.plan import Plan


class TransportMap(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Map each column of the target onto its distribution in the source.

    Parameters
    ----------
    columns : {"all", "numeric", "categorical"} or list, optional
        The columns to map. Dates and durations are mapped only if listed.
    categorical : list, optional
        Number columns that hold codes.
    blocks : dict, optional
        A name for each group of columns that is one category: a one-hot block or an embedding.
    p : {1, 2}
        A tied value goes to the median (1) or the mean (2) of the source values at its ranks.
    tails : {"clip", "linear"}
        Beyond the target's fitted range, keep the last image or go on in a straight line.
    costs : dict, optional
        For a categorical column, `cost(target_level, source_level)`, or a pandas table with a
        row for each target level. The default cost is based on the levels' frequencies.
    unseen : {"keep", "missing", "most_frequent", "error"}
        What becomes of a level that neither domain held in fitting.
    block_output : {"draw", "mean"}
        A block becomes the vector of one drawn source level, or the plan-weighted mean of them.
    random_state : int or None
        Seeds the draws of stochastic levels.

    Attributes
    ----------
    adapted_columns_ : list
        The columns and blocks that have a map.
    reasons_ : dict
        Why each of the others has none.

    References
    ----------
    Zhang, Germain, Kessaci and Biernacki, "Target to Source Coordinate-wise Adaptation of
    Pre-trained Models", ECML PKDD 2020.

    Examples
    --------
    >>> import numpy as np, sourceward as sw
    >>> metres = np.arange(100.0).reshape(-1, 1)
    >>> sw.TransportMap().fit(metres, X_target=metres * 100).transform([[4200.0]])
    array([[42.]])
    """

    def __init__(
        self,
        *,
        columns: Columns = None,
        categorical: Sequence[Name] | None = None,
        blocks: Mapping[str, Sequence[Name]] | None = None,
        p: int = 1,
        tails: Tails = "clip",
        costs: Mapping[Name, Cost] | None = None,
        unseen: Unseen = "keep",
        block_output: BlockOutput = "draw",
        random_state: Any = 0,
    ) -> None:
        self.columns = columns
        self.categorical = categorical
        self.blocks = blocks
        self.p = p
        self.tails = tails
        self.costs = costs
        self.unseen = unseen
        self.block_output = block_output
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, *, X_target: Any = None) -> Self:
        """Fit the maps from the target onto the source. Either may be a `Profile` or a path.

        Parameters
        ----------
        X : table
            The source's rows.
        y : ignored
        X_target : table, optional
            Unlabelled rows of the target. Without them, nothing is adapted.

        Returns
        -------
        self
        """
        seed = seed_of(self.random_state)
        settings = Settings(
            columns=self.columns,
            p=self.p,
            tails=self.tails,
            costs=self.costs or {},
            unseen=self.unseen,
            block_output=self.block_output,
            seed=seed,
        )
        codes = names_in("categorical", self.categorical)
        old = read_domain(X, Request("source", categorical=codes, blocks=self.blocks or {}))
        source = old.profile
        if not source.n_rows:
            raise InputError("The source has no rows.")
        if X_target is None:
            if getattr(y, "shape", ())[1:] == (len(source.schema.columns),) != (1,):
                raise InputError("y looks like the target, which goes in `X_target=`.")
            self._plan = Plan(source.schema, RowHash(seed))
            reasons = dict.fromkeys(source.schema.features, "there is no target")
        else:
            asked_for(source.schema, self.columns)  # Its errors come before the target is read.
            declared = Declared(source.schema, {})
            new = read_domain(X_target, target_request("target", source, declared))
            repairs = find_repairs(old, new, settings, declared)
            map_all(repairs)
            self._plan, reasons = repairs.plan, repairs.problem.obstacles
        self.adapted_columns_ = list(self._plan.adapted)
        self.reasons_ = {n: why for n, why in reasons.items() if n not in self._plan.by_column}
        record_columns(self, source.schema)
        return self

    def transform(self, X: Any) -> Any:
        """Map rows of the target.

        Parameters
        ----------
        X : table
            Rows of the target, or one row as a dict.

        Returns
        -------
        table
            A copy that keeps the container, the index and the order of columns.
        """
        require_fitted(self)
        return transform_rows(self._plan, X)

    def fit_transform(self, X: Any, y: Any = None, *, X_target: Any = None) -> Any:
        """Fit, and return the source's rows unchanged, since the model should see them as they are.

        Parameters
        ----------
        X, y, X_target
            As for `fit`.

        Returns
        -------
        table
        """
        self.fit(X, y, X_target=X_target)
        return transform_rows(Plan(self._plan.schema, self._plan.row_hash), X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
