"""Parquet files, and folders of them with or without `name=value` partitions.

The folder of a Delta table or a Spark stream also holds files that were removed, so its log says
which files count.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from sourceward._data.request import Request
from sourceward._data.schema import header_key, is_unnamed
from sourceward._errors import InputError, import_extra, listed
from sourceward._io.raw import Batch, RawFile, batch_rows, checked_names, rebatched, seekable
from sourceward._locations import Location, UnreachableError, Url, parts_below

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

_MOST_MICROSECONDS = 2**63 // 1_000

DELTA_LOG, STREAM_LOG = "_delta_log", "_spark_metadata"
_TABLES = {DELTA_LOG: "Delta table", STREAM_LOG: "Spark stream"}

# The features that leave each file's rows and names as they are stored.
_PLAIN_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
_WAY_OUT = "Pass it as a Spark DataFrame, or export it as Parquet."


def open_parquet(path: Location, request: Request) -> RawFile:
    if path.is_dir() and (path / DELTA_LOG).is_dir():
        return _open_delta(path)
    files = _current_files(path, _data_files(path)) if path.is_dir() else [path]
    if not files:
        raise InputError("the folder holds no Parquet file.")
    units, schemas, ranges = {}, {}, {}
    for file in files:
        units[file], schemas[file], n_rows = _footer(file)
        ranges[file] = _range_index(schemas[file], n_rows)
    # Unless it is asked for, an index that no file stores is no more a feature than a frame's is.
    stored_names = (name for schema in schemas.values() for name in schema.names)
    wanted = set(map(header_key, {*request.known_names, *stored_names}))
    for file, own_ranges in ranges.items():
        for name in own_ranges:
            if request.passes_on or header_key(name) in wanted:
                schemas[file] = schemas[file].append(pa.field(name, pa.int64()))
    fields = _fields_by_name(schemas)
    stored = dict.fromkeys(name for own in fields.values() for name in own)
    parts = {file: _partition(file, path) for file in files}
    keys = list(dict.fromkeys(k for part in parts.values() for k in part if k not in stored))
    columns = [_united(n, [own[n] for own in fields.values() if n in own]) for n in stored]
    columns += [pa.field(key, pa.string()) for key in keys]
    checked_names(names := [*stored, *keys])
    schema = pa.schema(columns, schemas[files[0]].metadata)

    def pieces() -> Iterator[Any]:
        for file, own in fields.items():
            with pq.ParquetFile(
                seekable(file),
                buffer_size=2**20,
                pre_buffer=False,
                coerce_int96_timestamp_unit=units[file],
            ) as reader:
                done = 0
                for batch in reader.iter_batches(batch_rows(len(names))):
                    for name, ids in ranges[file].items():
                        part = ids[done : done + len(batch)]
                        counted = part.start + part.step * np.arange(len(part), dtype=np.int64)
                        batch = batch.append_column(name, pa.array(counted))
                    done += len(batch)
                    cells = [
                        batch[own[name].name]
                        if name in own
                        else _constant(parts[file].get(name), kind, len(batch))
                        for name, kind in zip(names, schema.types, strict=True)
                    ]
                    yield pa.table(cells, names=names).cast(schema)

    lacking = {n: f for f, own in fields.items() for n in stored.keys() - own - parts[f].keys()}
    headers = [field.name for own in fields.values() for field in own.values()]
    return RawFile(
        schema,
        lambda: map(Batch, rebatched(pieces())),
        keys,
        is_typed=True,
        lacking=lacking,
        headers=headers,
    )


def _footer(file: Location) -> tuple[str, Any, int]:
    """The unit to read INT96 times in, the schema and the number of rows."""
    try:
        with pq.ParquetFile(seekable(file), coerce_int96_timestamp_unit="us") as reader:
            n_rows = reader.metadata.num_rows
            if (unit := _int96_unit(file, reader)) == "us":
                return unit, reader.schema_arrow, n_rows
        return unit, pq.read_schema(seekable(file)), n_rows
    except pa.ArrowInvalid as error:
        raise InputError(f"{file.name} is damaged, or is not Parquet ({error})") from error


def _range_index(schema: Any, n_rows: int) -> dict[str, range]:
    """pandas stores a named index of evenly spaced ids only as a note of its ends."""
    with suppress(LookupError, TypeError, ValueError):  # No such note, or not one of pandas'.
        (index,) = schema.pandas_metadata["index_columns"]
        name, ids = index["name"], range(index["start"], index["stop"], index["step"])
        is_new = name is not None and header_key(name) not in map(header_key, schema.names)
        # A tool that drops or splits rows copies the note, which then no longer fits them.
        if is_new and len(ids) == n_rows:
            return {str(name): ids}
    return {}


def _fields_by_name(schemas: dict[Location, Any]) -> dict[Location, dict[str, Any]]:
    """Each file's fields, under the first spelling of their names in any file."""
    # pandas writes a part's index only if that is not a plain range.
    has_one_index = len({tuple(filter(is_unnamed, s.names)) for s in schemas.values()}) == 1
    spellings: dict[str, list[str]] = {}
    fields: dict[Location, dict[str, Any]] = {file: {} for file in schemas}
    for file, schema in schemas.items():
        own = dict(zip(checked_names(schema.names), schema, strict=True))
        for name, field in own.items():
            met = spellings.setdefault(header_key(name), [])
            if len(met) == 1 and met[0] not in own and met[0] not in fields[file]:
                name = met[0]
            elif name not in met:
                met.append(name)
            if has_one_index or not is_unnamed(name):
                fields[file][name] = field
    return fields


