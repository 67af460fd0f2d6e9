"""`Deployment`: a frozen model that is kept good in service."""

import dataclasses
import json
import os
import secrets
import shutil
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from sourceward._api.adapter import Adapter
from sourceward._api.adapting import adapt
from sourceward._api.labels import source_label_argument, with_encoded_labels
from sourceward._data.domain import Domain
from sourceward._data.request import request_like
from sourceward._data.schema import Schema
from sourceward._deployment import history
from sourceward._deployment.changes import column_changes
from sourceward._deployment.context import (
    CHANGEABLE,
    SOURCE_LABELS,
    Context,
    settings_of,
    stored_source,
)
from sourceward._deployment.folder import SOURCE, Folder, version_name
from sourceward._deployment.forgetting import forget
from sourceward._deployment.keys import hashes_of_values
from sourceward._deployment.labels import realised
from sourceward._deployment.records import arrow_columns
from sourceward._deployment.state import Options, State, Step
from sourceward._deployment.updating import Update
from sourceward._errors import InputError, InputTypeError, WriteError, listed, names_in
from sourceward._fit.metrics import resolve_metric
from sourceward._fit.repair.declared import Declared
from sourceward._fit.transports import asked_for
from sourceward._io.inputs import can_be_read_again, headers_of, read_domain
from sourceward._io.repairs_file import read_repairs
from sourceward._locations import FilePath
from sourceward._models.black_box import BlackBox
from sourceward._models.caller import ScoreColumn
from sourceward._runtime.binding import bind
from sourceward._runtime.fitted import Fitted, Suggestion

# Those of `adapt` that say how the model and the source are read, and so cannot change.
FIXED = (
    "task", "classes", "pos_label", "threshold", "output_name", "categorical", "ignore", "blocks",
    "source_labels", "random_state",
)  # fmt: skip
LIMITS = {"keep_batches": 1, "keep_days": 1, "batch_rows": 100}


