"""Read what an update is given, in bounded memory.

Of a large batch, the rows with the smallest hashes are kept. That is a random sample, and the same
one however the batch is ordered or divided.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sourceward._data import as_table
from sourceward._data.request import Carried, Request, column_cells, read_times
from sourceward._data.schema import ColumnType, Name, Schema, header_key, is_unnamed
from sourceward._data.table import Table
from sourceward._deployment.keys import Hashes, key_hashes, key_texts, places_in
from sourceward._deployment.records import Labels, Rows, differing
from sourceward._deployment.state import Options
from sourceward._errors import InputError, listed, require_columns
from sourceward._fit.labelled import encode_outcomes
from sourceward._io.inputs import Batches, is_spark
from sourceward._models.outputs import Output

MAX_LABELS = 20_000_000
# Spark is asked for a share of the hashes, which may hold fewer rows than it should.
SURPLUS = 1.2
_ROWS, _LABELS = "the rows", "the labels"


@dataclass(frozen=True)
class Arrival:
    """The `rows` that are kept of `n_rows`. `digest` sums the hashes of all their keys."""

    rows: Rows
    n_rows: int
    digest: int
    spellings: Mapping[Name, dict[str, str]]


def read_rows(data: Any, request: Request, options: Options, awaited: Hashes) -> Arrival | None:
    """`request` is for the columns that arrive. Rows whose labels are `awaited` are kept first."""
    schema, key, most = request.like, options.key, options.batch_rows
    assert schema is not None
    whole = None
    if is_spark(data):
        data, *whole = _drawn_from_spark(data, request, options, awaited)
    types = {key: ColumnType(key, "category", "text"), **request.types}
    batches = Batches(data, request.but(also=[key, *filter(None, [options.time])], types=types))
    kept, n_rows, digest = list[Rows](), 0, 0

    def priorities(hashes: Hashes) -> Hashes:
        return np.where(places_in(awaited, hashes) < 0, hashes, hashes >> np.uint64(32))

    for table in batches:
        hashes = key_hashes(table, key, _ROWS)
        n_rows, digest = n_rows + len(hashes), (digest + int(hashes.sum())) % 2**64
        at = _smallest(priorities(hashes), most)
        some = table if len(at) == len(hashes) else table.take(at)
        cells = some.matched(request.like_with(some.names) or schema, _ROWS).compact(schema)
        part = Rows(cells, key_texts(some, key), hashes[at], _times(some, options.time))
        both = Rows.joined([*kept, part], schema)
        kept = [both.take(_smallest(priorities(both.hashes), most))]
    if not n_rows:
        return None
    n_rows, digest = whole or (n_rows, digest)
    return Arrival(_without_copies(kept[0], schema, key), n_rows, digest, batches.spellings)


def _smallest(priorities: Hashes, most: int) -> Any:
    if len(priorities) <= most:
        return np.arange(len(priorities))
    return np.sort(np.argpartition(priorities, most)[:most])


def _times(table: Table, time: str | None) -> Any:
    if time is None:
        return np.zeros(table.n_rows)
    times = Carried("time", time, read_times).of(table, 0, _ROWS)
    if not np.isfinite(times).all():
        raise InputError(f"Column {time!r} is missing in some rows, and `time=` needs it in each.")
    return times


def _without_copies(rows: Rows, schema: Schema, key: str) -> Rows:
    _, first, back = np.unique(rows.hashes, return_index=True, return_inverse=True)
    if len(first) < len(rows):
        refuse_other_rows(rows, rows.take(first[back]), schema, key, None)
    return rows.take(first)


def refuse_other_rows(new: Rows, old: Rows, schema: Schema, key: str, period: str | None) -> None:
    """Both hold the same keys. The old ones are of that `period`, if they came before."""
    found = differing(new, old, schema)
    if found is None and (is_other := new.times != old.times).any():
        found = new.keys[is_other.argmax()], None
    if found:
        what = "their times" if found[1] is None else f"column {found[1]!r}"
        earlier = f" One came with period {period}; to replace it, forget that key first."
        raise InputError(
            f"The key {found[0]!r}, in column {key!r}, has two different rows, which differ in "
            f"{what}. Each row needs a key of its own.{earlier * (period is not None)}"
        )


def _drawn_from_spark(
    frame: Any, request: Request, options: Options, awaited: Hashes
) -> tuple[Any, int, int]:
    """Some more rows than are kept, and the count and the digest of them all."""
    import pyarrow as pa

    from sourceward._io import spark

    key, beside = options.key, [options.key, *filter(None, [options.time])]
    frame = spark.selected(frame, request.but(also=beside))
    require_columns([key], frame.columns, _ROWS, "`key=` must name its column of ids.")

    def counted(tables: Iterable[Any]) -> Iterator[Any]:
        hashes = (key_hashes(as_table(table), key, _ROWS) for table in tables)
        total = sum(
            (np.array([len(own), own.sum()], np.uint64) for own in hashes), np.zeros(2, np.uint64)
        )
        yield pa.record_batch({"total": [total.tobytes()]})

    totals = spark.over_partitions(frame, counted, "total binary").collect()
    n_rows, digest = (
        np.frombuffer(b"".join(row[0] for row in totals), np.uint64).reshape(-1, 2).sum(axis=0)
    )
    share = (SURPLUS * options.batch_rows + 100) / max(int(n_rows), 1)

    def drawn(tables: Iterable[Any]) -> Iterator[Any]:
        for table in tables:
            hashes = key_hashes(as_table(table), key, _ROWS)
            is_drawn = (hashes / 2.0**64 <= share) | (places_in(awaited, hashes) >= 0)
            yield from table.filter(is_drawn).to_batches()

    rows = spark.collected(spark.over_partitions(frame, drawn, frame.schema))
    return rows, int(n_rows), int(digest)


def read_labels(
    data: Any, options: Options, output: Output, step: int
) -> tuple[Labels, str] | None:
    """With the name of their column. An outcome that is missing is not known yet."""
    key = options.key
    if is_spark(data):
        from sourceward._io.spark import collected

        data = collected(data.limit(MAX_LABELS + 1))
    known = [key, *filter(None, [options.label])]
    request = Request("labels", also=known, types={key: ColumnType(key, "category", "text")})
    hashes, outcomes, names, count = [], [], list[Any](), 0
    for table in (table for table in Batches(data, request) if table.n_rows):
        if (count := count + table.n_rows) > MAX_LABELS:
            raise InputError(f"There are over {MAX_LABELS:,} labels. Give them in parts.")
        own, names = key_hashes(table, key, _LABELS), _outcome_columns(table, options, output)
        y = np.column_stack([column_cells(table, name) for name in names])
        is_known = ~pd.isna(y).any(axis=1)
        if is_known.any():
            hashes.append(own[is_known])
            outcomes.append(encode_outcomes(y[is_known], output).reshape(is_known.sum(), -1))
    if not hashes:
        return None
    distinct, first, back = np.unique(np.concatenate(hashes), True, True)
    y = np.concatenate(outcomes).astype(float)
    if (y != y[first[back]]).any():
        raise InputError(
            f"In the labels, a value of the key {key!r} has two different outcomes. Give only the "
            "right one. A later update may correct it."
        )
    return Labels.unscored(distinct, step, y[first], output.width), ", ".join(map(str, names))


def _outcome_columns(table: Table, options: Options, output: Output) -> list[Any]:
    if options.label:
        require_columns([options.label], table.names, _LABELS, "`label=` must name the outcome.")
        return [options.label]
    others = {header_key(name) for name in (options.key, options.time) if name}
    names = [n for n in table.names if header_key(n) not in others and not is_unnamed(n)]
    if len(names) not in (1, 1 if output.classes else output.width):
        held = f"hold {listed(names)}" if names else "hold nothing"
        raise InputError(
            f"Beside the key, the labels {held}. Give one column of outcomes, or name it with "
            "`label=` when you create or configure the deployment."
        )
    return names
