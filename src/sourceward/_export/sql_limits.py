"""The names and the sizes that an engine would misread or refuse."""

from collections.abc import Collection, Iterable

from sourceward._data.schema import Name
from sourceward._errors import InputError, warn
from sourceward._export.sql_dialects import Dialect

_SMALLER = "Adapt fewer columns, or export ONNX."


def table_parts(table: str, dialect: Dialect) -> list[str]:
    parts = table.split(".") if isinstance(table, str) else [""]
    if not all(parts) or len(parts) > 3:
        raise InputError(f"table must be a name, or up to three joined by dots; got {table!r}.")
    for part in parts:
        _check_name(part, dialect)
    return parts


def check_columns(read: Collection[Name], written: Collection[Name], dialect: Dialect) -> None:
    for names, limit, where in (
        (read, dialect.table_columns, "table"),
        (written, dialect.result_columns, "result"),
    ):
        if limit and len(names) > limit:
            raise InputError(
                f"The query's {where} would have {len(names):,} columns, and {dialect.name} allows "
                f"{limit:,}. Use fewer columns, or export ONNX."
            )
        for name in map(str, names):
            _check_name(name, dialect)
            if len(name) > (dialect.name_characters or len(name)):
                raise InputError(
                    f"Column {name!r} has a longer name than the {dialect.name_characters} "
                    f"characters that {dialect.name} allows. Rename it."
                )
        check_distinct(names, dialect)


def check_distinct(names: Iterable[Name], dialect: Dialect) -> None:
    """For the columns of one table. An engine that ignores case would give one for the other."""
    seen: dict[str, Name] = {}
    for name in names:
        if (key := dialect.name_key(str(name))) in seen:
            raise InputError(
                f"The columns {seen[key]!r} and {name!r} would have one name in {dialect.name}"
                f"{', which ignores case' * (str(seen[key]) != str(name))}. Rename one."
            )
        seen[key] = name


def check_length(query: str, dialect: Dialect) -> None:
    said = f"The query has {len(query):,} characters, and {dialect.name} allows"
    if dialect.query_characters and len(query) > dialect.query_characters:
        raise InputError(f"{said} {dialect.query_characters:,} in a query. {_SMALLER}")
    if dialect.view_characters and len(query) > dialect.view_characters:
        warn(f"{said} {dialect.view_characters:,} in a view. It can still be run as a query.")


def _check_name(name: str, dialect: Dialect) -> None:
    if not name or any(mark in name for mark in ("\0", *dialect.not_in_names)):
        raise InputError(f"{name!r} cannot be a name in {dialect.name}. Rename it.")
    if dialect.name_bytes and len(name.encode()) > dialect.name_bytes:
        raise InputError(
            f"{name!r} cannot be a name in {dialect.name}, which cuts names at "
            f"{dialect.name_bytes} bytes. Rename it."
        )
