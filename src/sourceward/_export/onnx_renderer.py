"""Expressions as ONNX nodes, in operators that every runtime from opset 13 has."""

from collections.abc import Callable, Iterable, Sequence
from functools import singledispatchmethod
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from sourceward._compiled import MODULUS
from sourceward._data.levels import level_name, level_number, names_a_number
from sourceward._data.schema import Name
from sourceward._errors import InputError
from sourceward._export.lowering import nodes_in
from sourceward._runtime.expressions import (
    Arriving,
    Choice,
    Constant,
    Entry,
    Expression,
    Lookup,
    Operation,
    Piecewise,
    Type,
)

PREFIX = "sourceward/"
# Stands for the text of a number that Cast would round. It is no level, so look-ups pass over it.
_UNSPELLED = f"{PREFIX}unspelled"
TENSOR_TYPES = {
    "number": TensorProto.DOUBLE,
    "integer": TensorProto.INT64,
    "text": TensorProto.STRING,
}
_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "modulo": "Mod", "floor": "Floor",
    "least": "Min", "greatest": "Max", "at_most": "LessOrEqual", "equal": "Equal", "either": "Or",
    "exp": "Exp", "log": "Log", "divide": "Div", "sqrt": "Sqrt",
}  # fmt: skip


class OnnxRenderer:
    """Builds nodes on flat tensors. A missing cell is NaN, or "" in text."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.tensors: dict[Expression, str] = {}
        self.float32_inputs: set[Name] = set()
        self._levels: set[str] = set()

    def op(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Inputs that are not tensors' names become constants."""
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        output = output or f"{PREFIX}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: Any) -> str:
        name = f"{PREFIX}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def expect_levels(self, roots: Iterable[Expression]) -> None:
        """A number that becomes one of these roots' levels is then spelled from a table."""
        for node in (node for node in nodes_in(roots) if isinstance(node, Lookup)):
            self._levels.update(node.options, node.kept_levels)

    def checked(self, values: str, is_good: str, cause: str) -> str:
        """ONNX cannot raise an error. But an index out of range does, and the runtime then shows
        the node's name."""
        index = self.op("Cast", self.op("Not", is_good), to=TensorProto.INT64)
        passed = self.op("Gather", np.array([True]), index, name=f"{cause} ({len(self.nodes)})")
        return self.op("Where", passed, values, values)

    def checked_text(self, cell: Expression, texts: str, column: Name) -> str:
        if not any(map(_spells_a_number, nodes_in([cell]))):
            return texts
        is_good = self.op("Cast", self._encoded(texts, {_UNSPELLED: 0}, 1), to=TensorProto.BOOL)
        cause = f"Column {column!r} holds an unseen code that ONNX cannot spell. Recode it."
        return self.checked(texts, is_good, cause)

    def render(self, roots: Iterable[Expression], read: Callable[[Arriving], str]) -> None:
        """Give each node a tensor. `read` gives those of the arriving columns."""
        for node in (node for node in nodes_in(roots) if node not in self.tensors):
            self.tensors[node] = read(node) if isinstance(node, Arriving) else self._rendered(node)

    def stacked(self, columns: Sequence[Expression]) -> str:
        parts = (self.op("Reshape", self.tensors[cell], np.array([-1, 1])) for cell in columns)
        return self.op("Concat", *parts, axis=1)

    @singledispatchmethod
    def _rendered(self, node: Expression) -> str:
        raise NotImplementedError

    @_rendered.register
    def _constant(self, node: Constant) -> str:
        return self.constant(_array([node.value], node.type))

    @_rendered.register
    def _operation(self, node: Operation) -> str:
        first, *others = (self.tensors[part] for part in node.operands)
        if node.operator == "is_missing":
            return self._is_missing(node.operands[0])
        if node.operator != "convert":
            return self.op(_OPERATORS[node.operator], first, *others)
        if _spells_a_number(node):
            return self._spelled(node.operands[0])
        if node.operands[0].type == "text":
            first = self.op(
                "Where", self._is_missing(node.operands[0]), _array(["nan"], "text"), first
            )
        return self.op("Cast", first, to=TENSOR_TYPES[node.type])

    def _spelled(self, cell: Expression) -> str:
        """As `level_name` does. Cast keeps 8 digits of a double, and all those of an integer."""
        values = self.tensors[cell]
        is_small = self.op("Less", self.op("Abs", values), 2.0**63)
        is_whole = self.op("Equal", values, self.op("Floor", values))
        integers = self.op("Cast", self.op("Where", is_small, values, 0.0), to=TensorProto.INT64)
        digits = self.op("Cast", integers, to=TensorProto.STRING)
        fractions = self.op(
            "Where", self.op("And", is_small, self.op("Not", is_whole)), values, 0.0
        )
        short = self.op("Cast", fractions, to=TensorProto.STRING)
        is_exact = self.op("Equal", self.op("Cast", short, to=TensorProto.DOUBLE), values)
        texts = self.op("Where", is_exact, short, _array([_UNSPELLED], "text"))
        texts = self.op("Where", self.op("And", is_small, is_whole), digits, texts)
        known = sorted(filter(_is_hard_to_spell, self._levels))
        place = self._places(cell, known)
        listed = self.op("Gather", _array([*known, None, None], "text"), place)
        return self.op("Where", self.op("LessOrEqual", place, np.int64(len(known))), listed, texts)

    @_rendered.register
    def _choice(self, node: Choice) -> str:
        return self.op("Where", *(self.tensors[part] for part in node.parts))

    @_rendered.register
    def _piecewise(self, node: Piecewise) -> str:
        low, high = map(float, node.map.bounds)
        clipped = self.op("Min", self.op("Max", self.tensors[node.operand], low), high)
        at = self._search(node.map.knots, clipped)
        starts, images, slopes = (self.constant(column) for column in node.map.segments.T)
        past = self.op("Sub", clipped, self.op("Gather", starts, at))
        rise = self.op("Mul", self.op("Gather", slopes, at), past)
        ceiling = self.op("Gather", images, self.op("Add", at, np.int64(1)))
        return self.op("Min", self.op("Add", self.op("Gather", images, at), rise), ceiling)

    @_rendered.register
    def _entry(self, node: Entry) -> str:
        return self.op("Gather", np.ascontiguousarray(node.values), self.tensors[node.place])

    @_rendered.register
    def _lookup(self, node: Lookup) -> str:
        """All options stand in one sorted list, in which a row's level and draw are searched."""
        is_text = node.operand.type == "text"
        levels = [level for level in node.options if is_text or names_a_number(level)]
        options = [*(node.options[level] for level in levels), [(0, node.missing)]]
        limits = [
            at * MODULUS + limit
            for at, own in enumerate(options)
            for limit in (*(limit for limit, _ in own[:-1]), MODULUS)
        ]
        results = [result for own in options for _, result in own]
        place = self._places(node.operand, levels)
        draw = self.tensors[node.draw] if node.draw else np.int64(0)
        wanted = self.op("Add", self.op("Mul", place, np.int64(MODULUS)), draw)
        table = _array([*results, results[-1]], node.type)
        found = self.op("Gather", table, self._search(np.array(limits), wanted))
        is_known = self.op("Less", place, np.int64(len(options)))
        return self.op("Where", is_known, found, self.tensors[node.otherwise])

    def _places(self, cell: Expression, levels: Sequence[str]) -> str:
        """Each row's place among the levels. Missing cells come next, and then all others."""
        values, missing, unknown = self.tensors[cell], len(levels), len(levels) + 1
        if cell.type == "text":
            places = {"": missing} | {name: at for at, name in enumerate(levels)}
            return self._encoded(values, places, unknown)
        codes = np.array([*map(level_number, levels), np.inf])
        if isinstance(cell, Arriving) and cell.column.dtype == "float32":
            codes = _narrowed(codes)
        elif isinstance(cell, Arriving) and cell.column.name in self.float32_inputs:
            codes = _in_a_float32_input(codes, cell)
        order = np.argsort(codes)
        at = self.op(
            "Max", self.op("Sub", self._search(codes[order], values), np.int64(1)), np.int64(0)
        )
        is_found = self.op("Equal", self.op("Gather", codes[order], at), values)
        listed = np.where(order < missing, order, unknown).astype(np.int64)
        otherwise = self.op("Where", self.op("IsNaN", values), np.int64(missing), np.int64(unknown))
        return self.op("Where", is_found, self.op("Gather", listed, at), otherwise)

    def _is_missing(self, cell: Expression) -> str:
        if cell.type != "text":
            return self.op("IsNaN", self.tensors[cell])
        return self.op("Cast", self._encoded(self.tensors[cell], {"": 1}, 0), to=TensorProto.BOOL)

    def _encoded(self, texts: str, places: dict[str, int], unknown: int) -> str:
        return self.op(
            "LabelEncoder",
            texts,
            domain="ai.onnx.ml",
            keys_strings=list(places),
            values_int64s=list(places.values()),
            default_int64=unknown,
        )

    def _search(self, ordered: Any, values: str) -> str:
        """How many of `ordered` are at or below each value. ONNX has no such operator."""
        depth = len(ordered).bit_length()
        table = self.constant(
            np.concatenate([ordered[:1], ordered, np.full(2**depth, ordered[-1])])
        )
        count = self.constant(np.int64(0))
        for bit in reversed(range(depth)):
            further = self.op("Add", count, np.int64(2**bit))
            count = self.op(
                "Where", self.op("Less", values, self.op("Gather", table, further)), count, further
            )
        return self.op("Min", count, np.int64(len(ordered)))


