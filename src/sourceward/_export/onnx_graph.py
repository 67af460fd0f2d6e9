"""The maps as an ONNX model, alone or joined in front of the user's."""

import os
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from sourceward._errors import InputError, listed
from sourceward._export.onnx_nodes import PREFIX, Nodes
from sourceward._export.support import (
    arrives_as,
    check_exportable,
    has_long_codes,
    leaves_as,
    read_features,
)
from sourceward._io.expected import unmangled
from sourceward._results.fitted import Fitted
from sourceward._tables.schema import ColumnType, Name
from sourceward._transport.numbers import NumberMap

OPSET, OLDEST_OPSET, ML_OPSET, IR_VERSION = 18, 13, 2, 9
_TYPES = {"text": TensorProto.STRING, "bool": TensorProto.BOOL, "number": TensorProto.DOUBLE}


def to_onnx(fitted: Fitted, model: Any) -> Any:
    check_exportable(fitted, with_model=model is not None)
    if long := [name for name in read_features(fitted) if has_long_codes(fitted, name)]:
        raise InputError(
            f"Column {listed(long)} holds codes too long for the doubles that the graph computes "
            "in. Fit with them as text, or export SQL."
        )
    exported = _alone(fitted) if model is None else _joined(fitted, _opened(model))
    if fitted.inputs.stochastic:
        exported.doc_string += (
            " Stochastic levels are drawn from a hash of the row, as transform draws them."
        )
    onnx.checker.check_model(exported)
    return exported


def _alone(fitted: Fitted) -> Any:
    """One matrix if the source was one, and otherwise a flat input and output for each column."""
    schema = fitted.schema
    if schema.is_positional:
        ports = [
            (
                helper.make_tensor_value_info(
                    "X", _type_of(schema.columns[0], "number"), [None, len(schema.names)]
                ),
                schema.names,
            )
        ]
    else:
        ports = [
            (
                helper.make_tensor_value_info(str(c.name), _type_of(c, leaves_as(c)), [None]),
                [c.name],
            )
            for c in schema.columns
            if c.kind in ("number", "category")
        ]
    nodes, inputs = _mapping(fitted, ports, [f"adapted/{port.name}" for port, _ in ports])
    outputs = [helper.make_value_info(f"adapted/{port.name}", port.type) for port, _ in ports]
    graph = helper.make_graph(nodes.nodes, "sourceward", inputs, outputs, nodes.constants)
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="sourceward"
    )


def _joined(fitted: Fitted, model: Any) -> Any:
    """The model keeps its inputs' names and shapes, and its outputs."""
    graph, names = model.graph, fitted.schema.names
    weights = {tensor.name for tensor in graph.initializer}
    wanted = [port for port in graph.input if port.name not in weights]
    if len(wanted) == 1 and len(names) > 1:
        shape = wanted[0].type.tensor_type.shape.dim
        if len(shape) != 2 or shape[1].dim_value not in (0, len(names)):
            raise InputError(
                f"The model's input is not a matrix of the adapter's {len(names)} columns."
            )
        ports = [(wanted[0], names)]
    else:
        columns = names if len(names) == 1 else unmangled([port.name for port in wanted], names)
        if len(columns) != len(wanted) or not set(columns) <= set(names):
            raise InputError(
                f"The model's inputs {listed(p.name for p in wanted)} are not the adapter's "
                "columns."
            )
        ports = [(port, [name]) for port, name in zip(wanted, columns, strict=True)]
    renamed = {port.name: f"{PREFIX}adapted/{port.name}" for port in wanted}
    nodes, inputs = _mapping(fitted, ports, list(renamed.values()))
    _rename_uses(graph, renamed)
    stale = [info for info in graph.value_info if info.name not in renamed]
    inputs += [port for port in graph.input if port.name in weights]
    model.graph.CopyFrom(
        helper.make_graph(
            [*nodes.nodes, *graph.node],
            graph.name,
            inputs,
            graph.output,
            [*nodes.constants, *graph.initializer],
            value_info=stale,
            sparse_initializer=graph.sparse_initializer,
        )
    )
    return model


