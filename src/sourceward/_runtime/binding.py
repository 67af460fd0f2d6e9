"""Join a saved adapter to a model again."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile
from sourceward._data.levels import level_name
from sourceward._data.request import Request
from sourceward._data.schema import ColumnType, Schema
from sourceward._data.table import Table
from sourceward._errors import InputError, ModelError, listed
from sourceward._models.black_box import BlackBox, by_labels_alone, open_black_box
from sourceward._models.caller import Caller, ScoreColumn, column_caller
from sourceward._models.inference import Hints
from sourceward._models.libraries import caller_of
from sourceward._models.onnx import AmbiguousOutput
from sourceward._models.outputs import Output
from sourceward._runtime.fitted import Fitted

_HOW_TO_LOAD = {True: "Load it with no model.", False: "Give the model itself."}
_NO_FINGERPRINT = (
    "The model takes none of the made-up rows that it would be recognised by, so `load` cannot "
    "tell it from another model."
)
_OTHER_MODEL = (
    "This is not the model that the adapter was fitted with, or is not read as it was then: {}. "
    "Use the original model, or fit a new adapter. To use this one all the same, pass "
    "`other_model=True`."
)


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
        absent_is_missing=inputs.absent_is_missing,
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


def with_the_models_levels(schema: Schema, caller: Caller) -> Schema:
    """A dtype is saved without its rare levels, which a model that names its own gives back."""

    def whole(column: ColumnType) -> ColumnType:
        declared = caller.inputs.types.get(column.name)
        if column.levels is None or declared is None or not declared.levels:
            return column
        is_part = set(column.levels) < set(declared.levels)
        return replace(column, levels=declared.levels) if is_part else column

    return replace(schema, columns=tuple(map(whole, schema.columns)))


def _levels_seen(summary: Any) -> Sequence[str]:
    if isinstance(summary, LevelProfile):
        return summary.names
    return [str(level_name(value)) for value in summary.values]


def with_fingerprint(fitted: Fitted, box: BlackBox) -> Fitted:
    """Made-up rows can break a rule that the model enforces, so only those that it takes count."""
    probe, probed = fitted.probe_rows(), None
    # Once saved, the made-up rows would hold the names of such objects instead.
    scores = None if box.caller.inputs.objects else box.scores_if_accepted(probe)
    if scores is None and not box.caller.inputs.objects:
        each = (box.scores_if_accepted(probe.take(np.array([at]))) for at in range(probe.n_rows))
        taken = {at: own for at, own in enumerate(each) if own is not None}
        scores, probed = np.vstack([*taken.values()]) if taken else None, tuple(taken)
    if scores is not None:
        return replace(fitted, fingerprint=scores.ravel(), probed=probed)
    findings = replace(fitted.findings, notes=(*fitted.findings.notes, _NO_FINGERPRINT))
    return replace(fitted, findings=findings)


def bind(fitted: Fitted, model: Any, other_model: bool = False) -> BlackBox:
    """The model, ready to call. It must be the one that was adapted, unless `other_model`."""
    saved = fitted.output
    column = saved and saved.score_column
    if (model.column if isinstance(model, ScoreColumn) else None) != column:
        fitted_on = f"the scores in column {column!r}" if column else "no column of scores"
        raise InputError(f"This adapter was fitted on {fitted_on}. {_HOW_TO_LOAD[bool(column)]}")
    if saved and column:
        return BlackBox(column_caller(column, saved.to_logit), fitted.schema, saved)
    probe = fitted.probe_rows()
    caller = _caller_for(model, saved)
    caller.meter.batch_size = fitted.batch_size
    schema = with_the_models_levels(fitted.schema, caller)
    if saved is None:
        schema = request_for(caller, "adapter").schema_for(schema, from_file=True)
        schema = with_settled_levels(schema, caller, fitted.source_summaries)
        return open_black_box(caller, schema, probe, Hints())[0]
    output = saved
    if saved.form == "vote":
        caller = by_labels_alone(caller)
    else:
        # The same model in another wrapper, such as a booster, shapes its answers its own way.
        hints = Hints(saved.task, y=saved.classes if caller.labels else None)
        # An error is reported below, as a model that answers differently.
        with suppress(ValueError):
            found = open_black_box(caller, schema, probe, hints)[0].output
            has_classes = caller.classes is not None or caller.labels is not None
            output = _shaped_like(saved, found, found.classes if has_classes else saved.classes)
        if caller.rule != "unknown" and not saved.threshold_is_given:
            decides = saved.scores_decide or caller.rule == "approximate"
            output = replace(output, threshold=caller.threshold, scores_decide=decides)
    box = BlackBox(caller, schema, output).with_shortcut(probe)
    if not other_model:
        _refuse_another_model(fitted, box, probe)
    return box


def _refuse_another_model(fitted: Fitted, box: BlackBox, probe: Table) -> None:
    assert fitted.output is not None
    saved, classes = fitted.output.classes, box.output.classes
    was_named = list(saved) != list(range(len(saved)))
    if was_named and list(map(level_name, classes)) != list(map(level_name, saved)):
        change = f"its classes are {listed(classes, 10)}, and were {listed(saved, 10)}"
        raise InputError(_OTHER_MODEL.format(change))
    if fitted.fingerprint is None:
        return
    try:
        answers = box.scores(probe).ravel()
    except ModelError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise ModelError(_OTHER_MODEL.format(f"it fails on test rows ({cause})")) from error
    is_same_size = answers.shape == fitted.fingerprint.shape
    if not (is_same_size and np.allclose(answers, fitted.fingerprint, rtol=1e-4, atol=1e-5)):
        raise InputError(_OTHER_MODEL.format("it scores test rows differently"))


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
    return replace(
        saved,
        own_width=found.own_width,
        predicts_labels=found.predicts_labels,
        classes=classes,
        quantiles=saved.quantiles or found.quantiles,
    )
