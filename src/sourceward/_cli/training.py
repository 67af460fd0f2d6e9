"""Files in and out of a trained classifier."""

from typing import Any

from sourceward._api.labels import column_values
from sourceward._api.loading import load
from sourceward._classifiers.absence import FeatureAbsenceClassifier
from sourceward._data import concatenate
from sourceward._data.request import Request, request_like
from sourceward._data.table import Table
from sourceward._errors import InputError, require_columns
from sourceward._io.batches import predicted_file
from sourceward._io.inputs import Batches
from sourceward._io.table_file import TableFile, is_svmlight, read_svmlight
from sourceward._io.writing import write_batches
from sourceward._models.black_box import BlackBox
from sourceward._models.libraries import caller_of
from sourceward._models.outputs import Output
from sourceward._runtime import saving
from sourceward._runtime.maps import RowHash
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import Predictor


def read_source(
    file: TableFile, label: str | None, weight: str | None, codes: list[str], ignored: list[str]
) -> tuple[Any, Any, Any]:
    """The rows, their labels and any weights."""
    if is_svmlight(file.path):
        if weight or codes or ignored:
            raise InputError(
                "An svmlight file has no column names for --sample-weight, --categorical or "
                "--ignore. Leave them out."
            )
        return *read_svmlight(file.path), None
    if label is None:
        raise InputError("Name the source's outcome with --label COLUMN.")
    named = [label, weight] if weight else [label]
    request = Request("source", categorical=codes, ignored=[*ignored, *named], also=named)
    tables = list(batches := Batches(file, request))
    require_columns([*named, *ignored], tables[0].names, str(file.path))
    schema = request.schema_for(tables[0].schema(), from_file=True)
    schema = schema.with_percentages(batches.percentages)
    rows = concatenate([table.compact(schema) for table in tables], schema)
    return rows, column_values(tables, label), column_values(tables, weight) if weight else None


def read_target(file: TableFile, source: Any) -> Any:
    if saving.is_saved(file.path):
        return load(file.path)
    if not isinstance(source, Table):
        return read_svmlight(file.path, source.shape[1])[0]
    schema = source.schema()
    levels = {c.name: source.levels(c.name).names for c in schema.columns if c.kind == "category"}
    batches = Batches(file, request_like("target", "fit", schema, {}, levels))
    return concatenate([table.compact(schema) for table in batches], schema)


def predict_trained(saved: str, file: TableFile, output: str) -> int:
    model = load(saved)
    if not isinstance(model, FeatureAbsenceClassifier):
        raise InputError(f"{saved} holds no model. Name the one that it adapts with --model.")
    encoding, classes = model._encoding, tuple(model.classes_.tolist())
    width, has_chances = len(model.coef_), hasattr(model, "predict_proba")
    answers = Output(
        "binary" if width == 1 else "multiclass",
        "probability" if has_chances else "margin",
        width,
        len(classes) if has_chances or width > 1 else 0,
        predicts_labels=True,
        classes=classes,
    )
    box = BlackBox(caller_of(model), encoding.schema, answers)
    unadapted = Predictor(Plan(encoding.schema, RowHash(0)), box)
    request = request_like("rows", "serve", encoding.schema, {}, encoding.known_levels)
    return write_batches(output, predicted_file(unadapted, file, request))
