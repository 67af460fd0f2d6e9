"""What the source's columns are, so that a model can be given exactly those.

Their names are matched across what libraries and people do to them: case, spacing and mangling.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec.structs import replace

from sourceward._errors import InputError, InputTypeError, listed, require_columns
from sourceward._value import Value, require

MAX_COLUMNS = 200_000

Name = str | int
Kind = Literal["number", "category", "time", "other"]
Container = Literal["pandas", "polars", "arrow", "numpy", "sparse"]
Dtype = Literal[
    "float64", "float32", "int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8",
    "bool", "text", "datetime", "date", "duration", "other",
]  # fmt: skip
# The pandas flavours that a dtype alone does not tell apart.
Storage = Literal["default", "object", "object_with_none", "nullable"]
Percent = Literal["points", "fraction"]


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The table has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}. Use fewer."
        )


class ColumnType(Value, frozen=True):
    """`levels` is set for categorical dtypes, which fix their levels and the levels' order.

    `missing_marker` is a number that the model reads as missing: it counts as that, and no step
    changes it. `percent` is how a file's 12% was read in fitting: as 12 points, or as 0.12.
    """

    name: Name
    kind: Kind
    dtype: Dtype
    storage: Storage = "default"
    levels: tuple[str, ...] | None = None
    ordered: bool = False
    time_zone: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] = "us"
    missing_marker: float | None = None
    percent: Percent | None = None

    def __post_init__(self) -> None:
        require(len(set(self.levels or ())) == len(self.levels or ()), "levels repeat")
        require(self.kind != "number" or self.dtype[:3] in ("flo", "int", "uin"), "not a number")

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    def cell(self, number: float) -> float:
        """One number as this column would hold it."""
        if self.dtype == "float32":
            return float(np.float32(number))
        return int(number) if self.is_integer and number.is_integer() else number


def as_numbers(name: Name) -> ColumnType:
    return ColumnType(name, "number", "float64")


class Block(Value, frozen=True):
    """Number columns that together encode one category: a one-hot block or an embedding."""

    name: str
    columns: tuple[Name, ...]


class Schema(Value, frozen=True):
    """`model_names` are what a model calls an array's columns, so frames can match by name."""

    container: Container
    columns: tuple[ColumnType, ...]
    blocks: tuple[Block, ...] = ()
    model_names: tuple[Name, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.types) == len(self.columns), "column names repeat")
        require(len(set(self.model_names)) in (0, len(self.columns)), "names do not match")
        members = [name for block in self.blocks for name in block.columns]
        require(all(name in self.types for name in members), "a block names an absent column")

    @cached_property
    def types(self) -> dict[Name, ColumnType]:
        return {column.name: column for column in self.columns}

    @cached_property
    def block_columns(self) -> dict[Name, tuple[Name, ...]]:
        return {block.name: block.columns for block in self.blocks}

    @cached_property
    def features(self) -> dict[Name, Kind]:
        """What can be mapped: each column outside a block, then each block."""
        members = {name for block in self.blocks for name in block.columns}
        single = {c.name: c.kind for c in self.columns if c.name not in members}
        return single | dict.fromkeys(self.block_columns, "category")

    @cached_property
    def coded_columns(self) -> list[ColumnType]:
        """The categories whose levels are numbers or booleans."""
        return [c for c in self.columns if c.kind == "category" and c.dtype != "text"]

    @property
    def names(self) -> list[Name]:
        return list(self.types)

    @cached_property
    def is_positional(self) -> bool:
        """Whether the columns are those of an array, with no names but their places."""
        return self.container in ("numpy", "sparse")

    def select(self, names: Sequence[Name], where: str) -> "Schema":
        require_columns(names, self.types, where)
        blocks = tuple(block for block in self.blocks if set(block.columns) <= set(names))
        return Schema(self.container, tuple(self.types[name] for name in names), blocks)

    def with_percentages(self, found: Mapping[Name, Percent]) -> "Schema":
        columns = tuple(replace(c, percent=c.percent or found.get(c.name)) for c in self.columns)
        return replace(self, columns=columns) if found else self

    def declare(
        self, categorical: Iterable[Name], blocks: Mapping[str, Sequence[Name]]
    ) -> "Schema":
        """Apply the user's word on which columns are codes, and which form blocks."""
        codes = list(categorical)
        if not isinstance(blocks, Mapping) or any(
            isinstance(c, str | int) for c in blocks.values()
        ):
            raise InputTypeError("`blocks=` must give a list of columns for each block's name.")
        members = [name for columns in blocks.values() for name in columns]
        require_columns([*codes, *members], self.types, "the table")
        if len(set(members)) < len(members) or not all(map(len, blocks.values())):
            raise InputError("Each block needs its own columns, and at least one.")
        if taken := [name for name in blocks if name in self.types or not isinstance(name, str)]:
            raise InputError(f"Name block {listed(taken)} with text that is not a column's name.")
        if wrong := [n for n in members if self.types[n].dtype == "text"]:
            raise InputError(f"A block holds number columns, but {listed(wrong)} holds text.")
        columns = tuple(
            replace(column, kind="category") if column.name in codes else column
            for column in self.columns
        )
        # A mean of booleans is a fraction.
        flags = {name for name in members if self.types[name].dtype == "bool"}
        columns = tuple(
            ColumnType(c.name, "number", "uint8") if c.name in flags else c for c in columns
        )
        declared = {block.name: block for block in self.blocks} | {
            name: Block(name, tuple(members)) for name, members in blocks.items()
        }
        return Schema(self.container, columns, tuple(declared.values()))


def header_key(name: object) -> str:
    """Headers are the same if they differ only in case, spaces, underscores and Unicode form."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", str(name)).strip().casefold())


def respelled_headers(headers: Iterable[Name], known: Iterable[Name]) -> dict[Name, Name]:
    """For each known name that the headers spell another way, its header."""
    present = dict.fromkeys(headers)
    exact = {name for name in known if isinstance(name, str)}
    by_key = {header_key(name): name for name in exact.difference(present)}
    found: dict[Name, Name] = {}
    for header in present if by_key else ():
        if (
            isinstance(header, str)
            and header not in exact
            and (name := by_key.get(header_key(header)))
        ):
            if name in found:
                raise InputError(
                    f"Both {found[name]!r} and {header!r} could be column {name!r}. Rename one."
                )
            found[name] = header
    return found


def unmangled(wanted: Iterable[Name], present: Sequence[Name]) -> list[Name]:
    """A model's columns as the table spells them. LightGBM and ONNX replace some characters."""
    exact = set(present)
    respelled = {re.sub(r"\W", "_", str(name)): name for name in present}
    respelled |= {f"_{text}": name for text, name in respelled.items() if text[:1].isdigit()}
    respelled |= {str(name).replace(" ", "_"): name for name in present}
    return [name if name in exact else respelled.get(str(name), name) for name in wanted]


def placed(names: Sequence[Name], origins: Mapping[Name, Name | None]) -> dict[Name, Name | None]:
    """A table's columns once each of `origins` is taken from its own, or from nowhere.

    A column stays in its place or takes its origin's. One with neither comes last.
    """
    present, heirs = set(names), {old: new for new, old in origins.items()}
    layout: dict[Name, Name | None] = {}
    for name in names:
        if name in origins or name not in heirs:
            layout[name] = origins.get(name, name)
        elif heirs[name] not in present:
            layout[heirs[name]] = name
    return layout | dict(origins)


def is_unnamed(name: object) -> bool:
    """Whether a column is only the row index of whatever wrote the file."""
    return bool(re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", str(name)))
