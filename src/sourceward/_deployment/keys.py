"""Rows and labels are joined by a 64-bit hash of their keys.

A key is the same whether it comes as 7, 7.0, "7" or "007", since files and frames differ in that.
Folders hold these hashes, so they may never change.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sourceward._data.levels import level_name
from sourceward._data.table import Table
from sourceward._errors import InputError, require_columns

Hashes = NDArray[np.uint64]

_INTEGER = r"^(-?\d{1,18})(\.0*)?$"


def key_hashes(table: Table, key: str, where: str) -> Hashes:
    require_columns([key], table.names, where, "`key=` must name its column of ids.")
    kind = table.column_type(key).kind
    if kind == "number":
        return _of_numbers(table.numbers(key), key, where)
    if kind != "category":
        raise InputError(f"In {where}, the key {key!r} holds neither numbers nor text.")
    levels = table.levels(key)
    is_blank = np.array([*(not name.strip() for name in levels.names), True])
    _refuse_missing(is_blank[levels.codes], key, where)
    return hashes_of_texts(levels.names)[levels.codes]


def key_texts(table: Table, key: str) -> Any:
    levels = table.levels(key)
    return np.array(list(map(str, levels.names)), object)[levels.codes]


def hashes_of_values(values: Any) -> Hashes:
    return hashes_of_texts([str(level_name(value)) for value in values])


def hashes_of_texts(names: Any) -> Hashes:
    texts = pc.utf8_trim_whitespace(pa.array(list(map(str, names)), pa.string()))
    matches = pc.match_substring_regex(texts, _INTEGER)
    is_integer, found = matches.to_numpy(zero_copy_only=False), np.empty(len(texts), np.uint64)
    digits = pc.replace_substring_regex(texts.filter(matches), _INTEGER, r"\1")
    found[is_integer] = pd.util.hash_array(digits.cast(pa.int64()).to_numpy())
    others = texts.filter(pc.invert(matches)).to_numpy(zero_copy_only=False)
    found[~is_integer] = pd.util.hash_array(others, categorize=False)
    return found


def _of_numbers(cells: Any, key: str, where: str) -> Hashes:
    if cells.dtype.kind == "f":
        _refuse_missing(np.isnan(cells), key, where)
        exact = 2.0 ** (np.finfo(cells.dtype).nmant + 1)
        if (np.abs(cells) >= exact).any() or (cells % 1).any():
            raise InputError(
                f"In {where}, the key {key!r} holds floats that are not exact whole numbers, so "
                "two keys could pass for one. Give it as integers or as text."
            )
    is_long = np.abs(cells.astype(float)) >= 9e17
    found: Hashes = pd.util.hash_array(cells.astype(np.int64))
    if is_long.any():
        found[is_long] = hashes_of_texts(cells[is_long].tolist())
    return found


def _refuse_missing(is_missing: Any, key: str, where: str) -> None:
    if is_missing.any():
        raise InputError(
            f"In {where}, the key {key!r} is missing in some rows. Fill it, or drop those."
        )


def places_in(known: Hashes, wanted: Hashes) -> Any:
    """For each wanted hash, its place among the `known` ones, which are sorted; or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    at = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return np.where(known[at] == wanted, at, -1)
