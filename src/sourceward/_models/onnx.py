"""ONNX sessions: how to call one, and how to copy it with any weights that lie beside its file."""

import copyreg
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sourceward._data import as_table
from sourceward._data.building import holds_exactly, numpy_column
from sourceward._data.schema import ColumnType, Dtype, unmangled
from sourceward._errors import InputError, ModelError, import_extra, listed
from sourceward._locations import Location, size_of
from sourceward._models.caller import Caller, dense_matrix

_DTYPES: dict[str, Dtype] = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(int64)": "int64",
    "tensor(int32)": "int32",
    "tensor(bool)": "bool",
    "tensor(string)": "text",
}
# What converters call the scores, from the surest sign to the least.
_SCORE_NAMES = (r".*prob(s|a|abilit.*)?", r"(output_)?(variable|logits?|scores?|predictions?)")
_CLASS_LIST = "class_labels"

# Each session's file, and the time at which the session was first seen.
_FILES: WeakKeyDictionary[Any, tuple[Path, float]] = WeakKeyDictionary()


class AmbiguousOutput(InputError):
    """A model has several outputs that could be its scores."""


def session(model: Any, output_name: str | None) -> Caller:
    _make_picklable(model)
    label, names = named_outputs(model, output_name)
    listed_names = [spec.name for spec in model.get_outputs()]
    has_class_list = len(listed_names) > 1 and _CLASS_LIST in listed_names

    def scores(rows: Any) -> Any:
        if has_class_list and caller.classes is None:
            caller.classes = model.run([_CLASS_LIST], next(_feeds(model, rows)))[0].ravel()
        results = _run(model, names, rows)
        if len(results) > 1:
            return np.column_stack(results)
        if not isinstance(results[0], list):
            return results[0]
        if not isinstance(results[0][0], dict):  # For each label, the chances of 0 and 1.
            return np.column_stack([chances[:, -1] for chances in results[0]])
        caller.classes = np.array(list(results[0][0]))
        return np.array([list(row.values()) for row in results[0]])

    caller = Caller(scores, sorts_classes=True, takes_any_table=True)
    if label is None and names == ["variable"]:  # As converters name a regression's output.
        caller.task = "regression"
    if label and [label] != names:
        caller.labels = lambda rows: _run(model, [label], rows)[0]
    if len(names) > 1:
        caller.classes = np.array([int(n[1:]) if n[0] == "i" else n[1:] for n in names])
    if len(inputs := model.get_inputs()) > 1:
        caller.inputs.columns, caller.inputs.mangles_names = [spec.name for spec in inputs], True
        for spec in inputs:
            is_level = _dtype(spec) in ("text", "bool")
            column = ColumnType(spec.name, "category" if is_level else "number", _dtype(spec))
            caller.inputs.types[spec.name] = column
    return caller


def named_outputs(model: Any, output_name: str | None) -> tuple[str | None, list[str]]:
    """The output that holds its classes, if any does, and those that hold its scores."""
    outputs = {spec.name: spec for spec in model.get_outputs()}
    if len(outputs) > 1:
        outputs.pop(_CLASS_LIST, None)
    label = _label_output(outputs) if len(outputs) > 1 else None
    if output_name is not None and output_name not in outputs:
        raise InputError(f"The model has no output {output_name!r}. It has {listed(outputs)}.")
    return label, [output_name] if output_name else _score_outputs(outputs, label)


def _label_output(outputs: dict[str, Any]) -> str | None:
    named = [
        name
        for name, spec in outputs.items()
        if re.search("label|class", name, re.IGNORECASE)
        and not re.search("float|double", spec.type)
    ]
    return named[0] if len(named) == 1 else None


def _score_outputs(outputs: dict[str, Any], label: str | None) -> list[str]:
    names = [name for name in outputs if name != label]
    # skl2onnx can give each class an output of its own, named i0, i1 or sred, sgreen.
    flat = all(len(outputs[name].shape) == 1 for name in names)
    by_class = any(all(re.fullmatch(mark, n) for n in names) for mark in (r"i-?\d+", "s.+"))
    if len(names) == 1 or (label and flat and by_class):
        return names
    for pattern in _SCORE_NAMES:
        if len(found := [n for n in names if re.fullmatch(pattern, n, re.IGNORECASE)]) == 1:
            return found
    raise AmbiguousOutput(
        f"The model has the outputs {listed(names)}, and does not say which is its score. "
        "Name it with `output_name=`."
    )


def _run(model: Any, names: list[str], rows: Any) -> list[Any]:
    runs = [model.run(names, feed) for feed in _feeds(model, rows)]
    joined = [
        [row for part in parts for row in part]
        if isinstance(parts[0], list)
        else np.concatenate(parts)
        for parts in zip(*runs, strict=True)
    ]
    return [result[: len(rows)] if _batch_size(model) else result for result in joined]