def _united(name: str, fields: list[Any]) -> Any:
    """One field that holds the cells of all. Text does, where no other type can."""
    kinds = list(dict.fromkeys(map(_widened, (field.type for field in fields))))
    rounds = any(map(pa.types.is_decimal, kinds)) and any(map(pa.types.is_floating, kinds))
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        each = [pa.schema([(name, kind)]) for kind in kinds]
        kind = pa.unify_schemas(each, promote_options="permissive").field(0).type
        return pa.field(name, pa.string() if rounds else kind, metadata=fields[0].metadata)
    if any(map(pa.types.is_nested, kinds)):
        raise InputError(
            f"column {name!r} is {kinds[0]} in one of its files, and {kinds[1]} in another. "
            "Write them with one type, or read them one at a time."
        )
    return pa.field(name, pa.string())


def _widened(kind: Any) -> Any:
    """Files of one folder may need more levels together than each one's index type holds."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return kind


def _constant(text: str | None, kind: Any, n_rows: int) -> Any:
    return pa.nulls(n_rows, kind) if text is None else pa.repeat(text, n_rows)


def _data_files(path: Location) -> list[Location]:
    shown = (
        file
        for file in path.rglob("*")
        if not any(p.startswith((".", "_")) and "=" not in p for p in parts_below(path, file))
    )
    return sorted((file for file in shown if file.is_file()), key=partial(parts_below, path))


def _partition(file: Location, root: Location) -> dict[str, str | None]:
    folders = [name.partition("=") for name in parts_below(root, file)[:-1] if "=" in name]
    return {unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, _, v in folders}


def _int96_unit(file: Location, in_microseconds: Any) -> str:
    """The unit that holds all of a file's INT96 times: "us", unless some have nanoseconds.

    Spark and Hive store times as INT96. In nanoseconds, Arrow silently overflows on far dates.
    """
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


def _current_files(folder: Location, files: list[Location]) -> list[Location]:
    """Those of a folder's files that hold its rows."""
    if _holds(folder, STREAM_LOG):
        return _committed(folder, files)
    around = folder.resolve().parents
    for log, kind in _TABLES.items():
        tables = [parent for parent in around if _holds(parent, log)]
        if tables := tables or [found.parent for found in folder.rglob(log)]:
            raise InputError(
                f"it holds files of the {kind} {tables[0]}, among them any that were removed. "
                "Give that table's own folder."
            )
    for root in (folder, *around):
        if _holds(root, ".hoodie") or (
            _holds(root, "metadata") and any((root / "metadata").glob("*.metadata.json"))
        ):
            raise InputError(
                "it is a Hudi or Iceberg table, whose folder also holds removed files. Pass it as "
                "a Spark DataFrame, or export it as Parquet."
            )
    return files


