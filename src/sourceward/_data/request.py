"""Which columns of a table to read, as what types, and which values to carry beside the rows.

Carried values, such as times and outcomes, follow a domain's sampled rows but are not features.
"""

import dataclasses
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from sourceward._data.building import numpy_column
from sourceward._data.column_profile import LevelProfile, NumberProfile, Summary
from sourceward._data.levels import names_a_number
from sourceward._data.schema import ColumnType, Name, Schema, is_unnamed, unmangled
from sourceward._data.table import Table
from sourceward._errors import AbsentColumnError, InputError, listed, require_columns

# Spellings whose order no convention can change: 2024-03, 2024-03-31 12:00, 2024Q1 and Mar 2024.
_PLAIN_DATE = re.compile(
    r"\d{4}[-/]\d\d?([-/]\d\d?([T ][\d:.]+)?)?|\d{4}-?Q[1-4]|[a-z]{3,9}[ -]\d{4}", re.IGNORECASE
)

Purpose = Literal["describe", "survey", "fit", "serve"]


def column_cells(table: Table, name: str) -> Any:
    column = table.column_type(name)
    if column.dtype == "bool" and (levels := table.levels(name)).codes.min(initial=0) >= 0:
        return np.array([level == "True" for level in levels.names], dtype=bool)[levels.codes]
    values = numpy_column(table.column(column), column)
    whole = values.dtype.kind == "f" and np.isfinite(values).all() and not (values % 1).any()
    return values.astype(np.int64) if whole else values


@dataclass(frozen=True)
class Carried:
    """`given` is what the user passed as `argument`: a column's name, or a value for each row."""

    argument: str
    given: Any
    read: Callable[[Table, str], Any] = column_cells

    @property
    def columns(self) -> list[str]:
        return [self.given] if isinstance(self.given, str) else []

    def of(self, table: Table, first_row: int, where: str) -> Any:
        if self.columns:
            if self.given not in table.names:
                raise InputError(
                    f"`{self.argument}=` names column {self.given!r}, which is not in {where}. "
                    f"Its columns include {listed(table.names, 8)}."
                )
            return self.read(table, self.given)
        if len(self.given) < first_row + table.n_rows:
            raise self._mismatch(where)
        return self.given[first_row : first_row + table.n_rows]

    def check_count(self, n_rows: int, where: str) -> None:
        if not self.columns and len(self.given) != n_rows:
            raise self._mismatch(where)

    def _mismatch(self, where: str) -> InputError:
        return InputError(
            f"`{self.argument}=` has {len(self.given):,} values. Give one for each row of {where}."
        )


def read_times(table: Table, name: str) -> np.ndarray:
    """Floats or datetime64, on the column's own clock. A missing one is NaN or NaT."""
    import pandas as pd

    column = table.column_type(name)
    if column.kind == "number":
        return table.floats(name)
    if column.kind == "category":
        levels = table.levels(name)
        known = _parsed([text.strip() for text in levels.names], name)
        return np.append(known, np.array([None], known.dtype))[levels.codes]
    if column.dtype == "duration":
        return table.microseconds(column) / 86_400e6
    cells = pd.Series(table.column(column).to_pandas())
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time
    elif column.kind != "time":
        raise InputError(f"Column {name!r} holds lists or objects. `time=` needs numbers or dates.")
    return pd.to_datetime(cells).dt.tz_localize(None).to_numpy("datetime64[us]")


def _parsed(texts: list[str], name: str) -> np.ndarray:
    if all(map(names_a_number, texts)):
        return np.array(texts, dtype=np.float64)
    return np.array([_date(text, name) for text in texts], dtype="datetime64[us]")


def _date(text: str, name: str) -> Any:
    import pandas as pd

    try:
        if _PLAIN_DATE.fullmatch(text):
            return pd.Timestamp(text).to_datetime64()
    except ValueError:
        pass
    raise InputError(
        f"Column {name!r} holds {text!r}, whose place in time is unclear. `time=` needs numbers, "
        "dates, or text such as 2024-03, 2024-03-31 or 2024Q1."
    )


