"""Read whole tables for `sourceward train`."""

from typing import Any

from sourceward import _saved
from sourceward._api.labels import column_values
from sourceward._api.loading import load
from sourceward._errors import InputError, require_columns
from sourceward._files.svmlight import is_svmlight, read_svmlight
from sourceward._files.table_file import Expected, TableFile
from sourceward._profiles.domain import Request, expecting, tables_of
from sourceward._tables.table import Table, concatenate


def read_source(file: TableFile, label: str | None, categorical: list[str]) -> tuple[Any, Any]:
    if is_svmlight(file.path):
        return read_svmlight(file.path)
    if label is None:
        raise InputError("Name the source's outcome with --label COLUMN.")
    expected = Expected(categorical=categorical, also=[label])
    tables = list(tables_of(file, expected))
    require_columns([label], tables[0].names, str(file.path))
    request = Request("source", Expected(categorical=categorical, ignored=[label]))
    schema = request.schema_for(tables[0].schema(), from_file=True)
    return concatenate([table.compact(schema) for table in tables], schema), column_values(
        tables, label
    )


def read_target(file: TableFile, source: Any) -> Any:
    if _saved.is_saved(file.path):
        return load(file.path)
    if not isinstance(source, Table):
        return read_svmlight(file.path, source.shape[1])[0]
    schema = source.schema()
    levels = {c.name: source.levels(c.name).names for c in schema.columns if c.kind == "category"}
    return concatenate(
        [table.compact(schema) for table in tables_of(file, expecting(schema, levels))], schema
    )
