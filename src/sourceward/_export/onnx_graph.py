"""A plan as an ONNX model: its row steps alone, or the whole plan around the user's model.

The row steps go before the model, and the score steps behind it. Its outputs keep their names.
"""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from sourceward._data.schema import ColumnType, Name, unmangled
from sourceward._errors import InputError, import_extra, listed
from sourceward._export.lowering import (
    Lowered,
    arriving_cell,
    check_one_call,
    check_rows_alone,
    has_long_codes,
    lowered,
    lowered_scores,
    nodes_in,
)
from sourceward._export.onnx_renderer import PREFIX, OnnxRenderer, rename_uses
from sourceward._locations import locate
from sourceward._models.onnx import named_outputs, side_files, whole_graph
from sourceward._models.outputs import Output
from sourceward._runtime.binding import bind
from sourceward._runtime.expressions import Arriving, Constant, Expression, ScoreScope, choose
from sourceward._runtime.fitted import Fitted

VOTE_ERROR = 1e-5

OPSET, OLDEST_OPSET, ML_OPSET, IR_VERSION = 18, 13, 2, 9
_TYPES = {"text": TensorProto.STRING, "bool": TensorProto.BOOL, "float32": TensorProto.FLOAT}
_INTEGERS = TensorProto.INT32, TensorProto.INT64

# A tensor, and the columns that it holds.
Port = tuple[Any, list[Name]]


class ScoreTail:
    """Takes the model's own outputs under other names, and gives corrected ones under theirs."""

    def __init__(self, fitted: Fitted, rows: Lowered, model: Any) -> None:
        session = import_extra("onnxruntime", "onnx").InferenceSession(model.SerializeToString())
        # This also warns if the graph does not answer as the model that was adapted.
        self._output = bind(fitted, session).output
        self._graph, self._ports = model.graph, {port.name: port for port in model.graph.output}
        self._label, names = named_outputs(session, self._output.name)
        self._zipping = next((n for n in model.graph.node if n.output[:] == names), None)
        if self._zipping is not None and self._zipping.op_type != "ZipMap":
            self._zipping = None
        is_tensor = self._ports[names[0]].type.HasField("tensor_type")
        if len(names) > 1 or not (is_tensor or self._zipping):
            raise InputError(
                f"The model's scores, {listed(names)}, are not one tensor, so they cannot be "
                "corrected in the graph. Convert it with `options={'zipmap': False}`."
            )
        self._name, saved = names[0], fitted.output
        assert saved is not None
        if self._label and saved.link.has_threshold and not saved.scores_decide:
            raise InputError(
                f"The model's rule for {self._label!r} is not known, so it cannot be applied to "
                "corrected scores. Fit again with the model's `threshold=`."
            )
        self.given = [
            Arriving("number", ColumnType(f"{PREFIX}score{at}", "number", "float64"))
            for at in range(max(self._output.own_width, 1))
        ]
        scope = ScoreScope(saved, rows.prepared, rows.repaired, rows.site)
        answer = _from_answer(self.given, saved)
        if saved.form == "probability" and _sums_votes(model.graph):
            answer = list(map(_unanimous, answer))
        scores = lowered_scores(fitted.plan, answer, scope)
        self._answers = _to_answer(list(scores), saved, len(self.given))
        self._decisions = list(scope.decisions(scores)) if self._label else []

    @property
    def roots(self) -> list[Expression]:
        return [*self._answers, *self._decisions]

    def attach(self, nodes: OnnxRenderer) -> None:
        """`nodes` has rendered the row steps, and any arriving columns that the scores read."""
        own = {name: f"{PREFIX}frozen/{name}" for name in (self._name, self._label) if name}
        zipping = self._zipping and helper.make_node("ZipMap", [], [], domain="ai.onnx.ml")
        if self._zipping is not None and zipping is not None:
            zipping.attribute.extend(self._zipping.attribute)
        rename_uses(self._graph, own)
        for node in self._graph.node:
            node.output[:] = [own.get(name, name) for name in node.output]
        raw = own[self._name] if self._zipping is None else self._zipping.input[0]
        wide = nodes.op("Cast", raw, to=TensorProto.DOUBLE)
        matrix = nodes.op("Reshape", wide, np.array([-1, len(self.given)]))
        for at, cell in enumerate(self.given):
            nodes.tensors[cell] = nodes.op("Gather", matrix, np.int64(at), axis=1)
        nodes.render(self.roots, nodes.tensors.__getitem__)
        answers = nodes.op("Reshape", nodes.stacked(self._answers), nodes.op("Shape", raw))
        if zipping is None:
            nodes.op("Cast", answers, output=self._name, to=self._kind(self._name))
        else:
            zipping.input.append(nodes.op("Cast", answers, to=TensorProto.FLOAT))
            zipping.output.append(self._name)
            nodes.nodes.append(zipping)
        if self._label:
            self._attach_label(nodes, self._label, own[self._label])

    def _attach_label(self, nodes: OnnxRenderer, name: str, frozen: str) -> None:
        chosen = nodes.op("Reshape", nodes.stacked(self._decisions), nodes.op("Shape", frozen))
        classes = self._output.classes
        if self._kind(name) == TensorProto.STRING:
            nodes.op("Gather", np.array(list(map(str, classes)), object), chosen, output=name)
            return
        if classes and not any(isinstance(label, str) for label in classes):
            chosen = nodes.op("Gather", np.array(classes, np.int64), chosen)
        nodes.op("Cast", chosen, output=name, to=self._kind(name))

    def _kind(self, name: str) -> int:
        return self._ports[name].type.tensor_type.elem_type


