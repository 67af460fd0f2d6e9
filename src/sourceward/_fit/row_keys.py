"""Choose the columns of the row hash, and the grid that each number is read on."""

import math

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile
from sourceward._data.table_profile import TableProfile
from sourceward._runtime.maps import (
    KEY_STEPS,
    MAX_KEY_COLUMNS,
    KeyColumn,
    RowHash,
    to_24_bits,
)

MAX_KEY_LEVELS = 256
ENOUGH_BITS = 24
# Up to this many steps from zero, float32's error is under a tenth of a step.
FLOAT32_STEPS = 2**20
# Where in its step a value of the grid lies. Not a half, where finer decimals would meet the edge.
PLACE_IN_STEP = 0.382


def fit_row_hash(target: TableProfile, seed: int) -> RowHash:
    """Take columns in order of their collision entropy, until it adds up to `ENOUGH_BITS`."""
    candidates: list[tuple[float, KeyColumn]] = []
    for name, kind in target.schema.features.items():
        summary = target[name]
        if kind not in ("number", "category") or summary.n_distinct < 2:
            continue
        if isinstance(summary, LevelProfile):
            if summary.looks_like_identifiers(target.n_rows):  # They would be saved by name.
                continue
            summary = summary.compressed(MAX_KEY_LEVELS)
            column, lumped = KeyColumn(name, levels=summary.names), summary.unlisted
        else:
            low, high = summary.quantiles(np.array([0.001, 0.999])).tolist()
            if not 1e-280 < high - low < 1e280:
                continue
            column, lumped = KeyColumn(name, low, high), 0.0
        ties = np.concatenate([summary.weights, [lumped, summary.missing]])
        same = np.square(ties / (summary.total + summary.missing)).sum()
        # Rounded, so that the order of sums cannot reorder columns.
        candidates.append((round(min(-math.log2(same), 12), 6), column))
    candidates.sort(key=lambda candidate: -candidate[0])
    bits = np.cumsum([variety for variety, _ in candidates])
    needed = min(int(np.searchsorted(bits, ENOUGH_BITS)) + 1, MAX_KEY_COLUMNS)
    return RowHash(
        seed,
        tuple(
            key if key.levels is not None else _number_key(key, target)
            for _, key in candidates[:needed]
        ),
    )


def _number_key(plain: KeyColumn, target: TableProfile) -> KeyColumn:
    """Steps whose edges no rounding to float32, or from it to decimals, can cross."""
    values = target[plain.name].values
    is_float32 = target.schema.types[plain.name].dtype == "float32"
    largest = np.abs(values).max()
    if largest <= KEY_STEPS and (values == np.rint(values)).all():
        return plain
    for per_unit in (10.0**decimals for decimals in range(1, 8)):
        steps = values * per_unit
        on_grid = (np.abs(steps - np.rint(steps)) <= np.abs(steps) * 2.0**-23).all()
        if largest * per_unit <= FLOAT32_STEPS and on_grid:
            low = (math.floor(plain.low * per_unit) - PLACE_IN_STEP) / per_unit
            return replace(plain, low=low, high=low + KEY_STEPS / per_unit)
    if largest > np.finfo(np.float32).max:
        return plain
    some = values[:: max(len(values) // 100, 1)]
    narrowed = some.astype(np.float32)
    were_float32 = ((narrowed == some) | (narrowed.astype(str).astype(float) == some)).all()
    low, high = to_24_bits(plain.low), to_24_bits(plain.high)
    if (is_float32 or were_float32) and low < high:
        return replace(plain, low=low, high=high, narrow=True)
    return plain
