"""A table in a file, whatever its format.

Each format's reader is imported when a file needs it, so loading an adapter does not load Arrow.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from sourceward._data.levels import ANY_LEVELS
from sourceward._data.request import Request
from sourceward._data.schema import MAX_COLUMNS, ColumnType, Name, Percent, respelled_headers
from sourceward._errors import (
    InputError,
    InputTypeError,
    MissingExtraError,
    NumberTextError,
    check_choice,
    require_columns,
    without_secrets,
)
from sourceward._io.raw import Batch, RawFile
from sourceward._locations import FilePath, Location, NamedFile, check_path, local_copy, locate
from sourceward._running import progress

if TYPE_CHECKING:
    from sourceward._io.spelling import Appearance
    from sourceward._io.typing import TextColumn

_MARKS = {"point": ".", "comma": ",", None: None}


@dataclass(frozen=True, repr=False)
class TableFile(NamedFile):
    """A table in a file, with the settings that an ambiguous file needs.

    A plain path works wherever this does. CSV, TSV and JSON Lines (all also gzipped), xlsx,
    Parquet files and folders, and Delta tables are read.

    Parameters
    ----------
    path : str or path
        A file, a folder, or a URL that `pyarrow.fs` opens, such as `s3://bucket/key`.
    encoding : str, optional
        For text that is not Unicode or Windows-1252.
    decimal : {"point", "comma"}, optional
        The decimal mark, where the cells do not show it.
    date_order : {"dmy", "mdy"}, optional
        The order of day and month, where the cells do not show it.
    header_row : int, optional
        The header's row, from 1, where it cannot be found by the columns' names.
    sheet : str, optional
        The sheet of a workbook that has several.
    percent : {"points", "fraction"}, optional
        Whether 12% is read as 12 or as 0.12.
    time_zone : str, optional
        The zone, such as "Europe/Paris", of the times that name none: the file's where the source
        has a zone, or the source's where the file has one.

    Notes
    -----
    A last row is refused if it is labelled as a total or a mean, holds the sums of the rows above,
    or holds only a note. So is a subtotal anywhere. A row of bare separators between filled ones is
    a row of missing cells, as are `""` among empty cells and `{}` in JSON Lines. A sheet's row that
    stores no cell is no row, if a column that the model does not read has a distinct id in every
    other.

    A level's spelling that first appears after the fit is forgiven in that file alone, with a
    warning. Percent signs are refused until `percent` is given if they are in the source itself,
    first appear after the fit, or are in only some of a column's cells.
    """

    path: FilePath
    _: KW_ONLY
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    percent: str | None = None
    time_zone: str | None = None

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return without_secrets(f"TableFile({settings})")

    def __post_init__(self) -> None:
        check_path(self.path)
        kinds = {"encoding": str, "header_row": Integral, "sheet": str, "time_zone": str}
        for name, kind in kinds.items():
            if not isinstance(value := getattr(self, name), kind | None):
                what = "text" if kind is str else "an integer"
                raise InputTypeError(f"`{name}=` must be {what}; got {value!r}.")
        check_choice("decimal", self.decimal, _MARKS)
        check_choice("date_order", self.date_order, ("dmy", "mdy", None))
        check_choice("percent", self.percent, ("points", "fraction", None))
        if self.time_zone is not None:
            from sourceward._io.typing import check_zone

            check_zone(self.time_zone)


class OpenFile:
    """A file whose header is matched to the expected names and whose columns are typed."""

    def __init__(self, file: TableFile, request: Request) -> None:
        self.file, self._path = file, locate(file.path)
        with self._naming_the_file():
            self._raw = _open_raw(self._path, file, request)
            self.headers = headers = self._raw.schema.names
            self._request = request = request.for_columns(headers)
            self.names = _matched_names(headers, request.known_names)
        self._ends_in_max_or_min = False
        self._position = {name: at for at, name in enumerate(self.names)}
        self._by_name = request.columns is not None and not _is_positional(request, self.names)
        if self._by_name:
            needed = (name for name in request.columns or () if name not in request.optional)
            require_columns(map(str, needed), self.names, str(file.path))
        self._wanted = {*map(str, request.columns or ())} if self._by_name else {*self.names}
        self._wanted -= set() if self._by_name else set(request.ignored)
        self._wanted |= set(map(str, request.also))
        with self._naming_the_file():
            self._refuse_partial_columns()
            self.text_columns = self._type_text_columns()

    def batches(self) -> Iterator[tuple[Batch, Any]]:
        """Each batch as it is stored, and with the expected columns typed. Never no batch."""
        from sourceward._io.stray_rows import RunningTotals

        rows, totals = 0, RunningTotals()
        with self._naming_the_file():
            for stored in self._stored():
                typed = stored.table
                for name, column in self.text_columns.items():
                    typed = typed.set_column(
                        self._position[name], name, column.read(typed[name], rows)
                    )
                if self.file.time_zone:
                    typed = self._on_the_sources_clock(typed, self.file.time_zone)
                if not self._raw.is_typed:
                    totals.add(typed)
                rows += len(typed)
                progress(f"{self._path.name}: {rows:,} rows")
                yield stored, typed
            totals.refuse_total()
            if self._ends_in_max_or_min:
                totals.refuse_extremes()

    @cached_property
    def padded_headers(self) -> dict[str, str]:
        """The file's own spelling of each column that is not read, where it has stray spaces."""
        first = {header.strip(): header for header in reversed(self._raw.headers)}
        unread = (name for name in self.names if name not in self._wanted)
        return {name: first[name] for name in unread if first.get(name, name) != name}

    @property
    def percentages(self) -> dict[Name, Percent]:
        types = (column.type for column in self.text_columns.values())
        return {column.name: column.percent for column in types if column.percent}

    @property
    def spellings(self) -> dict[Name, dict[str, str]]:
        """By column, the cells so far that were taken for a known level spelled otherwise."""
        columns = self.text_columns.values()
        return {column.type.name: column.spellings for column in columns if column.spellings}

    def _stored(self) -> Iterator[Batch]:
        import pyarrow as pa

        from sourceward._io import stray_rows

        last: list[Any] = []
        levels = {str(name): known for name, known in self._request.levels.items()}
        for batch in self._raw.batches():
            if not self._raw.is_typed:
                stray_rows.refuse_repeated_header(batch.table)
                stray_rows.refuse_subtotals(batch.table, levels.get(self.names[0], ()))
            # A footer may be all that the last batch holds.
            last = [*(rows[-1_000:] for rows in last[-1:]), self._renamed(batch.table)]
            yield dataclasses.replace(batch, table=last[-1])
        if not last:
            yield Batch(self._renamed(self._raw.schema.empty_table()))
        elif not self._raw.is_typed:
            rows = pa.concat_tables(last)
            self._ends_in_max_or_min = stray_rows.refuse_footer(rows, levels, self._raw.has_notes)

    def _on_the_sources_clock(self, table: Any, zone: str) -> Any:
        from sourceward._io.typing import on_the_sources_clock

        for column in self._request.types.values():
            if column.kind == "time" and (at := self._position.get(str(column.name))) is not None:
                cells = on_the_sources_clock(table.column(at), column, zone)
                table = table.set_column(at, self.names[at], cells)
        return table

    def _renamed(self, table: Any) -> Any:
        return table.rename_columns(self.names).replace_schema_metadata(table.schema.metadata)

    def _refuse_partial_columns(self) -> None:
        for name, stored in zip(self.names, self.headers, strict=True):
            file = self._raw.lacking.get(stored)
            if file and name in self._wanted and name not in self._request.optional:
                way = "" if self._by_name else " If it is no feature, name it in `ignore=`."
                raise InputError(
                    f"column {name!r} is in some of its files, but not in {file}. Add it there, or "
                    f"leave that file out.{way}"
                )

    def _type_text_columns(self) -> "dict[str, TextColumn]":
        from sourceward._io.typing import TextColumn, inferred_type

        request = self._request
        # In a survey, a column that is in doubt stays text, since the model may never read it.
        forgiven = [InputError] * (request.purpose == "survey")
        # A model that wants a categorical dtype, but names no level, does not know their type.
        types = {str(n): column for n, column in request.types.items() if column.levels != ()}
        texts = self._columns_to_read(types)
        untold = {name for name in texts if request.levels.get(name) is ANY_LEVELS}
        looks = self._scanned(
            [n for n in texts if n not in types or types[n].dtype != "text" or n in untold]
        )
        for name in untold:
            if 0 < looks[name].booleans == looks[name].filled:
                types[name] = replace(types[name], dtype="bool")
        for name in set(texts) - set(types):
            types[name] = ColumnType(name, "category", "text")
            with suppress(*forgiven):
                types[name] = inferred_type(name, looks[name], name in request.categorical)
        looks = {n: s for n, s in looks.items() if types[str(n)].dtype != "text"}
        found = {}
        for name in texts:
            found[name] = TextColumn(ColumnType(name, "category", "text"), as_levels=True)
            with suppress(*forgiven):
                found[name] = self._text_column(name, types[name], looks)
        return found

    def _columns_to_read(self, types: Mapping[str, ColumnType]) -> list[str]:
        """The wanted columns that are not yet what they are known to be."""
        wanted, untyped = self._wanted, set(self._raw.untyped)

        def needs_reading(name: str, stored: Any) -> bool:
            known = types[name].dtype if name in types else None
            if str(stored.type).endswith("string"):
                return stored.name in untyped or known not in (None, "text")
            # A spreadsheet turns the code 00501 into a number, and TRUE into a boolean.
            is_plain = str(stored.type) in ("int64", "bool")
            return known == "text" and is_plain and not self._raw.is_typed

        pairs = zip(self.names, self._raw.schema, strict=True)
        return [name for name, stored in pairs if name in wanted and needs_reading(name, stored)]

    def _scanned(self, names: list[str]) -> "dict[Name, Appearance]":
        from sourceward._io.spelling import Appearance

        looks: dict[Name, Appearance] = {name: Appearance() for name in names}
        rows = 0
        for batch in self._stored() if looks else ():
            for name, look in looks.items():
                look.observe(batch.table[name])
            rows += len(batch.table)
            progress(f"{self._path.name}: scanned {rows:,} rows")
        return looks

    def _text_column(
        self, name: str, column: ColumnType, looks: "Mapping[Name, Appearance]"
    ) -> "TextColumn":
        import pyarrow as pa

        from sourceward._io import typing

        file, request = self.file, self._request
        known = request.levels.get(column.name, ())
        if typing.holds_levels(column, looks.get(name), known):
            if column.dtype == "bool" and request.purpose == "serve":
                typing.refuse_other_words(column, looks[name], known)
            is_a_level = "" in known and not (
                self._raw.marks_missing or column.name in request.gappy
            )
            return typing.TextColumn(column, "", known, True, blank="" if is_a_level else None)
        seen, earlier = looks[name], request.numbers.get(column.name)
        if column.dtype in ("date", "datetime"):
            return typing.TextColumn(
                column,
                typing.date_order(name, looks, file.date_order),
                kind=typing.time_type(column, seen, file.time_zone),
                centuries=typing.centuries(column, seen, earlier),
            )
        if column.dtype in ("bool", "duration"):
            return typing.TextColumn(column, "")
        were_whole = column.name in request.whole
        mark = typing.decimal_mark(
            name, looks, _MARKS[file.decimal], self._raw.separator, were_whole
        )
        if seen.percentages:
            # A batch that is served may be of any size and kind, so it proves nothing.
            sizes = earlier if request.purpose == "fit" else None
            given: Any = file.percent or column.percent
            column = replace(
                column, percent=given or typing.percent_reading(column, seen, mark, sizes)
            )
        kind = typing.integer_type(column, seen, mark) or pa.float64()
        return typing.TextColumn(column, mark, kind=kind)

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except MissingExtraError:
            raise
        except UnicodeError as error:
            raise InputError(
                f"Cannot read {self.file.path}: {error}. Name its encoding with "
                "`TableFile(path, encoding=...)`."
            ) from error
        except (InputError, pa.ArrowException, OSError, LookupError, ValueError) as error:
            kind = NumberTextError if isinstance(error, NumberTextError) else InputError
            raise kind(f"Cannot read {self.file.path}: {error}") from error


