"""Column maps as ONNX nodes, in operators that every runtime from opset 13 has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from sourceward._tables.schema import Name
from sourceward._transport.levels import LevelMap
from sourceward._transport.numbers import NumberMap
from sourceward._transport.row_hash import SCRAMBLE_ADDEND, MODULUS, SPLITTER, RowHash

PREFIX = "sourceward/"


class Nodes:
    """Builds nodes on flat tensors: doubles, or strings where "" is a missing level."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.texts: set[str] = set()
        self.spellings: dict[str, dict[str, str]] = {}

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

    def search(self, ordered: Any, values: str) -> str:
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

    def numbers(self, values: str, number_map: NumberMap, marker: float | None) -> str:
        clipped = self._clipped(values, *number_map.bounds)
        at = self.search(number_map.knots, clipped)
        starts, images, slopes = (self.constant(column) for column in number_map.segments.T)
        rise = self.op(
            "Mul",
            self.op("Gather", slopes, at),
            self.op("Sub", clipped, self.op("Gather", starts, at)),
        )
        ceiling = self.op("Gather", images, self.op("Add", at, np.int64(1)))
        mapped = self.op("Min", self.op("Add", self.op("Gather", images, at), rise), ceiling)
        if number_map.whole:
            mapped = self.op("Floor", self.op("Add", mapped, 0.5))
        if marker is not None:
            mapped = self.op("Where", self.op("Equal", values, marker), values, mapped)
        return self.op("Where", self.op("IsNaN", values), values, mapped)

    def levels(self, values: str, level_map: LevelMap, rolled: str | None, as_text: bool) -> str:
        """Source levels outside the plan, and missing cells, get one sure option each."""
        staying = [name for name in level_map.images if name not in level_map.origin_position]
        known = [*level_map.origins, *staying]
        place = self.places(values, known, missing=len(known), unknown=len(known) + 1)
        sure: list[str | None] = [
            *staying,
            None,
            level_map.images[0] if level_map.unseen == "most_frequent" else None,
        ]
        owners = np.concatenate([level_map.owners, len(level_map.origins) + np.arange(len(sure))])
        limits = np.concatenate([level_map.limits, np.full(len(sure), MODULUS)])
        wanted = self.op("Add", self.op("Mul", place, np.int64(MODULUS)), rolled or np.int64(0))
        outcomes = [*(level_map.images[at] for at in level_map.destinations), *sure]
        table = (
            np.array([name or "" for name in outcomes], object)
            if as_text
            else _as_numbers(outcomes)
        )
        mapped = self.op("Gather", table, self.search(owners * MODULUS + limits, wanted))
        if level_map.unseen == "keep" and as_text == (values in self.texts):
            mapped = self.op(
                "Where", self.op("Less", place, np.int64(len(known) + 1)), mapped, values
            )
        if as_text:
            self.texts.add(mapped)
        return mapped

    def places(self, values: str, names: Sequence[str], missing: int, unknown: int) -> str:
        if values in self.texts:
            places = {"": missing} | {name: at for at, name in enumerate(names)}
            spellings = self.spellings.get(values, {}).items()
            places |= {text: places[level] for text, level in spellings if level in places}
            return self.op(
                "LabelEncoder",
                values,
                domain="ai.onnx.ml",
                keys_strings=list(places),
                values_int64s=list(places.values()),
                default_int64=unknown,
            )
        codes = _as_numbers(names)
        order = np.argsort(codes)
        at = self.op(
            "Max", self.op("Sub", self.search(codes[order], values), np.int64(1)), np.int64(0)
        )
        found = self.op("Equal", self.op("Gather", codes[order], at), values)
        otherwise = self.op("Where", self.op("IsNaN", values), np.int64(missing), np.int64(unknown))
        return self.op("Where", found, self.op("Gather", order.astype(np.int64), at), otherwise)

    def keys(self, row_hash: RowHash, columns: dict[Name, str]) -> str:
        total = self.constant(np.int64(row_hash.constant("start")))
        for column, multiplier in zip(row_hash.columns, row_hash.multipliers, strict=True):
            values = columns[column.name]
            if column.levels is not None:
                step = self.places(values, column.levels, -1, -1)
            else:
                clipped = self._clipped(values, column.low, column.high)
                if column.narrow:
                    split = self.op("Mul", clipped, SPLITTER)
                    clipped = self.op("Sub", split, self.op("Sub", split, clipped))
                inside = self.op("Sub", clipped, column.low)
                scaled = self.op(
                    "Where", self.op("IsNaN", values), -1.0, self.op("Mul", inside, column.scale)
                )
                step = self.op("Cast", scaled, to=TensorProto.INT64)
            total = self.op(
                "Add",
                total,
                self.op("Mul", self.op("Add", step, np.int64(1)), np.int64(multiplier)),
            )
        key = self.op("Mod", total, np.int64(MODULUS))
        for _ in range(2):
            key = self.roll(key, key, SCRAMBLE_ADDEND)
        return key

    def roll(self, key: str, multiplier: Any, offset: int) -> str:
        product = self.op(
            "Mul", key, multiplier if isinstance(multiplier, str) else np.int64(multiplier)
        )
        return self.op("Mod", self.op("Add", product, np.int64(offset)), np.int64(MODULUS))

    def _clipped(self, values: str, low: float, high: float) -> str:
        return self.op("Min", self.op("Max", values, float(low)), float(high))


def _as_numbers(names: Sequence[str | None]) -> Any:
    words = {"True": "1", "False": "0", None: "nan"}
    return np.array([float(words.get(name) or name or "nan") for name in names])
