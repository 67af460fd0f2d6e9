"""Join a saved adapter to a model again."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._errors import InputError, ModelError, SourcewardWarning, listed, warn
from sourceward._io.request import Request
from sourceward._models.black_box import BlackBox, by_labels_alone, open_black_box
from sourceward._models.callers import Caller, caller_of
from sourceward._models.callers.onnx import AmbiguousOutput
from sourceward._models.inference import Hints
from sourceward._models.outputs import Output
from sourceward._models.score_column import ScoreColumn, column_caller
from sourceward._profiles.levels import LevelProfile
from sourceward._results.fitted import Fitted
from sourceward._tables.levels import level_name
from sourceward._tables.schema import Schema
from sourceward._value import Floats

_HOW_TO_LOAD = {True: "Load it with no model.", False: "Give the model itself."}


def request_for(caller: Caller | None, role: str) -> Request:
    """For a model's source: the columns and types that it declares."""
    if caller is None:
        return Request(role)
    inputs = caller.inputs
    return Request(
        role,
        "fit",
        inputs.columns,
        types=inputs.types,
        levels=inputs.levels,
        codes=inputs.codes,
        markers=inputs.markers,
        mangled=inputs.mangles_names,
    )


def with_settled_levels(schema: Schema, caller: Caller, summaries: Any) -> Schema:
    """Where a model wants categorical dtypes but does not fully name their levels."""
    inputs = caller.inputs
    unsure = {name for name, column in inputs.types.items() if column.levels == ()}
    if inputs.settle is None or not unsure:
        return schema
    columns = tuple(
        inputs.settle(c, _levels_seen(summaries[c.name]))
        if c.name in unsure and c.levels is not None and c.name in schema.features
        else c
        for c in schema.columns
    )
    return replace(schema, columns=columns)


def _levels_seen(summary: Any) -> Sequence[str]:
    if isinstance(summary, LevelProfile):
        return summary.names
    return [str(level_name(value)) for value in summary.values]


def fingerprint_of(fitted: Fitted, box: BlackBox) -> Floats | None:
    try:
        with _about_made_up_rows():
            return box.scores(fitted.probe_rows()).ravel()
    except ModelError:  # Made-up rows can break a rule that the model enforces.
        return None


def bind(fitted: Fitted, model: Any) -> BlackBox:
    """The model, ready to call; with a warning if it is not the one that was adapted."""
    saved = fitted.output
    column = saved and saved.score_column
    if (model.column if isinstance(model, ScoreColumn) else None) != column:
        fitted_on = f"the scores in column {column!r}" if column else "no column of scores"
        raise InputError(f"This adapter was fitted on {fitted_on}. {_HOW_TO_LOAD[bool(column)]}")
    if saved and column:
        return BlackBox(column_caller(column, saved.to_logit), fitted.schema, saved)
    probe = fitted.probe_rows()
    caller = _caller_for(model, saved)
    if saved is None:
        schema = request_for(caller, "adapter").schema_for(fitted.schema, from_file=True)
        schema = with_settled_levels(schema, caller, fitted.source_summaries)
        return open_black_box(caller, schema, probe, Hints())
    output = saved
    if saved.form == "vote":
        caller = by_labels_alone(caller)
    else:
        # The same model in another wrapper, such as a booster, shapes its answers its own way.
        hints = Hints(saved.task, y=saved.classes if caller.labels else None)
        # An error is reported below, as a model that answers differently.
        with suppress(ValueError), _about_made_up_rows():
            found = open_black_box(caller, fitted.schema, probe, hints).output
            has_classes = caller.classes is not None or caller.labels is not None
            output = _shaped_like(saved, found, found.classes if has_classes else saved.classes)
        if caller.rule != "unknown" and not saved.threshold_is_given:
            decides = saved.scores_decide or caller.rule == "approximate"
            output = replace(output, threshold=caller.threshold, scores_decide=decides)
    with _about_made_up_rows():
        box = BlackBox(caller, fitted.schema, output).with_shortcut(probe)
    if fitted.fingerprint is None:
        return box
    answers = fingerprint_of(fitted, box)
    same_size = answers is not None and answers.shape == fitted.fingerprint.shape
    if not (same_size and np.allclose(answers, fitted.fingerprint, rtol=1e-4, atol=1e-5)):  # type: ignore[arg-type]
        warn(
            "This is not the model that the adapter was fitted with, or is not read as it was "
            "then: it scores test rows differently. Use the original model, or fit a new adapter."
        )
    return box


def _about_made_up_rows() -> Any:
    return warnings.catch_warnings(action="ignore", category=SourcewardWarning)


def _caller_for(model: Any, saved: Output | None) -> Caller:
    is_session = hasattr(model, "get_outputs")
    try:
        return caller_of(model, saved.name if saved and is_session else None)
    except AmbiguousOutput:
        if saved is None:
            raise
        # Release 1.0 took the last output, and did not record that. The fingerprint checks it.
        return caller_of(model, model.get_outputs()[-1].name)


def _shaped_like(saved: Output, found: Output, classes: tuple[Any, ...]) -> Output:
    if found.form == "vote" or (found.width, len(found.classes)) != (
        saved.width,
        len(saved.classes),
    ):
        return saved
    was_named = list(saved.classes) != list(range(len(saved.classes)))
    if was_named and list(map(level_name, classes)) != list(map(level_name, saved.classes)):
        warn(
            f"The adapter was fitted for the classes {listed(saved.classes, 10)}, but this "
            f"model's are {listed(classes, 10)}. Its own are used."
        )
    return replace(
        saved,
        own_width=found.own_width,
        predicts_labels=found.predicts_labels,
        classes=classes,
    )