def _sums_votes(graph: Any) -> bool:
    return any(
        node.op_type == "TreeEnsembleClassifier"
        and all(a.s == b"NONE" for a in node.attribute if a.name == "post_transform")
        for node in graph.node
    )


def _unanimous(chance: Expression) -> Expression:
    """A forest's sum in float32 misses 0 and 1 by a hair, and a logit would magnify that."""
    high = choose(chance.combined("at_most", 1 - VOTE_ERROR), chance, Constant("number", 1.0))
    return choose(chance.combined("at_most", VOTE_ERROR), Constant("number", 0.0), high)


def _from_answer(answer: list[Arriving], output: Output) -> list[Expression]:
    if not output.link.has_positive or len(answer) == 1:
        return list(answer)
    return [answer[1] - answer[0] if output.form == "margin" else answer[1]]


def _to_answer(scores: list[Expression], output: Output, width: int) -> list[Expression]:
    if len(scores) == width:
        return scores
    (score,) = scores
    return [score * -0.5, score * 0.5] if output.form == "margin" else [score * -1.0 + 1.0, score]


def to_onnx(fitted: Fitted, model: Any) -> Any:
    if fitted.output and fitted.output.score_column:
        raise InputError("A column of scores is no model to put in a graph. Export SQL.")
    if parsed := [n for route in fitted.plan.routes for n, own in route.readers.items() if own]:
        raise InputError(
            f"ONNX cannot hold Parse, which reads the numbers of {listed(dict.fromkeys(parsed))} "
            "from text. Export SQL, or read them before the graph and fit on the result."
        )
    rows, plan, tail = lowered(fitted), fitted.plan, None
    if model is None:
        check_rows_alone(fitted)
        if plan.score_steps:
            raise InputError(
                "The adapter changes the model's scores too, which a graph of the rows alone would "
                "leave out. Give `model=`, or fit again with `inputs_only=True`."
            )
    else:
        check_one_call(plan, fitted.output)
        model = _opened(model)
        has_threshold = fitted.output and fitted.output.threshold_is_given
        tail = ScoreTail(fitted, rows, model) if plan.score_steps or has_threshold else None
    cells = rows.repaired.cells
    roots = [*cells.values(), *(tail.roots if tail else ())]
    read = [node for node in nodes_in(roots) if isinstance(node, Arriving)]
    if long := [cell.column.name for cell in read if has_long_codes(cell.column, cell.levels)]:
        raise InputError(
            f"Column {listed(long)} holds codes too long for the doubles that the graph computes "
            "in. Fit with them as text, or export SQL."
        )
    exported = _alone(fitted, cells) if model is None else _joined(fitted, cells, model, tail)
    if fitted.plan.stochastic:
        exported.doc_string += (
            " Stochastic levels are drawn from a hash of the row, as transform draws them."
        )
    try:
        onnx.checker.check_model(exported)
    except onnx.checker.ValidationError as error:
        raise InputError(
            f"The graph is not valid: {error}\nIf a name is taken twice, rename that column, or "
            "give the model itself and not an earlier export."
        ) from error
    return exported


