"""A categorical column as codes into level names.

Levels are compared as text, so that 7, 7.0 and "7" from three systems are one level.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourceward._data.schema import ColumnType, Dtype, Name
from sourceward._errors import InputError, NumberTextError, is_installed

MISSING = -1
# The known levels of a model that takes any level as it comes, but no missing one. So a file's
# empty cell was an empty text in its training, and a file's True was a boolean.
ANY_LEVELS = ("",)
TRUTH_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y"), "True"),
    **dict.fromkeys(("false", "f", "no", "n"), "False"),
}
MISSING_WORDS = (
    "", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "nat", "<na>",
    "\\n", "?", "-", "--", ".",
)  # fmt: skip
Codes = NDArray[np.signedinteger[Any]]


class ObjectName(str):
    """The name of a level that is not text, such as an interval. It remembers the level itself,
    which is what a model must be given. Only the text is ever saved.
    """

    level: Any


class FractionName(str):
    """The name of a float. Its point is a decimal one, however the text around it is written."""


@dataclass(frozen=True)
class Levels:
    """`names[codes[i]]` is row i's level; a code of -1 is a missing cell."""

    codes: Codes
    names: Sequence[str]

    @staticmethod
    def of(codes: Codes, values: Sequence[Any]) -> "Levels":
        """From codes into typed values, which may be missing or be equal as text."""
        texts = [value if type(value) is str else level_name(value) for value in values]
        names = [text for text in dict.fromkeys(texts) if text is not None]
        if len(names) == len(texts):
            return Levels(codes, names)
        position = positions(names)
        recode = [MISSING if text is None else position[text] for text in texts]
        return Levels(np.array([*recode, MISSING], dtype=np.int32)[codes], names)

    def __getitem__(self, rows: Any) -> "Levels":
        return Levels(self.codes[rows], self.names)

    def in_own_objects(self, names: Sequence[str]) -> list[str]:
        """`names`, each replaced by the equal one here if that remembers its level."""
        own: dict[str, str] = {name: name for name in self.names if isinstance(name, ObjectName)}
        return [own.get(name, name) for name in names] if own else list(names)

    def lookup(self, position: Mapping[str, int], unknown: int, missing: int) -> Codes:
        """A table that `codes` can index, giving each level's place in `position`."""
        return np.array([*map(position.get, self.names, repeat(unknown)), missing], np.int32)

    def places(self, position: Mapping[str, int], unknown: int, missing: int) -> Codes:
        return self.lookup(position, unknown, missing)[self.codes]

    def spelled_as(self, column: ColumnType) -> "Levels":
        if column.dtype == "text":
            return self
        return Levels.of(self.codes, [canonical_name(name, column) for name in self.names])

    def recoded(self, names: Sequence[str], keep_others: bool) -> "Levels":
        """Codes into `names`. Other levels that occur are appended, or become missing."""
        if tuple(names) == tuple(self.names):
            return self
        names = self.in_own_objects(names)
        position = positions(names)
        if keep_others and (others := [i for i, n in enumerate(self.names) if n not in position]):
            counts = np.bincount(self.codes.astype(np.intp) + 1, minlength=len(self.names) + 1)
            names = [*names, *(self.names[i] for i in others if counts[i + 1])]
            position = positions(names)
        return Levels(self.places(position, MISSING, MISSING), names)


def positions(names: Sequence[str]) -> dict[str, int]:
    return dict(zip(names, range(len(names)), strict=True))


def level_name(value: Any) -> str | None:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return None
        return str(int(value)) if float(value).is_integer() else FractionName(float(value))
    if isinstance(value, str):
        return value if isinstance(value, ObjectName | FractionName) else str(value)
    name = ObjectName(value)
    name.level = value
    return name


def level_key(name: str) -> str:
    """The same across what saving does to a level: case, spaces, Unicode forms, a code's zeros."""
    key = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return code[1] if (code := re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)) else key


def by_key(names: Iterable[str], key: Callable[[str], str]) -> dict[str, str]:
    """The name that has each key, for the keys that only one has."""
    sharing: dict[str, list[str]] = {}
    for name in names:
        sharing.setdefault(key(name), []).append(name)
    return {found: named[0] for found, named in sharing.items() if len(named) == 1}


def canonical_name(name: str, column: ColumnType) -> str:
    """A level as the source spells it: 1 is True, and "3.0" is 3, if its dtype says so."""
    if column.dtype == "text":
        return name
    try:
        number = float({"true": "1", "false": "0"}.get(name.lower(), name))
    except ValueError:
        return name
    if column.dtype == "bool":
        return {1.0: "True", 0.0: "False"}.get(number, name)
    if column.dtype == "float32" and abs(number) < 2**53:
        number = float(np.float32(number))
    return name if abs(number) >= 2**53 else level_name(number) or name


def level_value(name: str, dtype: Dtype) -> Any:
    """A level as the source's dtype holds it, or None if that dtype cannot."""
    try:
        if dtype == "bool":
            return {"True": True, "False": False}.get(name)
        if "int" in dtype:
            return int(np.dtype(dtype).type(int(name)))
        return float(name) if "float" in dtype else getattr(name, "level", str(name))
    except (ValueError, OverflowError):
        return None


def factorize(values: Any) -> Levels:
    if not is_installed("pandas"):
        names = list(map(level_name, np.asarray(values).tolist()))
        place = positions(list(dict.fromkeys(name for name in names if name is not None)))
        return Levels(np.array([place.get(n, MISSING) for n in names], np.int32), list(place))  # type: ignore[arg-type]
    import pandas as pd

    codes, uniques = pd.factorize(values)
    return Levels.of(codes.astype(np.int32), uniques.tolist())


def block_levels(vectors: NDArray[np.float64]) -> Levels:
    """Each distinct row of a block is a level, named by its numbers."""
    distinct, codes = np.unique(np.nan_to_num(vectors, nan=np.inf), axis=0, return_inverse=True)
    names = [
        ",".join(str(level_name(number)) for number in vector)
        if np.isfinite(vector).all()
        else None
        for vector in distinct
    ]
    return Levels.of(codes.ravel().astype(np.int32), names)


def block_vectors(names: Sequence[str], width: int) -> NDArray[np.float64]:
    """The vector of each level, then one of NaN for code -1."""
    return np.array([*(name.split(",") for name in names), ["nan"] * width], dtype=np.float64)


def parsed_numbers(levels: Levels, name: Name) -> NDArray[np.float64]:
    """Numbers that arrived as text, booleans or categories."""
    values = np.full(len(levels.names) + 1, np.nan)
    for code in np.unique(levels.codes[levels.codes != MISSING]):
        text = levels.names[code]
        try:
            values[code] = level_number(text)
        except ValueError:
            raise NumberTextError(
                f"Column {name!r} holds numbers in the source, but here it holds {text!r}. "
                "Correct the value, or declare the column categorical. If that is a word for a "
                "missing cell or a number in text, a fit can be told so in `repairs=`."
            ) from None
    return values[levels.codes]


def level_number(name: str) -> float:
    return float({"True": "1", "False": "0"}.get(name, name))


def names_a_number(name: str) -> bool:
    try:
        return math.isfinite(level_number(name))
    except ValueError:
        return False


def cell_number(cell: Any, name: Name) -> float:
    """One cell of a number column, as a dict holds it."""
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        if level_name(cell) is None:
            return math.nan
        raise InputError(
            f"Column {name!r} holds numbers in the source, but here it holds {cell!r}. "
            "Give one number a column, or pass a dataframe for several rows."
        ) from None
