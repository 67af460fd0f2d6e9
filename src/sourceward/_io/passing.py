"""Join the columns that were worked out to those that only pass through, as they were stored."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sourceward._io.raw import Batch, Record
from sourceward._io.spelled_out import plain_cells


def passed_on(
    table: Any,
    stored: Batch,
    keys: Mapping[str, str],
    kept: Collection[str],
    read: Mapping[str, Any],
    headers: Mapping[str, str],
) -> Batch:
    """The batch to write.

    `keys` gives the table's name for each key of the stored records. The `kept` columns only pass
    through. `read` gives, for those whose text was read, what each cell would be written as.
    `headers` gives the name to write, where that is not the table's.
    """
    fields = [stored.table.field(f.name) if f.name in kept else f for f in table.schema]
    columns = [stored.table[n] if n in kept else table[n] for n in table.column_names]
    headers = {name: header for name, header in headers.items() if name in kept}
    fields = [f.with_name(headers.get(f.name, f.name)) for f in fields]
    notes = _pandas_dtypes(stored.table, {headers.get(name, name) for name in kept})
    whole = pa.table(columns, schema=pa.schema(fields, notes))
    if stored.records is None:
        return Batch(whole)
    is_plain = {n: _are_same(stored.table[n], cells) for n, cells in read.items()}
    nested = {keys[key]: kind for key, kind in stored.nested.items() if keys.get(key) in kept}
    nested = {headers.get(name, name): kind for name, kind in nested.items()}
    keys = {key: headers.get(name, name) for key, name in keys.items()}

    def records() -> Iterator[Record]:
        worked = {n: plain_cells(table[n], n) for n in table.column_names if n not in kept}
        for at, record in enumerate(stored.records or ()):
            row = {keys[key]: cell for key, cell in record.items() if key in keys}
            for name, cells in worked.items():
                if name in is_plain and is_plain[name][at]:
                    continue
                if name in row or cells[at] is not None:  # An absent key stays absent.
                    row[name] = cells[at]
            yield row

    return Batch(whole, records(), nested)


def _are_same(stored: Any, written: Any) -> Any:
    stored = stored.cast(pa.string())
    both_missing = pc.and_(pc.is_null(stored), pc.is_null(written))
    return pc.coalesce(pc.equal(stored, written), both_missing).to_numpy()


def _pandas_dtypes(stored: Any, kept: Collection[str]) -> dict[str, str] | None:
    """Without its own notes, pandas reads integers with gaps as floats, which round long ones."""
    if not (notes := stored.schema.pandas_metadata):
        return None
    columns = [c for c in notes["columns"] if c.get("field_name") == c["name"] in kept]
    plain = {"columns": columns, "index_columns": [], "column_indexes": [], "attributes": {}}
    return {"pandas": json.dumps(notes | plain)}
