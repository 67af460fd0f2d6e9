"""MLflow's generic models, which refuse any column that is not of their signature's type."""

from typing import Any

from sourceward._models.callers.caller import Caller, number_type
from sourceward._models.callers.estimators import estimator
from sourceward._tables.schema import Dtype

_NUMBERS: dict[str, Dtype] = {
    "double": "float64",
    "float": "float32",
    "integer": "int32",
    "long": "int64",
}


def pyfunc(model: Any) -> Caller:
    caller, signature = estimator(model), model.metadata.get_input_schema()
    if signature is None or signature.is_tensor_spec() or not signature.has_input_names():
        return caller
    if all(spec.required and isinstance(spec.name, str) for spec in signature.inputs):
        caller.inputs.columns = signature.input_names()
    for spec in signature.inputs:
        if dtype := _NUMBERS.get(getattr(spec.type, "name", "")):
            caller.inputs.types[spec.name] = number_type(spec.name, dtype)
    return caller