def _mapping(
    fitted: Fitted, ports: list[tuple[Any, list[Name]]], outputs: list[str]
) -> tuple[Nodes, list[Any]]:
    """Nodes that give each port's tensor under its name in `outputs`, and their own inputs."""
    nodes, inputs, columns = Nodes(), [], {}
    for port, names in ports:
        arriving = _arriving_port(fitted, port, names)
        inputs.append(arriving)
        is_text = arriving.type.tensor_type.elem_type == TensorProto.STRING
        whole = port.name if is_text else nodes.op("Cast", port.name, to=TensorProto.DOUBLE)
        for at, name in enumerate(names):
            one = nodes.op("Gather", whole, np.int64(at), axis=1) if len(names) > 1 else whole
            columns[name] = nodes.op("Reshape", one, np.array([-1]))
            if is_text:
                nodes.texts.add(columns[name])
                nodes.spellings[columns[name]] = fitted.schema.types[name].spellings
    mapped = columns | _mapped_columns(fitted, nodes, columns)
    for (port, names), output in zip(ports, outputs, strict=True):
        if not set(names) & set(fitted.inputs.maps):
            nodes.op("Identity", port.name, output=output)
            continue
        stacked = nodes.op(
            "Concat", *(nodes.op("Reshape", mapped[n], np.array([-1, 1])) for n in names), axis=1
        )
        shaped = nodes.op("Reshape", stacked, nodes.op("Shape", port.name))
        kind = port.type.tensor_type.elem_type
        if kind == TensorProto.STRING:
            nodes.op("Identity", shaped, output=output)
        else:
            nodes.op("Cast", shaped, output=output, to=kind)
    return nodes, inputs


def _mapped_columns(fitted: Fitted, nodes: Nodes, columns: dict[Name, str]) -> dict[Name, str]:
    inputs, mapped = fitted.inputs, {}
    keyed = [column.name for column in inputs.row_hash.columns] if inputs.stochastic else []
    if absent := [name for name in keyed if name not in columns]:
        raise InputError(
            f"The draws read column {listed(absent)}, which the model does not take. "
            "Fit again with the model."
        )
    key = nodes.keys(inputs.row_hash, columns) if inputs.stochastic else ""
    for name, column_map in inputs.maps.items():
        if name in columns and isinstance(column_map, NumberMap):
            marker = inputs.schema.types[name].missing_marker
            mapped[name] = nodes.numbers(columns[name], column_map, marker)
        elif name in columns and not isinstance(column_map, NumberMap):
            rolled = nodes.roll(key, *inputs.row_hash.coefficients(name)) if column_map.is_stochastic else None
            mapped[name] = nodes.levels(
                columns[name], column_map, rolled, inputs.schema.types[name].dtype == "text"
            )
    return mapped


def _arriving_port(fitted: Fitted, port: Any, names: list[Name]) -> Any:
    """The target may hold fractions where the source held integers, or text where it held codes."""
    kind = port.type.tensor_type.elem_type
    texts = [name for name in names if arrives_as(fitted, name) == "text"]
    if len(names) > 1 and (texts or kind == TensorProto.STRING):
        raise InputError(
            f"Column {listed(texts or names)} holds text, which one matrix cannot. "
            "Use an input for each column."
        )
    arriving = helper.make_value_info(port.name, port.type)
    if names[0] in fitted.inputs.maps or len(names) > 1:
        if texts:
            arriving.type.tensor_type.elem_type = TensorProto.STRING
        elif kind in (TensorProto.INT32, TensorProto.INT64) and any(
            isinstance(fitted.inputs.maps.get(n), NumberMap) for n in names
        ):
            arriving.type.tensor_type.elem_type = TensorProto.DOUBLE
    return arriving


def _type_of(column: ColumnType, spelled: str) -> int:
    return TensorProto.FLOAT if column.dtype == "float32" else _TYPES[spelled]


def _opened(model: Any) -> Any:
    """A copy of the model, at operator versions that the maps can share."""
    try:
        is_path = isinstance(model, str | os.PathLike)
        copy = onnx.load(model) if is_path else onnx.load_from_string(model.SerializeToString())
        versions = {opset.domain: opset.version for opset in copy.opset_import}
        if versions.get("", OLDEST_OPSET) < OLDEST_OPSET:
            copy = onnx.version_converter.convert_version(copy, OLDEST_OPSET)
    except Exception as error:
        raise InputError(
            f"The model must be an ONNX file or ModelProto of opset {OLDEST_OPSET} or later: "
            f"{error}"
        ) from error
    if versions.get("ai.onnx.ml") == 1 and any(
        node.op_type == "LabelEncoder" for node in copy.graph.node
    ):
        raise InputError(
            "The model uses the first version of LabelEncoder. Convert it at a later opset."
        )
    versions[""] = max(versions.get("", OPSET), OLDEST_OPSET)
    versions["ai.onnx.ml"] = max(versions.get("ai.onnx.ml", 0), ML_OPSET)
    del copy.opset_import[:]
    copy.opset_import.extend(helper.make_opsetid(*opset) for opset in versions.items())
    copy.ir_version = max(copy.ir_version, 7)
    return copy


def _rename_uses(graph: Any, renamed: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        for attribute in node.attribute:
            for inner in [attribute.g, *attribute.graphs]:
                _rename_uses(inner, renamed)