class Deployment:
    """A folder that keeps a frozen model's adapter up to date, as rows and late labels come.

    `create` makes one, and calling the class opens it. The folder holds rows, so guard it as you
    guard the data.

    Parameters
    ----------
    path : path
        The folder.
    model : optional
        The model that it was made with. Without it, only `history`, `report`, `forget` and an
        `adapter` that cannot predict are available.

    Examples
    --------
    >>> import tempfile, numpy as np, pandas as pd, sourceward as sw
    >>> source = pd.DataFrame({"celsius": np.arange(300) % 31})
    >>> folder = tempfile.mkdtemp() + "/live"
    >>> live = sw.Deployment.create(folder, lambda rows: rows.celsius > 25, source, key="id")
    >>> live.update(rows=(source * 1.8 + 32).assign(id=range(300))).action
    'refitted'
    >>> live.adapter.adapted_columns
    ['celsius']
    """

    def __init__(self, path: FilePath, model: Any = None) -> None:
        self._folder, self._model = Folder(_local(path)), model
        self._schema = self._folder.state().schema
        self._box = None if model is None else self._bound(model)
        self._in_service: tuple[Any, Adapter] | None = None

    @classmethod
    def create(
        cls,
        path: FilePath,
        model: Any,
        source: Any,
        *,
        key: str,
        time: str | None = None,
        **settings: Any,
    ) -> "Deployment":
        """Make the folder. It keeps a sample of the source, which is never needed again.

        Parameters
        ----------
        path : path
            A folder that does not exist yet, or is empty.
        model
            As for `adapt`. It must be one that can be called.
        source : table, path or Spark DataFrame
            Rows like those that the model was trained on, with named columns.
        key : str
            The column that is different in every row, by which labels find their rows.
        time : str, optional
            The column that says when each row is from. Without it, batches count as they come.
        **settings
            Those of `configure`; and those of `adapt` that say how the model and the source are
            read, from `task` and `classes` to `ignore` and `source_labels`.

        Returns
        -------
        Deployment
        """
        path = _local(path)
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise InputError(f"{path} exists already. Open it, or choose another path.")
        if not isinstance(key, str):
            raise InputTypeError(f"`key=` takes the name of one column; got {key!r}.")
        if model is None or isinstance(model, ScoreColumn) or not can_be_read_again(source):
            raise InputError(
                "A deployment needs a model that can be called, and a source that is no iterator."
            )
        outcomes, repairs = settings.pop("source_labels", None), settings.pop("repairs", None)
        options = _with_settings(Options(key, time), settings, FIXED)
        first, rows = _first_version(model, source, options, outcomes)
        state = State(options, rows.profile.schema, declared=_entries(repairs, rows.profile.schema))
        _check(options, state.schema, first)
        _make(path, state, first, rows)
        return cls(path, model)

    @property
    def path(self) -> Path:
        """The folder. Its `adapter.json` is always a whole copy of the adapter in service."""
        return self._folder.path

    @property
    def adapter(self) -> Adapter:
        """The adapter that is in service now. Before the first update it changes nothing."""
        state = self._folder.state()
        if self._in_service is None or self._in_service[0] != state.n_steps:
            self._in_service = state.n_steps, Adapter(self._served(state), self._model, self._box)
        return self._in_service[1]

    @property
    def version(self) -> int:
        """The number of that adapter."""
        return self._folder.state().in_service

    def update(self, rows: Any = None, labels: Any = None) -> Step:
        """Take new rows and late labels, and keep, refit or bypass the adapter.

        Either all of it happens or none of it. The same rows or labels twice change nothing.

        Parameters
        ----------
        rows : table, path, iterator of batches or Spark DataFrame, optional
            Rows as they arrive, with their key and time.
        labels : table, path or Spark DataFrame, optional
            The key and one column of outcomes, for rows of any time. A label that comes again
            replaces the earlier one, and one that comes before its row waits for it.

        Returns
        -------
        Step
            With `action`, `changes`, `alerts` and `outlook`.
        """
        return self._change(lambda context: Update(context).run(rows, labels))

    def configure(self, **settings: Any) -> Step:
        """Change some settings, and fit again under them.

        Parameters
        ----------
        **settings
            `repairs` replaces all that were declared. They reach back to the feed's last break if
            they fit the rows since, and otherwise start with the next rows.
            `metric`, `columns`, `inputs_only`, `align_scores`, `positive_share`, `p`, `tails`,
            `unseen`, `batch_size`, `max_model_rows` and `force` are as for `adapt`.
            `label` names the outcome's column, if labels come with others.
            Rows are kept for `keep_batches` batches (120) or `keep_days` days (730), whichever
            ends first, and at most `batch_rows` (50,000) are kept of each batch.

        Returns
        -------
        Step
        """

        def change(context: Context) -> Step:
            state, own = context.state, {n: v for n, v in settings.items() if n != "repairs"}
            options = _with_settings(state.options, own, ())
            _check(options, state.schema, self._folder.version(0))
            is_outdated = state.is_outdated or options.settings != state.options.settings
            context.change(options=options, is_outdated=is_outdated)
            if "repairs" in settings:
                context.change(declared=_entries(settings["repairs"], state.schema) or ())
            for batch in state.batches if "metric" in settings else ():
                if batch.labels:
                    context.change_batch(batch, **realised(context, context.labels(batch.labels)))
            told = [f"The setting of {listed(settings)} was changed."] * bool(settings)
            return Update(context, told).run()

        return self._change(change)

    def rollback(self, version: int) -> Step:
        """Put an earlier adapter into service, and hold it there until `resume` is called.

        Updates go on storing rows and labels, and alert if the feed changes under the held adapter.

        Parameters
        ----------
        version : int
            As `history` numbers them. Version 0 is the frozen model by itself.

        Returns
        -------
        Step
        """

        def change(context: Context) -> Step:
            newest = context.state.n_versions
            is_whole = isinstance(version, int | np.integer) and not isinstance(version, bool)
            if not (is_whole and 0 <= version <= newest):
                raise InputError(f"There is no version {version!r}. They go from 0 to {newest}.")
            old = self._folder.version(context.state.in_service)
            context.change(in_service=int(version), is_held=True, is_bypassed=False)
            told = [f"Version {version} is held in service until the hold is lifted."]
            told += column_changes(old, self._folder.version(int(version)))
            return Update(context, told, "rolled back").run()

        return self._change(change)

    def resume(self) -> Step:
        """Lift the hold of a `rollback`, and fit an adapter for the feed as it is now.

        Returns
        -------
        Step
        """

        def change(context: Context) -> Step:
            if not context.state.is_held:
                return Update(context).run()
            context.change(is_held=False, is_outdated=True)
            return Update(context, ["The hold was lifted."]).run()

        return self._change(change)

    def forget(self, keys: Any) -> int:
        """Remove some keys' rows and labels from the folder. Adapters hold no key or row.

        Parameters
        ----------
        keys : a key, or a list of them

        Returns
        -------
        int
            How many rows were removed.
        """
        is_one = isinstance(keys, str) or not np.iterable(keys)
        hashes = hashes_of_values([keys] if is_one else keys)
        with self._folder.locked() as state:
            return forget(self._folder, state, hashes)

    def history(self) -> Any:
        """Give a row for each batch that ever came.

        Returns
        -------
        pandas.DataFrame
            With its `period`, `rows` and `labels`; the `action` and the `version` that followed;
            the `forecast` from `low` to `high`; the `frozen` and the `served` score on its labels;
            and the `breaks`, `mends`, `changes` and `alerts`.
        """
        return history.as_frame(history.batches(history.steps(self._folder, self._folder.state())))

    def report(self, path: FilePath | None = None) -> str:
        """Make the page of the deployment's history, which needs no network.

        Parameters
        ----------
        path : path or URL, optional
            Where to write it. A name that ends in .json gets its content as data.

        Returns
        -------
        str
            The text. A notebook shows it as a page.
        """
        from sourceward._report.page import as_deployment_page, write_report

        state = self._folder.state()
        summary = history.summary(self._folder, state, self._served(state))
        return write_report(summary, as_deployment_page, path)

    def __repr__(self) -> str:
        return f"Deployment({str(self.path)!r}, version {self.version} in service)"

    def _bound(self, model: Any) -> BlackBox:
        return dataclasses.replace(bind(self._folder.version(0), model), schema=self._schema)

    @cached_property
    def _source(self) -> Domain:
        return stored_source(self._folder, self._schema)

    def _served(self, state: State) -> Fitted:
        fitted = self._folder.version(state.in_service)
        return replace(fitted, errors=state.errors) if state.errors else fitted

    def _change(self, work: Callable[[Context], Any]) -> Any:
        if self._box is None:
            raise InputError("This needs the model. Open the folder with Deployment(path, model).")
        with self._folder.locked() as state:
            self._box.caller.meter.batch_size = state.options.settings.get("batch_size")
            result = work(context := Context(self._folder, state, self._box, self._source))
            self._folder.publish(self._served(context.state))
        return result


