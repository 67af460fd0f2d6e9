"""ONNX graphs in one piece, with the weights that may lie in files beside them."""

import copyreg
import tempfile
import time
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from sourceward._errors import InputError, import_extra, listed
from sourceward._locations import Location, size_of

# Each session's file, and the time at which the session was first seen.
_FILES: WeakKeyDictionary[Any, tuple[Path, float]] = WeakKeyDictionary()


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


def make_picklable(model: Any) -> None:
    """For Spark's executors and for pickled adapters. A session keeps only its file's path."""
    copyreg.pickle(type(model), _reduced)
    if model._model_path and model not in _FILES:
        _FILES[model] = Path(model._model_path).absolute(), time.time()


def _reduced(model: Any) -> tuple[Any, ...]:
    make_picklable(model)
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
    make_picklable(model)
    return model