def _committed(folder: Location, files: list[Location]) -> list[Location]:
    """A batch of a Spark stream that fails leaves its files behind, and is written again."""
    logs = {
        int(batch[1]): log
        for log in (folder / STREAM_LOG).glob("*")
        if (batch := re.fullmatch(r"(\d+)(\.compact)?", log.name))
    }
    # A compact log repeats all those before it.
    first = max((at for at, log in logs.items() if log.suffix), default=0)
    # The log holds absolute paths, but the folder may have been moved since.
    below = {parts_below(folder, file): file for file in files}
    depths = sorted(set(map(len, below)), reverse=True)
    committed: dict[Location, None] = {}
    try:
        for at in range(first, max(logs, default=-1) + 1):
            for path in _added(logs[at]):
                parts = tuple(unquote(path).split("/"))
                file = next((below[parts[-n:]] for n in depths if parts[-n:] in below), None)
                if file is None:
                    raise InputError(
                        f"its {STREAM_LOG} lists {parts[-1]}, which is not there. Restore it."
                    )
                committed[file] = None
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"its {STREAM_LOG} is damaged, or of a later version. Pass it as a Spark DataFrame."
        ) from error
    return list(committed)


def _added(log: Location) -> list[str]:
    version, _, entries = log.read_bytes().partition(b"\n")
    if version.strip() != b"v1":
        raise KeyError(version)
    return [e["path"] for e in map(json.loads, entries.splitlines()) if e["action"] == "add"]


def _holds(folder: Location, name: str) -> bool:
    try:
        return (folder / name).is_dir()
    except UnreachableError:  # Access is often granted to one folder, and not to those above it.
        return False


def _open_delta(path: Location) -> RawFile:
    deltalake = import_extra("deltalake", "delta")
    if isinstance(path, Url) and path.plain is None:
        raise InputError(
            "deltalake takes credentials and options from the environment, and not from a URL. "
            "Set them there, as with AWS_ENDPOINT_URL, and give the plain URL."
        )
    try:
        table = deltalake.DeltaTable(str(path))
        _refuse_features(table)
        # Delta's times are in microseconds, and far ones overflow Arrow's nanoseconds.
        options = pyarrow.dataset.ParquetReadOptions(coerce_int96_timestamp_unit="us")
        dataset = table.to_pyarrow_dataset(parquet_read_options=options)
    except deltalake.exceptions.DeltaError as error:
        raise InputError(f"deltalake cannot read this Delta table ({error}). {_WAY_OUT}") from error
    names = checked_names(dataset.schema.names)
    schema = pa.schema(zip(names, dataset.schema.types, strict=True))

    def batches() -> Any:
        found = dataset.to_batches(
            batch_size=batch_rows(len(names)),
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=False,
        )
        return map(Batch, rebatched(pa.table(batch.columns, names=names) for batch in found))

    return RawFile(schema, batches, (), is_typed=True, headers=dataset.schema.names)


def _refuse_features(table: Any) -> None:
    """Some releases of deltalake accept these, and then give missing cells or deleted rows."""
    features = set(table.protocol().reader_features or ()) - _PLAIN_FEATURES - {"columnMapping"}
    if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        features.add("columnMapping")
    if features:
        raise InputError(
            f"this Delta table uses {listed(sorted(features))}, which cannot be read here. "
            + _WAY_OUT
        )
