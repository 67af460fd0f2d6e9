"""A table in a file, whatever its format."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sourceward._atomic import FilePath
from sourceward._errors import InputError, MissingExtraError, check_choice, require_columns
from sourceward._files.expected import Expected
from sourceward._files.raw import RawFile, header_key, refuse_totals
from sourceward._running import progress
from sourceward._tables.schema import Name

if TYPE_CHECKING:
    from sourceward._files.typing import TextColumn

_MARKS = {"point": ".", "comma": ",", None: None}


@dataclass(frozen=True)
class TableFile:
    """A table in a file, with the settings that an ambiguous file needs.

    A plain path works wherever this does. CSV, TSV and JSON Lines (all also gzipped), xlsx,
    and Parquet files and folders are read.

    Parameters
    ----------
    path : str or path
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
    """

    path: FilePath
    _: KW_ONLY
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, _MARKS)
        check_choice("date_order", self.date_order, ("dmy", "mdy", None))


class OpenFile:
    """A file whose header is matched to the expected names and whose columns are typed."""

    def __init__(self, file: TableFile, expected: Expected) -> None:
        self.file = file
        with self._naming_the_file():
            self._raw = _open_raw(file, set(expected.columns or expected.types))
            headers = self._raw.schema.names
            self._expected = expected = expected.for_columns(headers)
            self.names = _matched_names(headers, expected.known_names)
        self._position = {name: at for at, name in enumerate(self.names)}
        self._by_name = expected.columns is not None and not _is_positional(expected, self.names)
        if self._by_name:
            require_columns(map(str, expected.columns or ()), self.names, str(file.path))
        with self._naming_the_file():
            self.text_columns = self._type_text_columns()

    def batches(self) -> Iterator[tuple[Any, Any]]:
        """Each batch as it is stored, and with the expected columns typed. Never no batch."""
        rows = 0
        with self._naming_the_file():
            for stored in self._stored():
                typed = stored
                for name, column in self.text_columns.items():
                    typed = typed.set_column(
                        self._position[name], name, column.read(stored[name], rows)
                    )
                rows += len(stored)
                progress(f"{Path(self.file.path).name}: {rows:,} rows")
                yield stored, typed

    @property
    def spellings(self) -> dict[Name, dict[str, str]]:
        """By column, the cells so far that were taken for a known level spelled otherwise."""
        columns = self.text_columns.values()
        return {column.type.name: column.spellings for column in columns if column.spellings}

    def _stored(self) -> Iterator[Any]:
        batch = None
        for batch in self._raw.batches():
            yield batch.rename_columns(self.names)
        if batch is None:
            yield self._raw.schema.empty_table().rename_columns(self.names)
        elif batch.column_names[0] in self._raw.untyped:
            refuse_totals(batch, self._expected.levels.get(self.names[0], ()))

    def _type_text_columns(self) -> "dict[str, TextColumn]":
        from sourceward._files.spelling import Appearance
        from sourceward._files.typing import TextColumn, date_order, decimal_mark, inferred_type

        expected = self._expected
        # A model that wants a categorical dtype, but names no level, does not know their type.
        types = {str(n): column for n, column in expected.types.items() if column.levels != ()}
        levels = {str(name): names for name, names in expected.levels.items()}
        wanted = set(self.names) - set(expected.ignored)
        if self._by_name:
            wanted = set(map(str, expected.columns or ()))
        wanted |= set(map(str, expected.also))
        untyped = set(self._raw.untyped)
        texts = [
            name
            for name, stored in zip(self.names, self._raw.schema, strict=True)
            if name in wanted
            and str(stored.type).endswith("string")
            and (stored.name in untyped or (name in types and types[name].dtype != "text"))
        ]
        looks: dict[Name, Appearance] = {
            name: Appearance() for name in texts if name not in types or types[name].dtype != "text"
        }
        rows = 0
        for batch in self._stored() if looks else ():
            for name, look in looks.items():
                look.observe(batch[name])
            rows += len(batch)
            progress(f"{Path(self.file.path).name}: scanned {rows:,} rows")
        for name in set(texts) - set(types):
            types[name] = inferred_type(name, looks[name], name in expected.categorical)
        looks = {n: s for n, s in looks.items() if types[str(n)].dtype != "text"}

        def style(name: str) -> str:
            if types[name].dtype in ("date", "datetime"):
                return date_order(name, looks, self.file.date_order)
            if types[name].dtype in ("text", "bool", "duration"):
                return ""
            return decimal_mark(name, looks, _MARKS[self.file.decimal], self._raw.separator)

        return {name: TextColumn(types[name], style(name), levels.get(name, ())) for name in texts}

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
        except (InputError, pa.ArrowException, OSError, LookupError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read {self.file.path}: {error}") from error


def _open_raw(file: TableFile, known: Collection[object]) -> RawFile:
    from sourceward._files import delimited, parquet, records

    path = Path(file.path)
    suffix = format_suffix(path)
    if not path.exists():
        raise InputError("there is no such file or folder.")
    if path.is_dir() or suffix in (".parquet", ".pq"):
        return parquet.open_parquet(path)
    if suffix in (".xlsx", ".xlsm"):
        return records.open_workbook(path, known, file.sheet, file.header_row)
    if suffix in (".jsonl", ".ndjson"):
        return records.open_json_lines(path)
    if suffix in (".csv", ".tsv", ".txt", ".tab", ".dat", ""):
        return delimited.open_delimited(path, known, file.encoding, file.header_row)
    raise InputError(f"{suffix} is not a known format. Use CSV, TSV, Parquet, xlsx or JSON Lines.")


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_positional(expected: Expected, headers: list[str]) -> bool:
    """Whether the columns are those of an array, which a file can only match by position."""
    columns, others = expected.columns or (), set(headers) - set(expected.also)
    return all(isinstance(name, int) for name in columns) and len(columns) == len(others)


def _matched_names(headers: list[str], known: list[Name]) -> list[str]:
    """The headers, respelled as the known names where they differ in case or spacing alone."""
    exact, present = {str(name) for name in known}, set(headers)
    by_key = {header_key(name): name for name in exact - present}
    names = [name if name in exact else by_key.get(header_key(name), name) for name in headers]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"two columns could be {twice!r}. Rename one.")
    return names