def _local(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike) or "://" in str(path):
        raise InputError(f"A deployment is a folder on a disk that can lock files; got {path!r}.")
    return Path(path).resolve()


def _with_settings(options: Options, given: Mapping[str, Any], fixed: tuple[str, ...]) -> Options:
    known = (*CHANGEABLE, *fixed, *LIMITS, "label", "repairs")
    for name, value in given.items():
        if name not in known:
            why = (
                "is set when it is created"
                if name in FIXED
                else f"is not among {listed(known, 30)}"
            )
            raise InputError(f"For a deployment, `{name}=` {why}.")
        is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
        if name in LIMITS and not (is_whole and value >= LIMITS[name]):
            raise InputError(f"`{name}=` must be an integer from {LIMITS[name]} up; got {value!r}.")
    plain = {name: _plain(name, value) for name, value in given.items()}
    own = {name: plain.pop(name) for name in (*LIMITS, "label") if name in plain}
    if not isinstance(own.get("label"), str | None):
        raise InputTypeError(f"`label=` takes the name of one column; got {own['label']!r}.")
    if "ignore" in plain:
        plain["ignore"] = names_in("ignore", plain["ignore"])
    settings = {
        name: value for name, value in (options.settings | plain).items() if value is not None
    }
    return replace(options, settings=settings, **own)


def _plain(name: str, value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, default=lambda own: own.tolist()))
    except (TypeError, AttributeError):
        raise InputTypeError(
            f"A deployment saves its settings, so `{name}=` must be plain text, numbers or lists."
        ) from None


def _check(options: Options, schema: Schema, first: Fitted) -> None:
    assert first.output is not None
    settings_of(options).check_fits(first.output)
    resolve_metric(options.settings.get("metric"), first.output)
    asked_for(schema, options.settings.get("columns"))


def _entries(repairs: Any, schema: Schema) -> Any:
    repairs = read_repairs(repairs) if isinstance(repairs, str | os.PathLike) else repairs
    given = Declared.of(repairs, schema).given
    return tuple((str(n), Suggestion.of("", own).entries) for n, own in given.items()) or None


def _first_version(
    model: Any, source: Any, options: Options, outcomes: Any
) -> tuple[Fitted, Domain]:
    """The adapter from the source to itself, and the source as that fit read it."""
    settings = {
        name: value
        for name, value in options.settings.items()
        if name in (*FIXED, "metric", "batch_size")
    }
    carried = source_label_argument(source, outcomes)
    headers = headers_of(source)
    beside = [options.key, options.label, *(carried.columns if carried else ())]
    ignored = [*settings.pop("ignore", ()), *(name for name in beside if name in headers)]
    with warnings.catch_warnings(action="ignore"):
        first = adapt(model, source, source, strategy="all", columns=[], ignore=ignored, **settings)
    fitted, box = first._to_share(), first._box
    assert box is not None
    if box.schema.is_positional:
        raise InputError(
            "A deployment needs columns with names. Give the source as a frame or a file."
        )
    request = request_like("source", "fit", box.schema, fitted.source_summaries)
    rows = read_domain(
        source, request.but(sample_seed=settings.get("random_state", 0), carried=carried)
    )
    findings = replace(fitted.findings, strategy="auto", notes=(), settings={})
    return replace(fitted, findings=findings), with_encoded_labels(
        rows, box.output
    ) if carried else rows


def _make(path: Path, state: State, first: Fitted, source: Domain) -> None:
    """Under another name until it is whole."""
    assert source.sample is not None
    folder = Folder(path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial"))
    outcomes = () if source.carried is None else source.carried.T
    columns = {f"{SOURCE_LABELS}{at}": own for at, own in enumerate(outcomes)}
    try:
        folder.path.mkdir()
        folder.make()
        folder.put_table(SOURCE, pa.table(arrow_columns(source.sample, state.schema) | columns))
        folder.put_adapter(version_name(0), first)
        folder.publish(first)
        folder.commit(state, None)
        folder.path.replace(path)
    except OSError as error:
        raise WriteError(f"Cannot make the folder {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)