def check_times(name: str, labelled: np.ndarray, target: np.ndarray | None) -> None:
    if missing := np.count_nonzero(~np.isfinite(labelled)):
        raise InputError(
            f"Column {name!r} is missing in {missing:,} labelled rows, and `time=` needs it in "
            "each. Fill it, or drop those rows."
        )
    if target is not None and target.dtype != labelled.dtype:
        raise InputError(
            f"Column {name!r} holds dates in one of the target and the labelled rows, and numbers "
            "in the other. Give both the same type."
        )


class AbsentSiteError(AbsentColumnError):
    """A table lacks the column that `by=` names, which no repair can stand in for."""


@dataclass(frozen=True)
class Request:
    """What to read, and what is known of it beforehand.

    Attributes
    ----------
    columns
        Those to read, or None for all but `ignored`. `also` are read besides, such as labels.
        `optional` ones may be absent; `must_hold` ones are not read, but must be there.
    like
        The schema that the rows are to have, where that is settled.
    codes, markers, mangled, absent_is_missing
        What a model says of its columns; see its `Inputs`.
    whole, gappy
        The columns that held only whole numbers, and those with missing cells, in earlier rows.
    numbers
        The summaries of numbers and times in earlier rows.
    by
        The column of sites, each of which is also summarised by itself.
    passes_on
        Whether the columns that are not read are written out again.
    """

    role: str
    purpose: Purpose = "describe"
    columns: Collection[Name] | None = None
    ignored: Collection[Name] = ()
    also: Collection[Name] = ()
    optional: Collection[Name] = ()
    must_hold: Collection[Name] = ()
    like: Schema | None = None
    types: Mapping[Name, ColumnType] = field(default_factory=dict)
    levels: Mapping[Name, Collection[str]] = field(default_factory=dict)
    categorical: Collection[Name] = ()
    blocks: Mapping[str, Sequence[Name]] = field(default_factory=dict)
    codes: Collection[int] = ()
    markers: Mapping[Name | None, float] = field(default_factory=dict)
    mangled: bool = False
    absent_is_missing: bool = False
    whole: Collection[Name] = ()
    gappy: Collection[Name] = ()
    numbers: Mapping[Name, NumberProfile] = field(default_factory=dict)
    weights: Any = None
    carried: Carried | None = None
    sample_seed: int | None = None
    by: str | None = None
    passes_on: bool = False

    @property
    def where(self) -> str:
        return f"the {self.role}"

    @property
    def named_besides(self) -> list[str]:
        weights = [self.weights] if isinstance(self.weights, str) else []
        return [*weights, *(self.carried.columns if self.carried else ()), *filter(None, [self.by])]

    @property
    def known_names(self) -> list[Name]:
        return [*(self.columns or ()), *self.types, *self.categorical, *self.ignored, *self.also]

    @property
    def expected_names(self) -> set[Name]:
        """Those that a file's header is found by."""
        return set(self.columns or self.types)

    def headers_for(self, present: Sequence[Name]) -> list[Name]:
        """The names whose case and spacing a frame is forgiven. An ignored y is not a column Y."""
        return self.for_columns(present).but(ignored=()).known_names

    def but(self, **changes: Any) -> "Request":
        return dataclasses.replace(self, **changes)

    def for_columns(self, present: Sequence[Name]) -> "Request":
        """With the table's own names in place of mangled ones."""
        if not self.mangled or self.columns is None:
            return self
        own = dict(zip(self.columns, unmangled(self.columns, present), strict=True))
        return self.but(
            columns=list(own.values()),
            types={own[n]: replace(column, name=own[n]) for n, column in self.types.items()},
            levels={own[name]: levels for name, levels in self.levels.items()},
        )

    def like_with(self, present: Collection[Name]) -> Schema | None:
        """The settled schema, without the optional columns that are absent."""
        absent = set(self.optional).difference(present)
        if self.like is None or not absent or self.like.is_positional:
            return self.like
        return self.like.select(
            [name for name in self.like.names if name not in absent], self.where
        )

    def with_site(self, schema: Schema, table: Table) -> Schema:
        """The schema of what arrives, where the model itself does not read the site."""
        if self.by is None:
            return schema
        try:
            fix = "`by=` must name its column of sites."
            require_columns([self.by], table.names, self.where, fix)
        except AbsentColumnError as error:
            raise AbsentSiteError(*error.args) from None
        column = schema.types.get(self.by) or table.column_type(self.by)
        if column.kind not in ("number", "category"):
            raise InputError(
                f"Column {self.by!r}, which `by=` names, holds neither names nor codes. For dates, "
                "use `time=`."
            )
        site = ColumnType(self.by, "category", column.dtype)
        return (
            schema if self.by in schema.types else replace(schema, columns=(*schema.columns, site))
        )

    def schema_for(self, found: Schema, from_file: bool, from_profile: bool = False) -> Schema:
        """The columns to profile and their types, given those that the table has."""
        if like := self.like_with(found.names):
            return like
        request = self.for_columns(found.names)
        found, declared = self._selected(request, found, from_file), request.types
        untyped = from_file or from_profile
        is_named = len(request.columns or ()) == len(found.columns)
        own_names = list(request.columns or ()) if is_named else range(len(found.columns))
        columns = tuple(
            _with_marker(
                _as_declared(column, declared.get(column.name), untyped, at in request.codes),
                request.markers.get(own_names[at], request.markers.get(None)),
            )
            for at, column in enumerate(found.columns)
        )
        if self.absent_is_missing and found.container == "sparse":
            columns = tuple(replace(column, storage="nullable") for column in columns)
        # Models are trained on pandas far more often than on the Arrow that files are read into.
        container = "pandas" if from_file and found.container == "arrow" else found.container
        found = replace(found, columns=columns, container=container)
        found = found.declare(request.categorical, self.blocks)
        if found.is_positional and is_named:
            return replace(found, model_names=tuple(request.columns or ()))
        return found

    def _selected(self, request: "Request", found: Schema, from_file: bool) -> Schema:
        wanted, ignored = request.columns, request.ignored
        require_columns(self.must_hold, found.types, self.where)
        if wanted is not None and not found.is_positional:
            return found.select(list(wanted), self.where)
        kept = [n for n in found.names if n not in ignored and not (from_file and is_unnamed(n))]
        if not kept:
            raise InputError(f"Every column of {self.where} is ignored. Keep at least one.")
        return found.select(kept, self.where) if len(kept) < len(found.names) else found


