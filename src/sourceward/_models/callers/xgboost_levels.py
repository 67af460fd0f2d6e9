"""The levels of an XGBoost model's categories, in the order of their codes.

Releases before 3.1 store none. Releases 3.1 and 3.2 count a name's characters but keep that many
bytes, so past the first name that is not ASCII they are cut in the wrong places, and the last are
lost. In both cases the source's levels have to supply what is missing.
"""

import json
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.schema import ColumnType, Name
from sourceward._errors import ModelError

_GIVE_THE_DTYPE = (
    "Give the source as a frame or Parquet file with the categorical dtype of training."
)


def stored_levels(booster: Any) -> dict[Name, Any]:
    """An Arrow array for each column that has some."""
    if not hasattr(booster, "get_categories"):
        return {}
    pairs = booster.get_categories(export_to_arrow=True).to_arrow() or ()
    return {name: levels for name, levels in pairs if levels is not None and len(levels)}


def readable(stored: Any) -> list[Any]:
    """The levels, or none if they may be cut wrongly."""
    is_text = stored is not None and str(stored.type).endswith("string")
    return (
        []
        if stored is None or (is_text and not _parts(stored)[1].isascii())
        else stored.to_pylist()
    )


def settled(
    booster: Any, stored: dict[Name, Any], column: ColumnType, seen: Sequence[str]
) -> ColumnType:
    if column.name in stored:
        return replace(column, levels=_restored(column, seen, *_parts(stored[column.name])))
    if column.levels:
        return column
    if column.dtype in ("text", "bool") or _were_renumbered(booster, column.name, seen):
        raise ModelError(
            f"The model does not record the order of the levels of {column.name!r}, and a wrong "
            f"one would change its scores. {_GIVE_THE_DTYPE}"
        )
    return replace(column, levels=None)


def _parts(stored: Any) -> tuple[list[int], bytes]:
    _, offsets, data = stored.buffers()
    ends = np.frombuffer(offsets, np.int32)[: len(stored) + 1].tolist()
    return ends, b"" if data is None else data.to_pybytes()[: ends[-1]]


def _restored(
    column: ColumnType, seen: Sequence[str], ends: list[int], data: bytes
) -> tuple[str, ...]:
    def stores_alike(levels: Sequence[str]) -> bool:
        lengths = [0, *accumulate(map(len, levels))]
        return lengths == ends and "".join(levels).encode().startswith(data)

    if column.levels and stores_alike(column.levels):
        return column.levels
    spans, unused = list(pairwise(ends)), sorted({*seen, *(column.levels or ())})
    by_bytes = tuple(data[start:stop].decode(errors="replace") for start, stop in spans)
    if any(not level.isascii() and level in unused for level in by_bytes):
        return by_bytes
    whole = data.decode(errors="ignore")
    found = [whole[start:stop] for start, stop in spans if stop <= len(whole)]
    unused = [level for level in unused if level not in set(found)]
    for start, stop in spans[len(found) :]:
        rest = data[len("".join(found).encode()) :]
        fitting = [n for n in unused if len(n) == stop - start and n.encode().startswith(rest)]
        if len(fitting) != 1:
            raise ModelError(
                f"XGBoost did not store the levels of {column.name!r} whole, because some are not "
                f"ASCII, and the source does not show their order. {_GIVE_THE_DTYPE}"
            )
        found.append(fitting[0])
        unused.remove(fitting[0])
    return tuple(found)


def _were_renumbered(booster: Any, name: Name, seen: Sequence[str]) -> bool:
    """Whether the trees split on a dtype's codes, 0, 1, ..., and not on the numbers themselves."""
    learner = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    place, used = booster.feature_names.index(name), set()
    for tree in learner.get("gbtree", learner)["model"].get("trees", ()):
        parts = (tree[f"categories_{part}"] for part in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*parts, strict=True):
            if tree["split_indices"][node] == place:
                used.update(tree["categories"][start : start + size])
    return not set(map(str, used)) <= set(seen) and max(used) < len(seen)
