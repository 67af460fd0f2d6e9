"""Rows as dicts, and their table where pandas is not installed to hold them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from sourceward._data import building
from sourceward._data.levels import Levels, factorize, level_name, level_value
from sourceward._data.schema import ColumnType, Name, Schema, respelled_headers
from sourceward._data.table import ColumnTable, Table
from sourceward._errors import require_columns

Record = Mapping[Name, Any]


class RecordTable(ColumnTable):
    """A model that only needs its columns' cells, as an ONNX one does, takes it for a frame."""

    @staticmethod
    def of(records: Sequence[Record]) -> "RecordTable":
        names = dict.fromkeys(name for record in records for name in record)
        typed = [_typed(name, [record.get(name) for record in records]) for name in names]
        schema = Schema("pandas", tuple(column for column, _ in typed))
        return RecordTable(schema, {column.name: cells for column, cells in typed}, len(records))

    def matched(self, schema: Schema, where: str) -> Table:
        if schema.model_names and schema.names[0] not in self.names:
            origins = dict(zip(schema.names, schema.model_names, strict=True))
        else:
            origins = respelled_headers(self.names, schema.types)
        return Table.matched(self.renamed(origins) if origins else self, schema, where)

    def __len__(self) -> int:
        return self.n_rows

    def to_numpy(self) -> Any:
        columns = (building.numpy_column(self.column(c), c) for c in self._schema.columns)
        return np.column_stack(list(columns))


def with_same_keys(records: Sequence[Record], schema: Schema) -> Sequence[Record]:
    """Each is matched as it would be alone. In a table, a key that it lacks would be a gap."""
    keys = records[0].keys()
    if all(record.keys() == keys for record in records):
        return records
    by_model = schema.model_names and not any(schema.names[0] in record for record in records)
    wanted, found = schema.model_names if by_model else schema.names, []
    for at, record in enumerate(records):
        names = {old: new for new, old in respelled_headers(record, wanted).items()}
        found.append({names.get(key, key): cell for key, cell in record.items()})
        require_columns(
            wanted, found[-1], f"the dict at place {at}", "Give None for a missing cell."
        )
    return found


def _typed(name: Name, cells: list[Any]) -> tuple[ColumnType, Any]:
    filled = [cell for cell in cells if level_name(cell) is not None]
    kinds = {np.asarray(cell).dtype.kind for cell in {type(c): c for c in filled}.values()}
    if kinds and kinds <= set("iu") and len(filled) == len(cells):
        return ColumnType(name, "number", "int64"), np.array(cells, np.int64)
    # Beside a missing cell, a long code would lose its last digits as a float.
    if kinds <= set("iuf") and not any(isinstance(c, int) and abs(c) > 2**53 for c in filled):
        return ColumnType(name, "number", "float64"), np.array(cells, np.float64)
    levels = factorize(np.fromiter(cells, object, len(cells)))
    return ColumnType(name, "category", "bool" if kinds == {"b"} else "text"), levels


def with_cells(
    records: Sequence[Record], table: Table, schema: Schema, changed: Collection[Name]
) -> list[dict[Name, Any]]:
    """The table's rows. A column that is not `changed` keeps the records' own cells."""
    columns = {}
    for name in table.names:
        if name not in changed and any(name in record for record in records):
            columns[name] = [record.get(name) for record in records]
        elif isinstance(cells := table.column(column := schema.types[name]), Levels):
            values = (level_value(level, column.dtype) for level in cells.names)
            typed = [n if v is None else v for n, v in zip(cells.names, values, strict=True)]
            columns[name] = np.array([*typed, None], object)[cells.codes].tolist()
        else:
            columns[name] = list(map(column.cell, cells.astype(float).tolist()))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
