"""NumPy arrays and SciPy sparse matrices, whose columns are known by position."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from sourceward._compiled import SMALL_GAIN, kernels_for
from sourceward._data import building
from sourceward._data.frames import object_type
from sourceward._data.levels import Levels, factorize, parsed_numbers
from sourceward._data.schema import ColumnType, Dtype, Name, Schema, check_width, placed
from sourceward._data.table import NumberFunction, Numbers, Rows, Table
from sourceward._errors import InputError, listed, warn
from sourceward._running import map_threaded

# Row-major data is turned into columns a block at a time, by tiles that fit the nearest caches.
BLOCK_CELLS, TILE_CELLS = 2**18, 2**14
NARROW = 32
MAX_FILLED_CELLS = 50_000_000


class MatrixTable(Table):
    def __init__(self, matrix: Any, names: list[Name] | None = None) -> None:
        if matrix.ndim != 2:
            raise InputError(
                f"Expected a 2D array of rows by columns; got shape {matrix.shape}. Reshape your "
                "data with reshape(-1, 1) for one column, or reshape(1, -1) for one row."
            )
        if matrix.dtype.kind in "cmMV":
            raise InputError(f"Complex data not supported, nor times; got dtype {matrix.dtype}.")
        check_width(matrix.shape[1])
        if not matrix.dtype.isnative:  # As from some scientific files. numba cannot read those.
            matrix = matrix.astype(matrix.dtype.newbyteorder("="))
        self.matrix, self.n_rows = matrix, matrix.shape[0]
        self.names = names or list(range(matrix.shape[1]))

    @cached_property
    def _position(self) -> dict[Name, int]:
        return {name: at for at, name in enumerate(self.names)}

    def column_type(self, name: Name) -> ColumnType:
        if self.matrix.dtype.kind == "b":
            return ColumnType(name, "category", "bool")
        dtype = self.matrix.dtype.name
        return ColumnType(name, "number", cast(Dtype, "float32" if dtype == "float16" else dtype))

    def matched(self, schema: Schema, where: str) -> Self:
        if len(self.names) != len(schema.columns):
            raise InputError(
                f"X has {len(self.names)} features, but sourceward is expecting "
                f"{len(schema.columns)} features as input in {where}. Arrays are matched by "
                f"position: {listed(schema.names)}."
            )
        return type(self)(self.matrix, schema.names)

    def renamed(self, origins: Mapping[Name, Name | None]) -> Table:
        layout = placed(self.names, origins)
        if self.container == "sparse" and None in layout.values():
            raise InputError("Sparse rows cannot take an absent column. Pass dense rows.")
        places = [self._position.get(old, -1) for old in layout.values()]  # type: ignore[arg-type]
        matrix = self.matrix.tocsr() if self.container == "sparse" else self.matrix
        if -1 in places:
            matrix = np.column_stack([matrix, np.full(self.n_rows, np.nan)])
        return self._holding(matrix[:, places], list(layout))

    def _holding(self, matrix: Any, names: list[Name]) -> Self:
        return type(self)(matrix, names)

    def compact(self, schema: Schema) -> Table:
        return self

    def _dtype_for(self, changes: Mapping[Name, Numbers]) -> Any:
        """The matrix's own dtype if it can hold the changes."""
        own = self.matrix.dtype
        if own.kind in "fO":
            return np.promote_types(own, np.float32)
        if own.kind in "US" or any(values.dtype == object for values in changes.values()):
            return object
        fits = all(building.holds_exactly(values, own) for values in changes.values())
        return own if fits else np.float64

    def _plain(self, name: Name, values: Numbers | Levels) -> Numbers:
        if isinstance(values, Levels):
            return building.numpy_column(values, self.column_type(name))
        return values


