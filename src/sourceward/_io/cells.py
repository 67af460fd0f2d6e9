"""Cells that each have their own type, as in JSON and in a sheet."""

import datetime
import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa

# Readers of Parquet limit how deep a type may be.
DEEPEST = 16
_ARROW_TYPES = {
    frozenset[Any](kinds): kind
    for kinds, kind in (
        ({bool}, pa.bool_()),
        ({int}, pa.int64()),
        ({"long"}, pa.int64()),
        ({int, "long"}, pa.int64()),
        ({float}, pa.float64()),
        ({int, float}, pa.float64()),
        ({datetime.datetime}, pa.timestamp("us")),
        ({datetime.timedelta}, pa.duration("us")),
    )
}


class Spelled(float):
    """A number of JSON that Python would write otherwise, such as 1.10, 1E5 or NaN."""

    text: str

    def __str__(self) -> str:
        return self.text

    @property
    def is_rounded(self) -> bool:
        """Whether it has more digits, or a larger exponent, than any float is written with."""
        exact = Decimal(self.text)
        digits = "".join(map(str, exact.as_tuple().digits)).strip("0")
        return exact.is_finite() and (
            len(digits) > 17 or math.isinf(self) or bool(exact) > bool(self)
        )


def json_number(text: str) -> float:
    if repr(number := float(text)) == text:
        return number
    spelled = Spelled(text)
    spelled.text = text
    return spelled


def _unknown(cell: Any) -> Any:
    return msgspec.Raw(cell.text.encode()) if isinstance(cell, Spelled) else str(cell)


as_json = msgspec.json.Encoder(enc_hook=_unknown).encode


def as_text(cell: Any) -> str:
    return as_json(cell).decode() if isinstance(cell, list | dict) else str(cell)


@dataclass
class Shape:
    """What all the cells of a column hold, or all those in one place of its objects and lists."""

    kinds: set[Any] = field(default_factory=set)
    # By key, or under None for the items of lists.
    inner: dict[str | None, "Shape"] = field(default_factory=dict)

    def add(self, cell: Any, depth: int = 0) -> None:
        kind: Any = type(cell)
        if cell is None:
            return
        if kind is int and abs(cell) > 2**53:
            kind = "long" if -(2**63) <= cell < 2**63 else "digits"
        elif kind is Spelled:
            kind = "digits" if cell.is_rounded else float
        elif kind is list or kind is dict:
            if depth == DEEPEST or len(self.kinds) > 1:
                kind = list if depth < DEEPEST else "deep"
            elif kind is list:
                items = self.inner.setdefault(None, Shape())
                for item in cell:
                    items.add(item, depth + 1)
            else:
                kind = tuple(cell)  # Objects share a type only if their keys are the same.
                for key, item in cell.items():
                    self.inner.setdefault(key, Shape()).add(item, depth + 1)
        self.kinds.add(kind)

    @property
    def flat_type(self) -> Any:
        """Text, unless another plain type holds every cell."""
        return _ARROW_TYPES.get(frozenset(self.kinds), pa.string())

    @property
    def exact_type(self) -> Any:
        """None if no type holds every cell."""
        if self.kinds <= {str}:
            return pa.string() if self.kinds else pa.null()
        inner = {key: shape.exact_type for key, shape in self.inner.items()}
        if not inner or len(self.kinds) > 1 or any(kind is None for kind in inner.values()):
            return _ARROW_TYPES.get(frozenset(self.kinds))
        return pa.list_(inner[None]) if None in inner else pa.struct(inner)
