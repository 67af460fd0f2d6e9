"""INT96, in which Spark and Hive store times. Arrow reads far ones as other dates, silently."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sourceward._errors import InputError
from sourceward._io.raw import seekable
from sourceward._locations import Location

_MOST_MICROSECONDS = 2**63 // 1_000


def int96_unit(file: Location, in_microseconds: Any) -> str:
    """The unit that holds all of a file's times: "us", unless some have nanoseconds."""
    paths = [leaf.path for leaf in in_microseconds.schema if leaf.physical_type == "INT96"]
    if not paths:
        return "us"
    fine = far = None
    with pq.ParquetFile(seekable(file)) as in_nanoseconds:
        readers = (r.iter_batches(columns=paths) for r in (in_microseconds, in_nanoseconds))
        for coarse, exact in zip(*readers, strict=True):
            for name in coarse.column_names:
                for us, ns in zip(_ticks(coarse[name]), _ticks(exact[name]), strict=True):
                    # Both sides overflow alike, so they differ only by nanoseconds.
                    fine = name if (us * 1_000 != ns).any() else fine
                    far = name if (np.abs(us) > _MOST_MICROSECONDS).any() else far
    if fine and far:
        raise InputError(
            f"in {file.name}, column {fine!r} has nanoseconds and column {far!r} has a year "
            "outside 1678 to 2261, and no one unit holds both. Write its times in microseconds."
        )
    return "ns" if fine else "us"


def _ticks(cells: Any) -> Iterator[Any]:
    """The times in a column, however deeply they are nested."""
    if pa.types.is_timestamp(cells.type):
        yield cells.drop_null().cast(pa.int64()).to_numpy()
    elif pa.types.is_nested(cells.type):
        for inner in cells.flatten() if pa.types.is_struct(cells.type) else [cells.values]:
            yield from _ticks(inner)