def _batch_size(model: Any) -> int | None:
    sizes = [spec.shape[0] for spec in model.get_inputs() if spec.shape]
    return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def _feeds(model: Any, rows: Any) -> Iterator[dict[str, Any]]:
    """One feed, or as many as a fixed batch size needs, the last filled up with repeated rows."""
    inputs = model.get_inputs()
    if len(inputs) == 1:
        feed = {inputs[0].name: _typed(dense_matrix(rows), inputs[0])}
    else:
        table = as_table(rows)
        feed = {spec.name: _column(table, spec) for spec in inputs}
    if (size := _batch_size(model)) is None:
        yield feed
        return
    for start in range(0, len(rows), size):
        at = np.minimum(np.arange(start, start + size), len(rows) - 1)
        yield {name: cells[at] for name, cells in feed.items()}


def _column(table: Any, spec: Any) -> Any:
    (name,) = unmangled([spec.name], table.names)
    if _dtype(spec) == "text":
        cells = numpy_column(table.levels(name), ColumnType(name, "category", "text"))
        values = np.where(cells == cells, cells, "")
    else:
        values = _typed(table.numbers(name), spec)
    return values[:, None] if len(spec.shape) == 2 else values


def _dtype(spec: Any) -> Dtype:
    return _DTYPES.get(spec.type, "float32")


def _typed(cells: Any, spec: Any) -> Any:
    dtype = "float16" if spec.type == "tensor(float16)" else _dtype(spec).replace("text", "O")
    if dtype in ("int64", "int32", "bool") and not holds_exactly(cells, dtype):
        raise ModelError(
            f"The model's input {spec.name!r} takes {dtype}, which cannot hold the missing cells "
            "or fractions in these rows. Fill or round them first."
        )
    return cells.astype(dtype)


def side_files(graph: Any) -> list[str]:
    """The files beside a ModelProto's own that hold its weights."""
    # ONNX has no public walk that also covers subgraphs and functions.
    tensors = import_extra("onnx.external_data_helper", "onnx")._get_all_tensors(graph)
    outside = (tensor for tensor in tensors if tensor.data_location == tensor.EXTERNAL)
    return sorted({e.value for t in outside for e in t.external_data if e.key == "location"})


def whole_graph(file: Location) -> bytes:
    """An ONNX file's content, with any weights from the files beside it."""
    content = file.read_bytes()
    if not (names := _side_files_of(content)):
        return content
    onnx = import_extra("onnx", "onnx")
    graph = onnx.load_from_string(content)
    beside = {name: file.parent / name for name in names}
    if absent := [n for n, side in beside.items() if not (_is_below(n) and side.is_file())]:
        raise InputError(f"{file} has its weights in {listed(absent)}. Put that file beside it.")
    if len(content) + sum(map(size_of, beside.values())) > onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError(
            f"{file} and its weights are over the 2 GB that one ONNX graph can hold. Keep them as "
            "local files, and wrap the model in a function that opens it where it runs."
        )
    with tempfile.TemporaryDirectory() as folder:
        for name, side in beside.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(side.read_bytes())
        onnx.load_external_data_for_model(graph, folder)
    return bytes(graph.SerializeToString())


def _side_files_of(content: bytes) -> list[str]:
    is_onnx = content[4:8] != b"ORTM"  # The runtime's own format is always whole.
    return side_files(import_extra("onnx", "onnx").load_from_string(content)) if is_onnx else []


def _is_below(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def _make_picklable(model: Any) -> None:
    """For Spark's executors and for pickled adapters. A session keeps only its file's path."""
    copyreg.pickle(type(model), _reduced)
    if model._model_path and model not in _FILES:
        _FILES[model] = Path(model._model_path).absolute(), time.time()


def _reduced(model: Any) -> tuple[Any, ...]:
    _make_picklable(model)
    if model not in _FILES:
        if names := _side_files_of(model._model_bytes):
            raise InputError(
                f"The ONNX session cannot be copied, since its weights are in {listed(names)}. "
                "Open it from the path of its file, so that they can be found."
            )
        return _opened, (model._model_bytes,)
    file, seen = _FILES[model]
    _check_unchanged(file, seen)
    for name in _side_files_of(file.read_bytes()):
        _check_unchanged(file.parent / name, seen)
    return _opened, (whole_graph(file),)


def _check_unchanged(file: Path, since: float) -> None:
    if not file.is_file() or since < file.stat().st_mtime <= time.time():
        raise InputError(
            f"The ONNX session cannot be copied, since its file {file} is gone or has changed. "
            "Open the session again, and load the adapter with it."
        )


def _opened(content: bytes) -> Any:
    model = import_extra("onnxruntime", "onnx").InferenceSession(content)
    _make_picklable(model)
    return model
