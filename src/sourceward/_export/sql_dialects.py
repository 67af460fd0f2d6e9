"""What differs from engine to engine: its own functions, and the names and sizes that it refuses.

A template's fields are filled with rendered SQL. No name or level is ever part of a template.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from sourceward._data.schema import Name
from sourceward._errors import InputError, warn

Storage = Literal["float32", "float64", "decimal"]

_OVER_FLOAT32 = f"WHEN ABS({{0}}) >= {2.0**128 - 2.0**103!r} THEN {{0}} * {{infinity}}"
# Adding this and taking it away again drops all bits but the 24 that a float32 has.
_SHIFT = f"805306368e0 * POW(2e0, FLOOR(LN(GREATEST(ABS({{0}}), {2.0**-126!r})) / LN(2e0)))"
_ROUNDED_AS_FLOAT32 = f"CASE {_OVER_FLOAT32} ELSE ({{0}} + {_SHIFT}) - {_SHIFT} END"

_SMALLER = "Adapt fewer columns, or export ONNX."


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str
    double: str
    text: str
    integer: str = "BIGINT"

    # Two names with one key are one column to the engine.
    name_key: Callable[[str], str] = str
    not_in_names: tuple[str, ...] = ()
    name_bytes: int | None = None
    name_characters: int | None = None
    table_columns: int | None = None
    result_columns: int | None = None
    query_characters: int | None = None
    view_characters: int | None = None

    # Text that is equal only to identical text, and is sorted by code point.
    exact: str
    # Whether a column is stored in each of these ways.
    is_stored_as: Mapping[Storage, str]
    # A column of any type as a double; and one that is stored as float32.
    any_as_double: str
    float32_as_double: str | None = None
    # Python's spelling of a fraction, and of a whole number from 2^63 up. NULL if there is none.
    fraction: str
    huge: str
    # Stops the query with a message, which ends in a cell's text.
    error: str
    # The first group of a pattern's match, and what opens a group that is not wanted.
    extract: str = "REGEXP_EXTRACT({0}, {1}, 1)"
    plain_group: str = "(?:"

    float32: str
    raises_on_overflow: bool = False
    raises_on_underflow: bool = False
    floors_to_integers: bool = False
    casts_words_to_null: bool = False

    # An array's entry, counted from 0. Without it, tables become CASEs.
    entry: str | None = None
    # How many entries of a sorted array are at or below a value.
    rank: str | None = None
    # An array of numbers from one string, which is far quicker to parse than a literal for each.
    packed: str | None = None
    array: str = "[{0}]"
    # Whether long arrays are columns of a one-row table. DuckDB copies a constant again and again.
    joins_arrays: bool = False

    def filled(self, template: str, *operands: str) -> str:
        infinity = f"CAST('Infinity' AS {self.double})"
        types = {"double": self.double, "integer": self.integer, "text": self.text}
        return template.format(*operands, infinity=infinity, **types)


def _ascii_lower(name: str) -> str:
    return "".join(char.lower() if char.isascii() else char for char in name)


def _any_case(name: str) -> str:
    return name.upper().casefold()


_THROUGH_TEXT = "CAST(CAST({0} AS {text}) AS {double})"
_THROUGH_REAL = "CAST(CAST(CAST({0} AS {text}) AS REAL) AS {double})"
_FAILING_CAST = "CAST(CAST({0} || {1} AS INT) AS {text})"
_POSTGRES_EXPONENT = "CAST(LN(ABS({0})) / LN(2) - 60 AS INT)"

_DUCKDB = Dialect(
    name="duckdb",
    double="DOUBLE",
    text="TEXT",
    name_key=_ascii_lower,
    exact='({0} COLLATE "binary")',
    is_stored_as={
        "float32": "TYPEOF({0}) = 'FLOAT'",
        "float64": "TYPEOF({0}) = 'DOUBLE'",
        "decimal": "TYPEOF({0}) LIKE 'DECIMAL%'",
    },
    any_as_double=_THROUGH_TEXT,
    float32_as_double=_THROUGH_REAL,
    fraction="CAST({0} AS TEXT)",
    huge="PRINTF('%.0f', {0})",
    error="ERROR({0} || {1})",
    float32=f"CAST(CASE {_OVER_FLOAT32} ELSE {{0}} END AS REAL)",
    entry="LIST_EXTRACT({0}, {1} + 1)",
    packed="CAST('[{0}]' AS {type}[])",
    joins_arrays=True,
)
_POSTGRES = Dialect(
    name="postgres",
    double="DOUBLE PRECISION",
    text="TEXT",
    name_bytes=63,
    table_columns=1_600,
    result_columns=1_664,
    exact='({0} COLLATE "C")',
    # COALESCE gives the type that a domain is made of.
    is_stored_as={
        "float32": "PG_TYPEOF(COALESCE({0}, NULL)) = CAST('real' AS REGTYPE)",
        "float64": "PG_TYPEOF(COALESCE({0}, NULL)) = CAST('float8' AS REGTYPE)",
        "decimal": "PG_TYPEOF(COALESCE({0}, NULL)) = CAST('numeric' AS REGTYPE)",
    },
    any_as_double=_THROUGH_TEXT,
    float32_as_double=_THROUGH_REAL,
    fraction="CASE WHEN ABS({0}) < 1e15 THEN CAST({0} AS TEXT) "
    "ELSE CAST(CAST(CAST({0} AS TEXT) AS NUMERIC) AS TEXT) END",
    huge=f"CAST(TRUNC(CAST({{0}} / POWER(2, {_POSTGRES_EXPONENT}) AS BIGINT) "
    f"* POWER(CAST(2 AS NUMERIC), {_POSTGRES_EXPONENT})) AS TEXT)",
    error=_FAILING_CAST,
    float32=f"CAST(CASE {_OVER_FLOAT32} WHEN ABS({{0}}) <= {2.0**-150!r} THEN 0 "
    "ELSE {0} END AS REAL)",
    extract="SUBSTRING({0} FROM {1})",
    raises_on_overflow=True,
    raises_on_underflow=True,
    entry="({0})[{1} + 1]",
    rank="WIDTH_BUCKET({1}, {0})",
    packed="CAST('{{{0}}}' AS {type}[])",
)
_SPARK = Dialect(
    name="spark",
    double="DOUBLE",
    text="STRING",
    name_key=_any_case,
    not_in_names=("${",),
    exact="CAST({0} AS STRING)",
    is_stored_as={
        "float32": "TYPEOF({0}) = 'float'",
        "float64": "TYPEOF({0}) = 'double'",
        "decimal": "TYPEOF({0}) LIKE 'decimal%'",
    },
    any_as_double=_THROUGH_TEXT,
    float32_as_double=_THROUGH_REAL,
    # Java gives the shortest digits, padded with zeros.
    fraction="REGEXP_REPLACE(FORMAT_STRING('%.17g', {0}), '^([^e]*?)[.]?0*(e.*)?$', '$1$2')",
    huge=f"CASE WHEN ABS({{0}}) < 1e37 THEN CAST(CAST(CAST({{0}} / {2**62} AS BIGINT) "
    f"AS DECIMAL(19, 0)) * {2**62} + CAST({{0}} % {2**62} AS BIGINT) AS STRING) END",
    error="RAISE_ERROR({0} || {1})",
    float32="CAST({0} AS FLOAT)",
    floors_to_integers=True,
    casts_words_to_null=True,  # Unless it is in ANSI mode, as it is from Spark 4.
    entry="{0}[CAST({1} AS INT)]",
    packed="CAST(SPLIT('{0}', ',') AS ARRAY<{type}>)",
    array="ARRAY({0})",
)
_BIGQUERY = Dialect(
    name="bigquery",
    double="FLOAT64",
    integer="INT64",
    text="STRING",
    name_key=_any_case,
    not_in_names=("`", "\\", "\n"),
    name_characters=300,
    table_columns=10_000,
    result_columns=10_000,
    query_characters=1_024_000,
    view_characters=256_000,
    exact="CAST(CAST({0} AS BYTES) AS STRING)",  # Bytes have no collation.
    is_stored_as={
        "float64": "TYPEOF({0}) = 'FLOAT64'",
        "decimal": "TYPEOF({0}) IN ('NUMERIC', 'BIGNUMERIC')",
    },
    any_as_double=_THROUGH_TEXT,
    fraction="CASE {0} WHEN CAST(FORMAT('%.15g', {0}) AS FLOAT64) THEN FORMAT('%.15g', {0}) "
    "WHEN CAST(FORMAT('%.16g', {0}) AS FLOAT64) THEN FORMAT('%.16g', {0}) "
    "ELSE FORMAT('%.17g', {0}) END",
    huge="FORMAT('%.0f', {0})",
    error="ERROR({0} || {1})",
    float32=_ROUNDED_AS_FLOAT32,
    raises_on_overflow=True,
    extract="REGEXP_EXTRACT({0}, {1})",
    entry="{0}[OFFSET({1})]",
    rank="RANGE_BUCKET({1}, {0})",
)
_SNOWFLAKE = Dialect(
    name="snowflake",
    double="DOUBLE",
    text="VARCHAR",
    name_characters=255,
    exact="COLLATE({0}, '')",
    is_stored_as={
        "float64": "TYPEOF(TO_VARIANT({0})) = 'DOUBLE'",
        "decimal": "TYPEOF(TO_VARIANT({0})) IN ('DECIMAL', 'INTEGER')",
    },
    # Its text of a double lacks the last digits.
    any_as_double="TO_DOUBLE(TO_VARIANT({0}))",
    fraction="CASE WHEN ABS({0}) >= 1e-4 AND TO_DOUBLE(TO_VARCHAR({0})) = {0} "
    "THEN TO_VARCHAR({0}) END",
    huge="CAST(NULL AS VARCHAR)",
    extract="REGEXP_SUBSTR({0}, {1}, 1, 1, 'e', 1)",
    plain_group="(",
    error=_FAILING_CAST,
    float32=_ROUNDED_AS_FLOAT32,
)
DIALECTS = {each.name: each for each in (_DUCKDB, _POSTGRES, _SPARK, _BIGQUERY, _SNOWFLAKE)}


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