def _alone(fitted: Fitted, cells: dict[Name, Expression]) -> Any:
    """One matrix if the source was one, and otherwise a flat input and output for each column."""
    schema = fitted.schema
    ports = [
        (helper.make_tensor_value_info(str(c.name), _type_of(c), [None]), [c.name])
        for c in schema.columns
        if c.kind in ("number", "category")
    ]
    if schema.is_positional:
        kind = TensorProto.FLOAT if schema.columns[0].dtype == "float32" else TensorProto.DOUBLE
        ports = [
            (helper.make_tensor_value_info("X", kind, [None, len(schema.names)]), schema.names)
        ]
    names = [f"adapted/{port.name}" for port, _ in ports]
    nodes, inputs = _mapping(fitted, cells, ports, names)
    outputs = [
        helper.make_value_info(name, port.type)
        for name, (port, _) in zip(names, ports, strict=True)
    ]
    graph = helper.make_graph(nodes.nodes, "sourceward", inputs, outputs, nodes.constants)
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="sourceward"
    )


def _joined(
    fitted: Fitted, cells: dict[Name, Expression], model: Any, tail: ScoreTail | None
) -> Any:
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
    read = nodes_in(tail.roots) if tail else ()
    also = [n for n in read if isinstance(n, Arriving) and tail and n not in tail.given]
    later = tail.roots if tail else ()
    nodes, inputs = _mapping(fitted, cells, ports, list(renamed.values()), also, later)
    rename_uses(graph, renamed)
    n_before = len(nodes.nodes)
    if tail:
        tail.attach(nodes)
    stale = [info for info in graph.value_info if info.name not in renamed]
    inputs += [port for port in graph.input if port.name in weights]
    model.graph.CopyFrom(
        helper.make_graph(
            [*nodes.nodes[:n_before], *graph.node, *nodes.nodes[n_before:]],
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
    fitted: Fitted,
    cells: dict[Name, Expression],
    ports: list[Port],
    outputs: list[str],
    also: Sequence[Expression] = (),
    later: Sequence[Expression] = (),
) -> tuple[OnnxRenderer, list[Any]]:
    """Nodes that give each port's tensor under its name in `outputs`, and their own inputs.

    The arriving cells in `also` get tensors too, for the nodes that are rendered `later`.
    """
    nodes, inputs = OnnxRenderer(), _arriving_ports(fitted, cells, ports)
    places = {
        name: (port, at, len(names)) for port, names in inputs for at, name in enumerate(names)
    }
    nodes.float32_inputs = {
        n for n, (port, *_) in places.items() if _kind(port) == TensorProto.FLOAT
    }
    nodes.expect_levels([*cells.values(), *later])

    def flat(name: Name) -> str:
        if name not in places:
            raise InputError(
                f"The repairs read column {name!r}, which the model does not take. Fit again with "
                "the model."
            )
        port, at, width = places[name]
        one = nodes.op("Gather", port.name, np.int64(at), axis=1) if width > 1 else port.name
        is_text = _kind(port) == TensorProto.STRING
        return nodes.op(
            "Reshape",
            one if is_text else nodes.op("Cast", one, to=TensorProto.DOUBLE),
            np.array([-1]),
        )

    taken = [name for _, names in ports for name in names if name in cells]
    nodes.render([*(cells[name] for name in taken), *also], lambda cell: flat(cell.column.name))
    n_rows = nodes.op("Gather", nodes.op("Shape", inputs[0][0].name), np.array([0]))
    for (port, names), output in zip(ports, outputs, strict=True):
        if cells.keys().isdisjoint(names) and any(
            port.type == own.type and port.name == own.name for own, _ in inputs
        ):
            nodes.op("Identity", port.name, output=output)
            continue
        # A typical value that fills an absent column has no rows of its own.
        columns = (
            nodes.op("Expand", _fitting(nodes, cells[n], n, port), n_rows)
            if n in cells
            else flat(n)
            for n in names
        )
        stacked = nodes.op(
            "Concat", *(nodes.op("Reshape", c, np.array([-1, 1])) for c in columns), axis=1
        )
        is_flat = len(port.type.tensor_type.shape.dim) == 1
        shaped = nodes.op("Reshape", stacked, np.array([-1])) if is_flat else stacked
        if _kind(port) == TensorProto.STRING:
            nodes.op("Identity", shaped, output=output)
        else:
            nodes.op("Cast", shaped, output=output, to=_kind(port))
    return nodes, [port for port, _ in inputs]


def _fitting(nodes: OnnxRenderer, cell: Expression, name: Name, port: Any) -> str:
    """The cell's tensor. A value that the port cannot hold stops the run, as Cast would not."""
    values, dtype = nodes.tensors[cell], helper.tensor_dtype_to_np_dtype(_kind(port))
    if cell.type == "text":
        return nodes.checked_text(cell, values, name)
    if dtype.kind not in "iub":
        return values
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    is_inside = nodes.op(
        "And", nodes.op("LessOrEqual", float(low), values), nodes.op("Less", values, high + 1.0)
    )
    is_good = nodes.op("And", is_inside, nodes.op("Equal", values, nodes.op("Floor", values)))
    cause = (
        f"Column {name!r} is repaired to a missing cell, a fraction or a number that {dtype} "
        "cannot hold. Mend the row, or use floats for that column."
    )
    return nodes.checked(values, is_good, cause)


def _arriving_ports(fitted: Fitted, cells: dict[Name, Expression], ports: list[Port]) -> list[Port]:
    """The target may have other names, fractions for the source's integers, or text for codes."""
    plan, found = fitted.plan, list[Port]()
    # A column of sites, or one that only some sites read, has an input of its own.
    besides = [n for n in plan.arriving.names if n not in {*plan.origins.values()}]
    own_names = {names[0]: port.name for port, names in ports}
    for port, names in ports:
        origins = (
            [name for name in plan.arriving.names if name not in besides]
            if len(names) > 1
            else [n for n in [plan.origins[names[0]]] if n is not None]
        )
        texts = [name for name in origins if arriving_cell(fitted, name).type == "text"]
        if len(names) > 1 and (texts or _kind(port) == TensorProto.STRING):
            raise InputError(
                f"Column {listed(texts or names)} holds text, which one matrix cannot. "
                "Use an input for each column."
            )
        amounts = [n for n in names if n in cells and plan.schema.types[n].kind == "number"]
        unsure = [
            n
            for n in amounts
            if not isinstance(cells[n], Arriving)
            and any(
                n in r.declared and not r.by_column[n][-1].gives_whole_numbers for r in plan.routes
            )
        ]
        if _kind(port) in _INTEGERS and unsure:
            raise InputError(
                f"The model takes {listed(unsure)} as integers, which cannot hold the fractions or "
                "missing cells that its repair may give. Convert the model with a float input."
            )
        if not origins or any(own == origins for _, own in found):  # One may feed two columns.
            continue
        name = port.name if len(names) > 1 else own_names.get(origins[0], str(origins[0]))
        arriving = helper.make_value_info(name, port.type)
        if len(names) > 1:
            arriving.type.tensor_type.shape.dim[1].dim_value = len(origins)
        if not cells.keys().isdisjoint(names):
            is_retyped = (
                _kind(port) == TensorProto.STRING
                or plan.arriving.types[origins[0]].dtype != plan.schema.types[names[0]].dtype
            )
            if texts:
                arriving.type.tensor_type.elem_type = TensorProto.STRING
            elif (amounts and _kind(port) in _INTEGERS) or (is_retyped and len(names) == 1):
                arriving.type.tensor_type.elem_type = TensorProto.DOUBLE
        found.append((arriving, origins))
    for name in besides:
        is_text = arriving_cell(fitted, name).type == "text"
        kind = TensorProto.STRING if is_text else TensorProto.DOUBLE
        found.append((helper.make_tensor_value_info(str(name), kind, [None]), [name]))
    return found


def _kind(port: Any) -> int:
    return port.type.tensor_type.elem_type


def _type_of(column: ColumnType) -> int:
    return _TYPES.get(column.dtype, TensorProto.DOUBLE)


def _opened(model: Any) -> Any:
    """A copy of the model, at operator versions that the maps can share."""
    try:
        if isinstance(model, str | os.PathLike):
            copy = onnx.load_from_string(whole_graph(locate(model)))
        else:
            copy = onnx.load_from_string(model.SerializeToString())
        if files := side_files(copy):
            raise InputError(
                f"The model's weights are still in {listed(files)}. Give the path of its file, so "
                "that they can be found."
            )
        versions = {opset.domain: opset.version for opset in copy.opset_import}
        if versions.get("", OLDEST_OPSET) < OLDEST_OPSET:
            copy = onnx.version_converter.convert_version(copy, OLDEST_OPSET)
    except InputError:
        raise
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