def _spells_a_number(node: Expression) -> bool:
    return isinstance(node, Operation) and (node.type, node.operands[0].type) == ("text", "number")


def _is_hard_to_spell(level: str) -> bool:
    """Whether it is the name of a number that no int64 holds."""
    if not names_a_number(level) or level_name(number := level_number(level)) != level:
        return False
    return not number.is_integer() or abs(number) >= 2**63


def _narrowed(codes: Any) -> Any:
    with np.errstate(over="ignore"):
        return codes.astype(np.float32).astype(np.float64)


def _in_a_float32_input(codes: Any, cell: Arriving) -> Any:
    """What the codes become there, unless that is a level too."""
    known = np.unique([*codes[:-1], *map(level_number, filter(names_a_number, cell.levels))])
    whole = known[known == np.floor(known)]
    if len(np.unique(_narrowed(whole))) < len(whole):
        raise InputError(
            f"Column {cell.column.name!r} holds codes that the model's float32 input cannot tell "
            "apart. Convert the model with a double or an integer input."
        )
    return np.where(np.isin(_narrowed(codes), known), codes, _narrowed(codes))


def _array(values: Sequence[Any], kind: Type) -> Any:
    if kind == "text":
        return np.array([value or "" for value in values], object)
    return np.array(values, np.int64 if kind == "integer" else np.float64)


def rename_uses(graph: Any, renamed: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        for attribute in node.attribute:
            for inner in [attribute.g, *attribute.graphs]:
                rename_uses(inner, renamed)
