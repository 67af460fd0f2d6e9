"""Values that go with a domain's sampled rows, and are no features: times, or outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sourceward._data.building import numpy_column
from sourceward._data.table import Table
from sourceward._errors import InputError, listed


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