class DenseTable(MatrixTable):
    container = "numpy"

    def column_type(self, name: Name) -> ColumnType:
        if self.matrix.dtype.kind in "OUS":
            return object_type(name, self.matrix[:, self._position[name]])
        return super().column_type(name)

    def numbers(self, name: Name) -> Numbers:
        values = self.matrix[:, self._position[name]]
        if values.dtype.kind in "OUS":
            return parsed_numbers(self.levels(name), name)
        return values.astype(np.float32) if values.dtype in (bool, np.float16) else values

    def levels(self, name: Name) -> Levels:
        return factorize(self.matrix[:, self._position[name]])

    def take(self, rows: Rows) -> Table:
        return DenseTable(self.matrix[rows], self.names)

    def by_column(self) -> Table:
        if self.matrix.flags.f_contiguous or self.matrix.dtype == object:
            return self
        turned = np.empty_like(self.matrix, order="F")
        step = max(BLOCK_CELLS // len(self.names), 64)
        blocks = [slice(start, start + step) for start in range(0, self.n_rows, step)]
        copy = _copier(self.matrix)
        map_threaded(lambda at: copy(self.matrix[at], turned[at]), blocks, turned.size)
        return DenseTable(turned, self.names)

    def with_columns(self, changes: Mapping[Name, Numbers | Levels]) -> Table:
        if not changes:
            return self
        plain = {name: self._plain(name, values) for name, values in changes.items()}
        changed = self.matrix.astype(self._dtype_for(plain))
        for name, values in plain.items():
            changed[:, self._position[name]] = values
        return _FreshTable(changed, self.names)

    def map_numbers(self, functions: Mapping[Name, NumberFunction], schema: Schema) -> Table:
        matrix = self.matrix
        if matrix.dtype not in (np.float32, np.float64) or not functions:
            return super().map_numbers(functions, schema)
        images = np.empty_like(matrix)
        by_row, copy = not matrix.flags.f_contiguous, _copier(matrix)
        step = max(BLOCK_CELLS // len(self.names), 4_096) if by_row else BLOCK_CELLS

        def map_block(start: int) -> None:
            block, written = matrix[start : start + step], images[start : start + step]
            if by_row:
                copy(block, written := np.empty_like(block, order="F"))
                block = written
            elif len(functions) < len(self.names):
                written[:] = block
            for name, function in functions.items():
                function(block[:, self._position[name]], written[:, self._position[name]])
            if by_row:
                copy(written, images[start : start + step])

        map_threaded(map_block, range(0, self.n_rows, step), matrix.size)
        return _FreshTable(images, self.names)

    def native(self, schema: Schema) -> Any:
        return self.matrix.copy(order="K")

    def model_input(self, schema: Schema) -> Any:
        if schema.container != "numpy":
            return super().model_input(schema)
        dtypes = {column.dtype for column in schema.columns}
        wanted = dtypes.pop() if dtypes in ({"float32"}, {"float64"}) else self.matrix.dtype
        return self.matrix.astype(object if self.matrix.dtype == object else wanted)


def _copier(matrix: Numbers) -> Callable[[Numbers, Numbers], None]:
    """Between a matrix's rows and its columns. Row by row is quickest while columns are few."""
    is_narrow = matrix.shape[1] <= NARROW and matrix.dtype in (np.float32, np.float64)
    kernels = kernels_for(len(matrix), matrix.shape[1], SMALL_GAIN) if is_narrow else None
    return kernels.copy_cells if kernels else _copy_in_tiles


def _copy_in_tiles(cells: Numbers, into: Numbers) -> None:
    step = max(TILE_CELLS // cells.shape[1], 32)
    for start in range(0, len(cells), step):
        into[start : start + step] = cells[start : start + step]


class _FreshTable(DenseTable):
    """Holds a matrix that nobody else does, so it can be handed over without a copy."""

    def native(self, schema: Schema) -> Any:
        return self.matrix


class SparseTable(MatrixTable):
    """A stored cell stays stored even if it is zero, since XGBoost reads an absent one as missing.

    The columns of such a model are "nullable" in the schema, and their absent cells stay absent.
    """

    container = "sparse"
    _nullable: frozenset[Name] = frozenset()

    def matched(self, schema: Schema, where: str) -> Self:
        table = super().matched(schema, where)
        if schema.container == "sparse":
            table._nullable = frozenset(c.name for c in schema.columns if c.storage == "nullable")
        return table

    def _holding(self, matrix: Any, names: list[Name]) -> Self:
        table = super()._holding(matrix, names)
        table._nullable = self._nullable
        return table

    @cached_property
    def _by_column(self) -> Any:
        by_column = self.matrix.tocsc(copy=True)
        by_column.sum_duplicates()
        return by_column

    def stored(self, name: Name) -> tuple[Numbers, Numbers]:
        """The rows and the values of a column's stored cells."""
        at = self._position[name]
        start, stop = self._by_column.indptr[at : at + 2]
        return self._by_column.indices[start:stop], self._by_column.data[start:stop]

    def numbers(self, name: Name) -> Numbers:
        rows, values = self.stored(name)
        dense = np.zeros(self.n_rows, values.dtype)
        dense[rows] = values
        return dense

    def take(self, rows: Rows) -> Table:
        return self._holding(self.matrix.tocsr()[rows], self.names)

    def with_columns(self, changes: Mapping[Name, Numbers | Levels]) -> Table:
        def stored(name: Name, values: Numbers) -> tuple[Numbers, Numbers]:
            is_stored = np.zeros(self.n_rows, bool) if name in self._nullable else values != 0
            is_stored[self.stored(name)[0]] = True
            return np.flatnonzero(is_stored), values[is_stored]

        return self._with_stored({n: stored(n, self._plain(n, v)) for n, v in changes.items()})

    def map_numbers(self, functions: Mapping[Name, NumberFunction], schema: Schema) -> Table:
        def image(name: Name, values: Numbers) -> Numbers:
            images = np.empty(len(values))
            functions[name](values.astype(np.float64), images)
            return images

        filled = {n for n in functions.keys() - self._nullable if image(n, np.zeros(1))[0] != 0}
        if filled:
            moved = f"Zero is mapped to another value in column {listed(sorted(filled, key=str))}"
            if len(filled) * self.n_rows > MAX_FILLED_CELLS:
                raise InputError(
                    f"{moved}, which would add over {MAX_FILLED_CELLS:,} stored cells. "
                    "Leave those columns out with `columns=`, or pass dense batches."
                )
            warn(f"{moved}, so those columns of the sparse result are full.")
        stored = {
            name: (np.arange(self.n_rows), self.numbers(name))
            if name in filled
            else self.stored(name)
            for name in functions
        }
        return self._with_stored({n: (rows, image(n, v)) for n, (rows, v) in stored.items()})

    def _with_stored(self, changes: Mapping[Name, tuple[Numbers, Numbers]]) -> Table:
        if not changes:
            return self
        rows, values = zip(*(changes.get(n) or self.stored(n) for n in self.names), strict=True)
        dtype = self._dtype_for({name: cells for name, (_, cells) in changes.items()})
        starts = np.cumsum([0, *map(len, rows)])
        parts = (np.concatenate(values).astype(dtype), np.concatenate(rows), starts)
        changed = type(self._by_column)(parts, shape=self.matrix.shape)
        if self.matrix.format == "bsr":  # Larger blocks would store zeros in absent cells.
            size = self.matrix.blocksize
            blocks = changed.tobsr(size)
            changed = blocks if blocks.nnz == changed.nnz else changed.tobsr((1, 1))
        elif self.matrix.format != "dia" or changed.data.all():  # Diagonals lose stored zeros.
            changed = changed.asformat(self.matrix.format)
        return self._holding(changed, self.names)

    def native(self, schema: Schema) -> Any:
        return self.matrix.copy()

    def model_input(self, schema: Schema) -> Any:
        if not schema.is_positional:  # The model knows its columns by name.
            return super().model_input(schema)
        return self.matrix.tocsr(copy=True)
