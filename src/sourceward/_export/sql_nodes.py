"""The nodes that only SQL has. Each lists a part as often as its text repeats that part."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from sourceward._data.schema import Name
from sourceward._export.lowering import nodes_in
from sourceward._runtime.expressions import (
    Constant,
    Expression,
    Type,
)

BRANCHES_A_CASE = 16
LONG_ARRAY = 128


@dataclass(frozen=True, eq=False)
class Stored(Expression):
    """A column of the table, in its own type unless it `is_cast`."""

    name: Name
    is_cast: bool = True


@dataclass(frozen=True, eq=False)
class Native(Expression):
    """One of a dialect's templates, filled with the operands."""

    template: str
    operands: tuple[Expression, ...]

    @property
    def parts(self) -> Sequence[Expression]:
        counts = (self.template.count(f"{{{at}}}") for at in range(len(self.operands)))
        return [part for part, n in zip(self.operands, counts, strict=True) for _ in range(n)]


@dataclass(frozen=True, eq=False)
class Array(Expression):
    """Constants of this type, as an operand of a `Native`."""

    values: Sequence[Any]

    @property
    def holds_numbers(self) -> bool:
        return self.type != "text" and None not in self.values


@dataclass(frozen=True, eq=False)
class Switch(Expression):
    """The result of the key that the operand equals."""

    operand: Expression
    keys: Sequence[Any]
    results: tuple[Expression, ...]
    otherwise: Expression

    @property
    def parts(self) -> Sequence[Expression]:
        return self.operand, *self.results, self.otherwise


@dataclass(frozen=True, eq=False)
class Split(Expression):
    """`results[n]`, where n of the sorted limits are at or below the operand."""

    operand: Expression
    limits: Sequence[Any]
    results: tuple[Expression, ...]

    @property
    def parts(self) -> Sequence[Expression]:
        return *[self.operand] * len(self.limits), *self.results


def native(kind: Type, template: str, *operands: Expression | str | float) -> Native:
    """Operands that are not nodes become constants."""
    nodes = (
        given
        if isinstance(given, Expression)
        else Constant("text" if isinstance(given, str) else "number", given)
        for given in operands
    )
    return Native(kind, template, tuple(nodes))


def columns_in(roots: Iterable[Expression]) -> list[Name]:
    return list(dict.fromkeys(node.name for node in nodes_in(roots) if isinstance(node, Stored)))


def unused_prefix(names: Iterable[Name]) -> str:
    """For the query's own names, so that none of them is one of these in any case."""
    taken = [str(name).upper().casefold() for name in names]
    prefixes = (f"sourceward{n or ''}_" for n in count())
    return next(p for p in prefixes if not any(name.startswith(p) for name in taken))
