"""What a file's times leave unsaid: the zone that they are in, and their century."""

import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._data.column_profile import NumberProfile
from sourceward._data.schema import ColumnType
from sourceward._errors import InputError
from sourceward._io.spelling import Appearance

_YEAR_MICROSECONDS = 365.2425 * 86_400e6
# A two-digit year is read if one century brings it within FAR years of the known dates, and no
# other within NEAR.
NEAR, FAR = 10, 30


def time_type(column: ColumnType, seen: Appearance, given_zone: str | None) -> Any:
    """Arrow's type for the cells as they are written, with a zone only if they name one."""
    unit = "ns" if seen.has_nanoseconds and column.time_unit == "ns" else "us"
    offsets = [minutes for minutes in seen.offsets if minutes is not None]
    if offsets and None in seen.offsets:
        if any(offsets) or given_zone or column.time_zone not in (None, "UTC"):
            raise InputError(
                f"column {column.name!r} has times with a zone, such as "
                f"{seen.offsets[offsets[0]].upper()!r}, and without, such as "
                f"{seen.offsets[None].upper()!r}. Give each its offset."
            )
    elif len(offsets) > 1:  # Local times, as across a change of the clocks. They are not UTC's.
        return pa.timestamp(unit, "+00:00")
    if not any(offsets):
        return pa.timestamp(unit, "UTC" if offsets else None)
    hours, minutes = divmod(abs(offsets[0]), 60)
    return pa.timestamp(unit, f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}")


def on_the_sources_clock(cells: Any, column: ColumnType, zone: str) -> Any:
    """Whichever of the cells and the source names no zone is on the clock of `zone`."""
    if pa.types.is_date(cells.type) and column.time_zone:
        cells = cells.cast(pa.timestamp("us"))
    if not pa.types.is_timestamp(cells.type) or bool(cells.type.tz) == bool(column.time_zone):
        return cells
    if cells.type.tz:
        return pc.local_timestamp(cells.cast(pa.timestamp(cells.type.unit, zone)))
    try:
        return pc.assume_timezone(cells, zone)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"column {column.name!r} has a time that the clocks skip or show twice ({error}). "
            "Give each time its offset."
        ) from error


def check_zone(zone: str) -> None:
    try:
        pc.local_timestamp(pa.array([0], pa.timestamp("s", zone or "?")))
    except pa.ArrowInvalid as error:
        raise InputError(
            f"`time_zone=` must name a zone, such as Europe/Paris or UTC; got {zone!r}."
        ) from error


def centuries(column: ColumnType, seen: Appearance, known: NumberProfile | None) -> dict[str, int]:
    """By the dates of earlier rows. With none known, a file's are taken to be recent."""
    first = last = datetime.date.today().year - 10.0
    if known is not None:
        first, last = 1970 + known.values[[0, -1]] / _YEAR_MICROSECONDS
    found = {}
    for digits, example in seen.short_years.items():
        years = (100 * century + int(digits) for century in range(17, 23))
        (gap, year), (next_gap, _), *_ = sorted((max(first - y, y - last, 0), y) for y in years)
        if gap > FAR or next_gap <= NEAR:
            raise InputError(
                f"column {column.name!r} has {example!r}, whose century is unclear. Write its "
                "years with four digits."
            )
        found[digits] = year // 100
    return found
