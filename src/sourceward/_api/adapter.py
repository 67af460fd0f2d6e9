"""A frozen model together with its adaptation."""

from collections.abc import Callable, Sequence
from functools import wraps
from types import MethodType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sourceward._data import paired
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._errors import InputError, import_extra, names_in, saying_what_to_install
from sourceward._io import batches
from sourceward._io.inputs import as_file, is_spark, is_stream, read_domain, transform_rows
from sourceward._io.table_file import TableFile, format_suffix
from sourceward._locations import FilePath, locate, refuse_overwriting
from sourceward._models.black_box import BlackBox
from sourceward._models.outputs import Form
from sourceward._report.columns import troubled_columns
from sourceward._report.summary import summarise
from sourceward._report.text import as_text
from sourceward._runtime import saving
from sourceward._runtime.binding import bind
from sourceward._runtime.fitted import Evidence, Fitted, Step
from sourceward._runtime.mended import Watch
from sourceward._runtime.serving import Predictor, matched_rows, rows_to_score

if TYPE_CHECKING:
    from sourceward._operation.check import CheckResult
    from sourceward._operation.comparison import Evaluation


class _NoSuchOutput(InputError, AttributeError):
    """An AttributeError, so that `hasattr` tells what the model can do."""


def _if_model_gives(form: Form) -> Callable[[Callable[..., Any]], Any]:
    """Like scikit-learn's `available_if`, which would cost its import."""

    def decorate(method: Callable[..., Any]) -> property:
        @wraps(method)
        def bound(adapter: "Adapter") -> Any:
            if adapter._box is not None and adapter._box.output.form != form:
                raise _NoSuchOutput(f"The model gives no {form}. Use predict.")
            return MethodType(method, adapter)

        return property(bound)

    return decorate