def request_like(
    role: str,
    purpose: Purpose,
    schema: Schema,
    summaries: Mapping[Name, Summary | None],
    levels: Mapping[Name, Collection[str]] | None = None,
) -> Request:
    """For rows of a known schema. `summaries` are of rows that they should resemble."""
    numbers = {n: s for n, s in summaries.items() if isinstance(s, NumberProfile)}
    listed = {n: s.names for n, s in summaries.items() if isinstance(s, LevelProfile)}
    return Request(
        role,
        purpose,
        schema.names,
        like=schema,
        types=schema.types,
        levels=listed | dict(levels or {}),
        whole={name for name, summary in numbers.items() if summary.whole and summary.total},
        gappy={name for name, summary in summaries.items() if summary and summary.missing},
        numbers={name: summary for name, summary in numbers.items() if summary.total},
    )


def _with_marker(column: ColumnType, marker: float | None) -> ColumnType:
    # Zero is an ordinary code, even to a model that takes it for missing among numbers.
    has_one = column.kind == "number" or (column.kind == "category" and marker)
    return replace(column, missing_marker=marker) if marker is not None and has_one else column


def _as_declared(
    found: ColumnType, declared: ColumnType | None, untyped: bool, holds_codes: bool
) -> ColumnType:
    """A table in memory is as the model saw it. A file, or a profile of one, is `untyped`."""
    if holds_codes and found.kind == "number" and (declared is None or declared.kind == "number"):
        return replace(found, kind="category")
    if declared is None or found.kind in ("time", "other"):
        return found
    if declared.kind == "number":
        return declared if untyped and found.dtype == "text" else found
    if declared.levels is None:
        if untyped and found.kind == "number":
            return replace(found, kind="category", dtype=declared.dtype)
        return replace(found, kind="category")
    if not declared.levels:
        return replace(found, kind="category", levels=found.levels or ())
    return found if found.levels == declared.levels else declared
