"""MLflow's generic models, which refuse any column that is not of their signature's type."""

from typing import Any

import numpy as np

from sourceward._models.callers.caller import Call, Caller, number_type
from sourceward._models.callers.estimators import estimator

_NUMBERS = {"double": "float64", "float": "float32", "integer": "int32", "long": "int64"}


def pyfunc(model: Any) -> Caller:
    caller, signature = estimator(model), model.metadata.get_input_schema()
    if signature is None or signature.is_tensor_spec() or not signature.has_input_names():
        return caller
    if all(spec.required and isinstance(spec.name, str) for spec in signature.inputs):
        caller.inputs.columns = signature.input_names()
    kinds = {spec.name: getattr(spec.type, "name", "") for spec in signature.inputs}
    dtypes = {name: _NUMBERS[kind] for name, kind in kinds.items() if kind in _NUMBERS}
    caller.inputs.types = {name: number_type(name) for name in dtypes}
    caller.scores = _in_dtypes(caller.scores, dtypes)
    return caller


def _in_dtypes(call: Call, dtypes: dict[Any, str]) -> Call:
    """Fractions and missing cells in an integer column are left for the model to refuse."""

    def cast(cells: Any, dtype: str) -> Any:
        if "float" in dtype:
            return cells.astype(dtype)
        whole, limits = cells.round(), np.iinfo(dtype)
        # A conversion may miss a whole number by its last digit.
        fits = ((whole - cells).abs() < 1e-9) & whole.between(limits.min, limits.max)
        return whole.astype(dtype) if fits.all() and not cells.hasnans else cells

    def called(rows: Any) -> Any:
        for name in filter(dtypes.__contains__, rows.columns if hasattr(rows, "iloc") else ()):
            if rows[name].dtype.kind in "fiu":
                rows[name] = cast(rows[name], dtypes[name])
        return call(rows)

    return called