def _open_raw(path: Location, file: TableFile, request: Request) -> RawFile:
    from sourceward._io import delimited, parquet, records

    suffix = format_suffix(path)
    if not path.exists():
        raise InputError("there is no such file or folder.")
    if path.is_dir() or suffix in (".parquet", ".pq"):
        return parquet.open_parquet(path, request)
    if suffix in (".xlsx", ".xlsm"):
        return records.open_workbook(path, request, file.sheet, file.header_row)
    if suffix in (".jsonl", ".ndjson"):
        return records.open_json_lines(path, request.known_names if request.columns else ())
    if suffix in (".csv", ".tsv", ".txt", ".tab", ".dat", ""):
        return delimited.open_delimited(path, request, file.encoding, file.header_row)
    raise InputError(f"{suffix} is not a known format. Use CSV, TSV, Parquet, xlsx or JSON Lines.")


def format_suffix(path: Location) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_positional(request: Request, headers: list[str]) -> bool:
    """Whether the columns are those of an array, which a file can only match by position."""
    columns, others = request.columns or (), set(headers) - set(request.also)
    return all(isinstance(name, int) for name in columns) and len(columns) == len(others)


def _matched_names(headers: list[str], known: list[Name]) -> list[str]:
    """The headers, respelled as the known names where they differ in case or spacing alone."""
    names = {old: str(new) for new, old in respelled_headers(headers, known).items()}
    return [names.get(header, header) for header in headers]


def is_svmlight(path: FilePath) -> bool:
    return format_suffix(locate(path)) in (".svmlight", ".svm", ".libsvm")


def read_svmlight(path: FilePath, width: int | None = None) -> tuple[Any, Any]:
    """Sparse rows and their labels, with the indices as written.

    Features past `width` are unknown to whatever asked for it, and are dropped.
    """
    from sklearn.datasets import load_svmlight_file

    try:
        with local_copy(locate(path)) as file:
            rows, labels = load_svmlight_file(str(file), zero_based=True)
    except (ValueError, OSError, OverflowError, EOFError) as error:
        raise InputError(f"Cannot read {path} as svmlight: {error}") from error
    if (width or rows.shape[1]) > MAX_COLUMNS:
        raise InputError(f"{path} has {rows.shape[1]:,} features; the limit is {MAX_COLUMNS:,}.")
    rows.resize(rows.shape[0], width or rows.shape[1])
    return rows, labels if (labels % 1).any() else labels.astype(int)
