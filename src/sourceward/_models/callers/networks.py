"""torch modules and ONNX sessions."""

import threading
from functools import partial
from typing import Any

import numpy as np

from sourceward._errors import ModelError
from sourceward._files.expected import unmangled
from sourceward._models.callers.caller import Caller
from sourceward._tables import as_table, is_sparse
from sourceward._tables.building import numpy_column
from sourceward._tables.schema import ColumnType, Dtype

_TORCH_LOCK = threading.Lock()


def _matrix(rows: Any) -> Any:
    if is_sparse(rows):
        raise ModelError("This model takes dense input. Convert the rows with toarray() first.")
    return np.asarray(rows.to_numpy() if hasattr(rows, "to_numpy") else rows)


def torch_module(module: Any) -> Caller:
    return Caller(partial(_torch_scores, module))


def _torch_scores(module: Any, rows: Any) -> Any:
    # Dropout and batch statistics would make a row's result depend on its batch. The lock keeps
    # one thread from switching them on again while another is still scoring.
    with _TORCH_LOCK:
        if training := [part for part in module.modules() if part.training]:
            module.eval()
            try:
                return _forward(module, rows)
            finally:
                for part in training:
                    part.training = True
    return _forward(module, rows)


def _forward(module: Any, rows: Any) -> Any:
    import torch

    weight = next(module.parameters(), torch.zeros(()))
    cells = _matrix(rows).astype(np.float64)
    tensor = torch.tensor(cells, dtype=weight.dtype, device=weight.device)
    with torch.no_grad():
        return module(tensor).cpu().double().numpy()


_ONNX_DTYPES: dict[str, Dtype] = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(int64)": "int64",
    "tensor(int32)": "int32",
    "tensor(bool)": "bool",
    "tensor(string)": "text",
}


def onnx_session(session: Any) -> Caller:
    inputs, outputs = session.get_inputs(), session.get_outputs()
    dtypes = {spec.name: _ONNX_DTYPES.get(spec.type, "float32") for spec in inputs}

    def feed(rows: Any) -> dict[str, Any]:
        if len(inputs) == 1:
            return {
                name: _matrix(rows).astype(dtype.replace("text", "O"))
                for name, dtype in dtypes.items()
            }
        table = as_table(rows)
        return {spec.name: _onnx_input(table, spec, dtypes[spec.name]) for spec in inputs}

    def scores(rows: Any) -> Any:
        result = session.run([outputs[-1].name], feed(rows))[0]
        if not isinstance(result, list):
            return result
        caller.classes = np.array(list(result[0]))
        return np.array([list(row.values()) for row in result])

    caller = Caller(scores)
    if len(outputs) == 2 and "label" in outputs[0].name.lower():
        caller.labels = lambda rows: session.run([outputs[0].name], feed(rows))[0]
    if len(inputs) > 1:
        caller.columns, caller.mangles_names = list(dtypes), True
        caller.types = {
            name: ColumnType(name, "category" if dtype in ("text", "bool") else "number", dtype)
            for name, dtype in dtypes.items()
        }
    return caller


def _onnx_input(table: Any, spec: Any, dtype: Dtype) -> Any:
    (name,) = unmangled([spec.name], table.names)
    if dtype == "text":
        cells = numpy_column(table.levels(name), ColumnType(name, "category", "text"))
        values = np.where(cells == cells, cells, "")
    else:
        values = table.numbers(name).astype(dtype)
    return values[:, None] if len(spec.shape) == 2 else values
