"""What can be exported exactly. Everything else is refused."""

from typing import Literal

from sourceward._errors import InputError, listed, warn
from sourceward._results.fitted import Fitted
from sourceward._tables.levels import level_value
from sourceward._tables.schema import ColumnType, Name
from sourceward._transport.levels import LevelMap

INPUTS_ONLY = "Fit again with `inputs_only=True`."
Spelled = Literal["text", "number", "bool"]


def check_exportable(fitted: Fitted, with_model: bool = False) -> None:
    inputs, draws = fitted.inputs, fitted.scoring.draws
    if fitted.scoring.changes_output:
        raise InputError(
            f"This adapter also changes the model's output, which an export cannot. {INPUTS_ONLY}"
        )
    if odd := [
        n
        for n in read_features(fitted)
        if n in inputs.schema.block_columns or inputs.schema.features[n] == "time"
    ]:
        raise InputError(
            f"{listed(odd)} is a block or a time, and those cannot be exported. "
            "Fit again without it."
        )
    for name, column_map in inputs.maps.items():
        if not isinstance(column_map, LevelMap):
            continue
        if column_map.unseen == "error":
            raise InputError(
                "An export cannot raise `unseen='error'`. Fit again with another rule."
            )
        change = arrives_as(fitted, name), leaves_as(inputs.schema.types[name])
        if change == ("text", "number") and column_map.unseen == "keep":
            raise InputError(
                f"Column {name!r} turns text into number codes, so unseen levels cannot be kept. "
                "Fit again with `unseen='missing'`."
            )
    if draws > 1:
        averaged = f"The adapter's predictions average {draws} draws of {listed(inputs.stochastic)}"
        if with_model:
            raise InputError(f"{averaged}, but a joined model runs once. {INPUTS_ONLY}")
        warn(
            f"{averaged}. The export makes one draw, the same as transform. For equal predictions: "
            f"{INPUTS_ONLY}"
        )


def read_features(fitted: Fitted) -> list[Name]:
    keys = (
        [column.name for column in fitted.inputs.row_hash.columns] if fitted.inputs.stochastic else []
    )
    return list(dict.fromkeys([*fitted.inputs.maps, *keys]))


def leaves_as(column: ColumnType) -> Spelled:
    return "text" if column.dtype == "text" else "bool" if column.dtype == "bool" else "number"


def arrives_as(fitted: Fitted, name: Name) -> Spelled:
    """As in the source, unless the target's levels do not fit the source's type."""
    column = fitted.schema.types[name]
    if column.kind != "category":
        return "number"
    seen = fitted.seen_levels[name]
    return (
        leaves_as(column)
        if all(level_value(level, column.dtype) is not None for level in seen)
        else "text"
    )


def has_long_codes(fitted: Fitted, name: Name) -> bool:
    """Whether a column holds integer codes that a double cannot tell apart."""
    column = fitted.schema.types[name]
    if column.kind != "category" or not column.is_integer:
        return False
    codes = (level_value(level, column.dtype) for level in fitted.seen_levels[name])
    return any(abs(code or 0) >= 2**53 for code in codes)