class Adapter:
    """A frozen model together with its repairs and any correction of its scores.

    `adapt` and `load` make one. It is immutable and safe to share between threads. It works where
    a fitted scikit-learn estimator does, and `fit` and `clone` leave it as it is.

    Examples
    --------
    >>> import pandas as pd, sourceward as sw
    >>> source = pd.DataFrame({"celsius": [at % 31 for at in range(300)]})
    >>> target = source * 1.8 + 32
    >>> adapted = sw.adapt(lambda rows: rows.celsius > 25, source, target)
    >>> adapted.adapted_columns
    ['celsius']
    >>> adapted.transform(pd.DataFrame({"celsius": [68.0, 86.0]})).celsius.tolist()
    [20, 30]
    """

    def __init__(
        self,
        fitted: Fitted,
        model: Any,
        box: BlackBox | None,
        inputs: Sequence[FilePath] = (),
        obstacle: str | None = None,
    ) -> None:
        """`inputs` are the files that it was fitted on. `obstacle` says why it cannot be saved."""
        self._inputs, self._obstacle = inputs, obstacle
        self._fitted, self._model, self._box = fitted, model, box
        self._watch = Watch(fitted)

    @property
    def model(self) -> Any:
        """The frozen model, or None if there is none."""
        return self._model

    @property
    def adapted_columns(self) -> list[Name]:
        """The columns, or blocks, that `transform` changes."""
        return list(self._fitted.plan.adapted)

    @property
    def repairs(self) -> dict[Name, Any]:
        """The repairs in force, declared or found. Passed to a later fit, they are made again.

        Each column has a list, or a dict of lists if its repairs differ between sites.
        """
        return self._fitted.repairs

    @property
    def suggestions(self) -> dict[Name, Any]:
        """Repairs that are suspected but not applied, in the form of `repairs`.

        Pass one to a later fit to accept it. `reasons` gives the numbers behind each.
        """
        return self._fitted.suggestions

    @property
    def troubled(self) -> list[Name]:
        """The columns that look broken and have no repair, such as capped or misjoined ones."""
        return troubled_columns(self._fitted)

    @property
    def reasons(self) -> dict[Name, str]:
        """Why each column was or was not adapted, in order of effect on the model."""
        return {column.name: column.reason for column in self._fitted.findings.columns}

    @property
    def evidence(self) -> Evidence:
        """The estimated gain, or why there is no estimate."""
        return self._fitted.findings.evidence

    @property
    def selection_path(self) -> tuple[Step, ...]:
        """The steps of greedy selection, including the one that stopped it.

        Each has a `column`, a `score`, its share of `wins`, and whether it was `kept`.
        """
        return self._fitted.findings.selection_path

    @property
    def notes(self) -> tuple[str, ...]:
        """Assumptions, suspicions and warnings, in plain words."""
        return self._fitted.findings.notes

    @property
    def changes_output(self) -> bool:
        """Whether the model's scores are changed too, so that `transform` is only a part."""
        return bool(self._fitted.plan.score_steps)

    @property
    def model_calls(self) -> int:
        """How many times the model scores each row."""
        return self._fitted.plan.calls

    @property
    def model_rows(self) -> int | None:
        """How many rows the fit sent to the model. None with no model, or from an older file."""
        return self._fitted.findings.model_rows

    @saying_what_to_install
    def transform(self, X: Any, *, force: bool = False) -> Any:
        """Repair the rows, so that they are as the model should see them.

        The model is not called. If `changes_output` is true, the model's scores for these rows
        still lack the correction, so use `predict` or `predict_proba` for scores.

        Parameters
        ----------
        X : table, dict, iterator of tables or Spark DataFrame
            Rows as they arrive in the target. A dict is one row.
        force : bool
            Repair the rows even if they show that the feed has been mended.

        Returns
        -------
        table
            A copy in the same container and order, with the columns that the model does not read.
        """
        return transform_rows(self._fitted.plan, X, None if force else self._watch)

    def predict(self, X: Any, *, force: bool = False) -> Any:
        """Predict as the model's own `predict`, or a call of it, does.

        Parameters
        ----------
        X : table, dict, iterator of tables or Spark DataFrame
            Rows as they arrive in the target. A dict is one row.
        force : bool
            Repair the rows even if they show that the feed has been mended.

        Returns
        -------
        numpy.ndarray
            Classes or values; or the scores of a model that gives only those.
            For an iterator, it is an iterator of such results. For Spark, it is the DataFrame
            with the prediction columns added.
        """
        return self._answer(X, Predictor.predictions, force)

    @_if_model_gives("probability")
    def predict_proba(self, X: Any, *, force: bool = False) -> Any:
        """Give the probability of each class. The method is absent if the model gives none.

        Parameters
        ----------
        X : table, dict, iterator of tables or Spark DataFrame
            Rows as they arrive in the target. A dict is one row.
        force : bool
            Repair the rows even if they show that the feed has been mended.

        Returns
        -------
        numpy.ndarray
            It has a row for each of `X`, and a column for each of `classes_`.
            For an iterator, it is an iterator of such results. For Spark, it is the DataFrame
            with the prediction columns added.
        """
        return self._answer(X, Predictor.shaped_scores, force)

    @_if_model_gives("margin")
    def decision_function(self, X: Any, *, force: bool = False) -> Any:
        """Give margins. The method is absent unless they are all that the model gives.

        Parameters
        ----------
        X : table, dict, iterator of tables or Spark DataFrame
            Rows as they arrive in the target. A dict is one row.
        force : bool
            Repair the rows even if they show that the feed has been mended.

        Returns
        -------
        numpy.ndarray
            It has the shape of the model's own margins.
        """
        return self._answer(X, Predictor.shaped_scores, force)

    def predict_interval(self, X: Any, coverage: float = 0.9, *, force: bool = False) -> Any:
        """Give a regression's conformal intervals. They need a fit with labels.

        The coverage holds on average over rows like the labelled ones, and not for each row.

        Parameters
        ----------
        X : table, dict or iterator of tables
            Rows as they arrive in the target. A dict is one row.
        coverage : float
            The share of outcomes that should lie inside their intervals.
        force : bool
            Repair the rows even if they show that the feed has been mended.

        Returns
        -------
        numpy.ndarray
            It has a row for each of `X`, with the lower end and the upper.
            For an iterator, it is an iterator of such results.
        """
        errors, output = self._fitted.errors, self._predictor().model.output
        if output.link.classifies or output.width > 1:
            raise InputError("predict_interval is for a regression of one output.")
        if errors is None:
            raise InputError(
                "predict_interval needs the model's errors on at least 10 labelled rows of the "
                "target. Fit with `labeled=(rows, y)`, or give a deployment labels."
            )
        if is_spark(X):
            raise InputError("predict_interval takes no Spark DataFrame. Call it in mapInArrow.")
        bound = errors.bound(coverage)
        return self._answer(
            X, lambda own, rows: errors.around(own.scores(rows)[:, 0], bound), force
        )

    @saying_what_to_install
    def transform_file(
        self, rows: FilePath | TableFile, output: FilePath, *, force: bool = False
    ) -> int:
        """Repair the rows of a file, and write them to another.

        Parameters
        ----------
        rows : path, URL or TableFile
            A file or a folder of target rows. It is read a batch at a time.
        output : path or URL
            The file to write, whose suffix picks the format. It appears only once it is whole.
        force : bool
            Repair the rows even if they show that the feed has been mended.

        Returns
        -------
        int
            The number of rows.

        Notes
        -----
        What the output's format cannot hold is written as text that loses nothing. In JSON Lines,
        that is times, durations, decimals, bytes, NaN and infinity. In xlsx, it is numbers of over
        15 digits, NaN, infinity, durations, bytes, objects, lists, and times with a zone, before
        1901 or finer than a millisecond. In Parquet, it is numbers that no 64-bit type holds, and
        columns of mixed types. A named pandas index comes out as a column.
        """
        from sourceward._io.writing import TEXT_SUFFIXES, write_batches

        refuse_overwriting(output, as_file(rows).path, *self._inputs)
        as_text = format_suffix(locate(output)) in TEXT_SUFFIXES
        watch = None if force else self._watch
        return write_batches(
            output, batches.mapped_file(self._fitted, as_file(rows), as_text, watch)
        )

    @saying_what_to_install
    def predict_file(
        self, rows: FilePath | TableFile, output: FilePath, *, force: bool = False
    ) -> int:
        """Score the rows of a file, and write the predictions to another.

        They follow the columns that the model does not read, such as ids.

        Parameters
        ----------
        rows : path, URL or TableFile
            A file or a folder of target rows. It is read a batch at a time.
        output : path or URL
            The file to write, whose suffix picks the format. It appears only once it is whole.
        force : bool
            Repair the rows even if they show that the feed has been mended.

        Returns
        -------
        int
            The number of rows.
        """
        from sourceward._io.writing import write_batches

        refuse_overwriting(output, as_file(rows).path, *self._inputs)
        request = batches.serving_request(self._fitted)
        return write_batches(
            output, batches.predicted_file(self._predictor(force), as_file(rows), request)
        )

    def save(self, path: FilePath) -> None:
        """Save the adapter as JSON, which `load` opens.

        The file holds column values and common levels, but no model, row or identifier.

        Parameters
        ----------
        path : path or URL
            The file to write. An adapter that is there is replaced once the new one is whole.
        """
        refuse_overwriting(path, *self._inputs)
        saving.save(path, "adapter", self._to_share())

    def summary(self) -> dict[str, Any]:
        """Give the report's content as plain data.

        Returns
        -------
        dict
            JSON can hold it.

        Notes
        -----
        It opens with `format` and `version`. Later releases may add keys, and reword sentences. A
        column's `kind` is `number`, `category`, `time` or `other`. Its `shift` is its
        Kolmogorov-Smirnov or total variation distance from the source.

        verdict, notes, evidence, selection_path, model_calls, model_rows, changes_output
            As on the page, and as the adapter's members of those names.
        next_steps
            What the reader must do, as sentences.
        fitted_on, fitted_by
            The day of the fit in UTC, and the version that made it. Both are null for an adapter of
            release 1.0.
        checksum, model_fingerprint, label, positive, settings
            What the report is of. The checksum is the saved file's `sha256`.
        evaluation
            The one that was given, as its `to_dict` gives it, or null.
        suggestions
            Each one's `column`, `repairs` as Python text, `reason` and `site`.
        pairs
            With `paired=`: its `statement`, `n_pairs`, `n_mispaired`, `same_answers`,
            `same_in_all_pairs`, and `close_scores` within `tolerance`. Each of its `columns` has
            `name`, `from`, `reproduced`, `tested` and `unshown_share`.
        troubled
            Each such `column`, with its `reason`.
        sites
            With `by=`: its `column`, the `fallback` in words, the `grid_columns`, and in `each`
            every site's `name`, `target_rows`, `evidence`, `notes` and `columns`. A column's
            `state` is `sound`, `adapted`, `suggested` or `troubled`.
        strategy, task, source_rows, target_rows
            What was fitted. Weighted rows count by their effective number.
        columns
            Each one's `name`, `kind`, `adapted`, `suggested`, `declared`, `filled`, `broken` (the
            probability, if it was judged), `reason`, `effect`, `shift`, `wasserstein` and
            `missing_share`. A charted number also has `quantiles`, `histograms` and `examples`,
            which are rounded where its cells may not be saved, and a charted category has `levels`
            and `flows`.
        absent_columns
            Those that are mostly missing or zero in the target alone.
        correction
            Its `intercept`, `slope`, `views`, `terms` and number of `trees`, or null. Only adapters
            of releases 1.0 and 1.1 have views.
        thresholds
            For a binary model whose scores are changed: each `alert_rate`, with its `frozen` and
            `adapted` threshold.
        charts
            The `x` and `y` of the `scores`, `precision_recall` and `calibration` curves.
        """
        return summarise(self._fitted)

    @saying_what_to_install
    def report(
        self, path: FilePath | None = None, *, evaluation: "Evaluation | None" = None
    ) -> str:
        """Make the report, which is one HTML page that needs no network.

        Parameters
        ----------
        path : path or URL, optional
            Where to write it. A name that ends in .json gets `summary` in place of the page.
        evaluation : Evaluation, optional
            What `evaluate` gave. The report then shows it, with each of its groups.

        Returns
        -------
        str
            The text. A notebook shows it as a page.
        """
        from sourceward._report.page import as_page, write_report

        if evaluation is not None and not hasattr(evaluation, "harmed"):
            raise InputError("`evaluation=` takes what this adapter's evaluate gave.")
        if path is not None:
            refuse_overwriting(path, *self._inputs)
        return write_report(
            summarise(self._fitted, evaluation.to_dict() if evaluation else None), as_page, path
        )

    @saying_what_to_install
    def check(self, rows: Any) -> "CheckResult":
        """Whether new rows still look like the fitted target. They may be a file or a `Profile`.

        With a model, the scores of a sample of them are watched too. With `by=`, each site is
        checked by itself, and rows of new or missing sites are counted.

        Parameters
        ----------
        rows : table, path, iterator of batches, Spark DataFrame or Profile
            New rows, as they arrive. They need no labels.

        Returns
        -------
        CheckResult
            Its `status` is "ok" unless it has `alerts`, or the rows are too few.

        Notes
        -----
        Scores are watched on up to 20,000 rows, if the adapter was fitted with a model on rows and
        not on a profile. A signal in under 5% of the rows is often absent from a small batch by
        chance, so it is only named in the result's `notes`. A new site's columns are compared with
        the source's if it has 50 rows, but its scores are not watched.
        """
        from sourceward._operation.check import check_rows, check_sites

        sites = self._fitted.plan.sites
        request = batches.serving_request(self._fitted).but(
            sample_seed=0 if self._box or self.adapted_columns else None,
            by=sites and sites.column.name,
        )
        domain = read_domain(rows, request)
        batches.warn_of_new_spellings(self._fitted.plan, domain.spellings)
        return (check_sites if sites else check_rows)(self._fitted, self._box, domain)

    @saying_what_to_install
    def evaluate(
        self,
        rows: Any,
        y: Any,
        *,
        by: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        metric: Any = None,
        force: bool = False,
    ) -> "Evaluation":
        """Compare the frozen model with the adapted one, on labels that the fit never saw.

        Parameters
        ----------
        rows : table, path, iterator of batches or Spark DataFrame
            Target rows, as they arrive.
        y : array or column name
            Their outcomes.
        by : array or column name, optional
            Also give the gain for each of its values, such as each sex or region. An adapter of
            many sites gives each site's by default.
        groups, sample_weight : array or column name, optional
            Which rows belong together, and how much each counts.
        metric : str or callable, optional
            As for `adapt`. The default is the one that the adapter was fitted by.
        force : bool
            Give figures even for rows in the source's form, or labels that run against the model.

        Returns
        -------
        Evaluation
            With `status`, `overall`, `groups`, `harmed`, `notes` and `to_dict()`.
        """
        from sourceward._api.evaluating import evaluate, grouping
        from sourceward._api.labels import LabelArguments

        labels = LabelArguments(rows, y, groups, sample_weight, grouping(rows, by))
        return evaluate(self._fitted, self._predictor(force), labels, metric)

    @saying_what_to_install
    def matching_threshold(self, threshold: float, rows: Any = None) -> float:
        """The threshold at which the adapted model alerts as often as the frozen one did.

        Parameters
        ----------
        threshold : float
            The frozen model's. A row alerts if the score of the class of interest, or a
            regression's value, is at least this.
        rows : table, optional
            The rows to count alerts on. The default is the fitted target, whose scores are kept
            as quantiles.

        Returns
        -------
        float
        """
        from sourceward._api import thresholds

        threshold, plan = thresholds.check_threshold(self._fitted, threshold), self._fitted.plan
        if not (plan.adapted or plan.score_steps):
            return threshold
        if rows is None:
            return thresholds.on_the_fitted_target(self._fitted, threshold)
        return thresholds.on_rows(self._predictor(), rows, threshold)

    @saying_what_to_install
    def to_sql(
        self,
        table: str = "target",
        *,
        dialect: str = "duckdb",
        keep: Sequence[str] = (),
        score: str | Sequence[str] | None = None,
    ) -> str:
        """A SELECT that equals `transform`; or with `score`, one that gives the predictions.

        Parameters
        ----------
        table : str
            The table to select from. It holds rows as they arrive; or with `score`, the first
            query's result together with the model's scores for it.
        dialect : {"duckdb", "postgres", "spark", "bigquery", "snowflake"}
        keep : list, optional
            Further columns to select, such as ids.
        score : str or list, optional
            The column of the model's score, or a column for each if it gives several. A binary
            model's is that of its last class.

        Returns
        -------
        str

        Notes
        -----
        A level that is stored as a number is spelled as Python spells it, and a collation that
        ignores case is overruled. The query stops at a float that the engine cannot spell in full:
        from 1e37 up on Spark, and on Snowflake from 2**63 up, under 0.0001 or with more digits than
        it prints. A row with no score gets no prediction. There is a warning past the 256,000
        characters that BigQuery allows in a view.
        """
        import_extra("sqlglot", "sql")
        from sourceward._export.sql import to_sql

        return to_sql(self._to_share(), table, dialect, names_in("keep", keep), score)

    @saying_what_to_install
    def to_onnx(self, model: Any = None) -> Any:
        """An ONNX graph that equals `transform`; or with the model, the whole adapter.

        Parameters
        ----------
        model : path or onnx.ModelProto, optional
            The frozen model in ONNX. The graph keeps its inputs and outputs, and repairs the one
            and corrects the other.

        Returns
        -------
        onnx.ModelProto

        Notes
        -----
        Weights in a side file are put into the graph, up to ONNX's limit of 2 GB. A correction can
        magnify the rounding of a probability that is within a millionth of 1. An unseen number
        cannot pass into a column of text if it is a fraction of over 8 digits, or is 2**63 or more.
        """
        import_extra("onnx", "onnx")
        from sourceward._export.onnx_graph import to_onnx

        return to_onnx(self._to_share(), model)

    def __repr__(self) -> str:
        return as_text(self._fitted)

    def _repr_html_(self) -> str:
        from sourceward._report.page import as_card

        return as_card(self.summary())

    def _to_share(self) -> Fitted:
        if self._obstacle:
            raise InputError(self._obstacle)
        return self._fitted

    def _predictor(self, force: bool = False) -> Predictor:
        if self._box is None:
            raise InputError(
                "This adapter has no model. Load it with sourceward.load(path, model=...)."
            )
        return Predictor(self._fitted.plan, self._box, None if force else self._watch)

    @saying_what_to_install
    def _answer(self, rows: Any, answer: Callable[[Predictor, Table], Any], force: bool) -> Any:
        predictor = self._predictor(force)
        if is_spark(rows):
            from sourceward._io.spark import predict_spark

            return predict_spark(predictor, rows)
        if is_stream(rows):
            return (
                answer(predictor, matched_rows(batch, predictor.plan, predictor.watch))
                for batch in rows
            )
        return answer(predictor, rows_to_score(rows, predictor.plan, predictor.watch))

    # The scikit-learn contract, met without importing scikit-learn.

    @property
    def classes_(self) -> Any:
        """The classes, in the order of the scores. Only a classifier has them."""
        if self._box is None or not self._box.output.link.classifies:
            raise _NoSuchOutput("Only an adapted classifier has classes_.")
        return np.asarray(self._box.output.classes or range(self._box.output.width))

    def fit(self, X: Any = None, y: Any = None, **_: Any) -> Self:
        """Do nothing, since the model and its adaptation are frozen.

        Parameters
        ----------
        X, y : ignored
            They are taken so that the adapter can be a step of a pipeline.

        Returns
        -------
        Adapter
            This very adapter.
        """
        return self

    @saying_what_to_install
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy, or R² for a regression. `evaluate` says much more.

        Parameters
        ----------
        X : table
            Rows as they arrive in the target.
        y : array
            Their outcomes.
        sample_weight : array, optional
            How much each row counts.

        Returns
        -------
        float
        """
        from sklearn.metrics import accuracy_score, r2_score

        predictor = self._predictor()
        predicted = predictor.labels(matched_rows(X, predictor.plan, predictor.watch))
        metric = accuracy_score if predictor.model.output.link.classifies else r2_score
        y, weights = paired(X, y, "labels"), paired(X, sample_weight, "weights")
        return float(metric(y, predicted, sample_weight=weights))

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn import base

        mixin: Any = base.ClassifierMixin if hasattr(self, "classes_") else base.RegressorMixin
        alike = type("Tagged", (mixin, base.TransformerMixin, base.BaseEstimator), {})
        return alike().__sklearn_tags__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._fitted, self._model, self._obstacle)


def _unpickled(fitted: Fitted, model: Any, obstacle: str | None) -> Adapter:
    box = None if model is None else bind(fitted, model, other_model=True)
    return Adapter(fitted, model, box, obstacle=obstacle)
