"""Parquet files, and folders of them with or without `name=value` partitions."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from sourceward._errors import InputError, listed
from sourceward._io import delta
from sourceward._io.raw import RawFile, batch_rows, checked_names, is_unnamed, rebatched, seekable
from sourceward._locations import Location, parts_below

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def open_parquet(path: Location) -> RawFile:
    if path.is_dir():
        if (path / delta.LOG).is_dir():
            return delta.open_delta(path)
        delta.refuse_part_of_a_table(path)
    parts = {file: _partition(file, path) for file in _data_files(path)}
    if not parts:
        raise InputError("the folder holds no Parquet file.")
    schemas = {file: _schema_of(file) for file in parts}
    if len({tuple(filter(is_unnamed, schema.names)) for schema in schemas.values()}) > 1:
        # pandas writes a part's index only if that is not a plain range.
        schemas = {
            file: pa.schema(field for field in schema if not is_unnamed(field.name))
            for file, schema in schemas.items()
        }
    first = next(iter(schemas.values()))
    for file, other in schemas.items():
        if differing := set(first.names) ^ set(other.names):
            raise InputError(
                f"its files differ in column {listed(sorted(differing))}, first {file}."
            )
    stored = pa.unify_schemas(list(schemas.values()), promote_options="permissive")
    keys = list(dict.fromkeys(k for part in parts.values() for k in part if k not in stored.names))
    fields = [*stored, *(pa.field(key, pa.string()) for key in keys)]
    names = checked_names([field.name for field in fields])
    schema = pa.schema([_widened(f).with_name(n) for f, n in zip(fields, names, strict=True)])

    def pieces() -> Iterator[Any]:
        for file, partition in parts.items():
            with pq.ParquetFile(seekable(file), buffer_size=2**20, pre_buffer=False) as reader:
                for batch in reader.iter_batches(batch_rows(len(names))):
                    constants = [pa.scalar(partition.get(key), pa.string()) for key in keys]
                    columns = [batch[name] for name in stored.names]
                    columns += [pa.repeat(constant, len(batch)) for constant in constants]
                    yield pa.table(columns, names=names).cast(schema)

    return RawFile(schema, lambda: rebatched(pieces()), keys, is_typed=True)


def _schema_of(file: Location) -> Any:
    try:
        return pq.read_schema(seekable(file)).remove_metadata()
    except pa.ArrowInvalid as error:
        raise InputError(f"{file.name} is damaged, or is not Parquet ({error})") from error


def _widened(field: Any) -> Any:
    """Files of one folder may need more levels together than each one's index type holds."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return pa.field(field.name, kind)


def _data_files(path: Location) -> list[Location]:
    if path.is_file():
        return [path]
    shown = (
        file
        for file in path.rglob("*")
        if not any(p.startswith((".", "_")) and "=" not in p for p in parts_below(path, file))
    )
    return sorted((file for file in shown if file.is_file()), key=partial(parts_below, path))


def _partition(file: Location, root: Location) -> dict[str, str | None]:
    folders = [name.partition("=") for name in parts_below(root, file)[:-1] if "=" in name]
    return {unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, _, v in folders}
