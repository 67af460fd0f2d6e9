"""The maps of one-dimensional optimal transport, as they are saved and applied.

A number goes through a monotone, piecewise linear map. A level may have several images, and the
one that it gets is drawn by a hash of the row, so that a row's result depends on that row alone.
"""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sourceward._compiled import MODULUS, KnotIndex, index_knots, roll, scramble
from sourceward._data.levels import MISSING, Levels, ObjectName, block_vectors, positions
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Numbers, Table
from sourceward._errors import InputError, listed
from sourceward._value import Floats, Integers, Value, require

Tails = Literal["clip", "linear"]

Unseen = Literal["keep", "missing", "most_frequent", "error"]
# A table that takes a level and the first bits of its roll to an option. It fits a near cache.
GUIDE_CELLS = 2**13
REMEMBERED_NAMES = 100_000

KEY_STEPS = 2**24
MAX_KEY_COLUMNS = 16
SPLITTER = 2.0**29 + 1


class NumberMap(Value, frozen=True, tag="numbers"):
    """Piecewise linear through (knots, images), with `tail_slope` beyond them.

    `plain`, `compiled` and `one` do the same arithmetic in the same order, so that a value's image
    does not depend on the size of its batch.
    """

    knots: Floats
    images: Floats
    tail_slope: float = 0.0
    whole: bool = False

    def __post_init__(self) -> None:
        require(len(self.knots) == len(self.images) > 0, "lengths differ")
        require((self.knots[1:] > self.knots[:-1]).all(), "knots are not sorted")
        rising = (self.images[1:] >= self.images[:-1]).all() and self.tail_slope >= 0
        require(rising, "a map is not monotone")

    @cached_property
    def segments(self) -> Floats:
        """Row j is (start, image of start, slope) for values that j knots are at or below.

        A last row closes the table: no value reaches its start, and no image its image.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = np.nan_to_num(np.diff(self.images) / np.diff(self.knots))
        return np.column_stack(
            [
                np.concatenate([self.knots[:1], self.knots, [np.nan]]),
                np.concatenate([self.images[:1], self.images, [np.inf]]),
                np.concatenate([[self.tail_slope], slopes, [self.tail_slope, 0]]),
            ]
        )

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """What values are clipped to first."""
        return (-math.inf, math.inf) if self.tail_slope else (self.knots[0], self.knots[-1])

    def __call__(self, values: Numbers) -> Floats:
        images = np.empty(len(values))
        self.plain(values, images)
        return images

    def plain(self, values: Numbers, out: Numbers) -> None:
        clipped = np.clip(np.asarray(values, dtype=np.float64), *self.bounds)
        at = np.searchsorted(self.knots, clipped, side="right")
        starts, images, slopes = self.segments.T
        with np.errstate(over="ignore"):
            mapped = np.minimum(images[at] + slopes[at] * (clipped - starts[at]), images[at + 1])
            out[:] = np.floor(mapped + 0.5) if self.whole else mapped

    def compiled(self, values: Numbers, out: Numbers) -> None:
        from sourceward._compiled import kernels

        kernels.map_numbers(values, out, self.segments, *self.bounds, self.whole, *self._index)

    def one(self, value: float) -> float:
        if math.isnan(value):
            return value
        knots, segments = self._lists
        clipped = min(max(value, self.bounds[0]), self.bounds[1])
        at = bisect_right(knots, clipped)
        start, image, slope = segments[at]
        mapped = float(min(image + slope * (clipped - start), segments[at + 1][1]))
        return float(math.floor(mapped + 0.5)) if self.whole and math.isfinite(mapped) else mapped

    @cached_property
    def _index(self) -> KnotIndex:
        return index_knots(self.knots)

    @cached_property
    def _lists(self) -> tuple[list[float], list[Any]]:
        return self.knots.tolist(), self.segments.tolist()


class LevelMap(Value, frozen=True, tag="levels"):
    """Level `origins[i]` has the options `starts[i]:starts[i + 1]`.

    Option k is level `images[destinations[k]]`, drawn with probability `shares[k]`. `images` holds
    every source level, commonest first. A source level with no options stays as it is, and a
    level of neither list follows `unseen`.
    """

    origins: tuple[str, ...]
    images: tuple[str, ...]
    starts: Integers
    destinations: Integers
    shares: Floats
    unseen: Unseen = "keep"

    def __post_init__(self) -> None:
        require(len(self.starts) == len(self.origins) + 1 and self.images, "lengths differ")
        require(self.starts[0] == 0 and (np.diff(self.starts) > 0).all(), "a level has no image")
        require(self.starts[-1] == len(self.destinations) == len(self.shares), "lengths differ")
        known = (self.destinations >= 0) & (self.destinations < len(self.images))
        require(known.all() and len(set(self.images)) == len(self.images), "an image is unknown")
        sums = np.bincount(self.owners, self.shares)
        require((self.shares > 0).all() and np.allclose(sums, 1), "shares do not sum to 1")

    @property
    def is_stochastic(self) -> bool:
        return len(self.shares) > len(self.origins)

    @cached_property
    def owners(self) -> Integers:
        """The origin of each option."""
        return np.repeat(np.arange(len(self.origins)), np.diff(self.starts))

    @cached_property
    def limits(self) -> Integers:
        """An option is taken by the rolls below its limit that no earlier option took."""
        ticks = np.cumsum(np.floor(self.shares * MODULUS).astype(np.int64))
        limits = ticks - np.concatenate([[0], ticks])[self.starts[:-1]][self.owners]
        limits[self.starts[1:] - 1] = MODULUS
        return np.minimum(limits, MODULUS)

    @cached_property
    def origin_position(self) -> dict[str, int]:
        return positions(self.origins)

    @cached_property
    def image_position(self) -> dict[str, int]:
        return positions(self.images)

    def apply(
        self,
        levels: Levels,
        name: Name,
        keys: Any,
        coefficients: tuple[int, int],
        kernels: Any = None,
        order: Sequence[str] | None = None,
    ) -> Levels:
        """Each row's image. `keys` are the rows' keys, which only a stochastic map needs.

        The images' names begin with `order`, which spares a categorical dtype a pass over the rows.
        """
        origin = levels.lookup(self.origin_position, -1, -1)
        planned = origin >= 0
        fixed, names = self._fixed_images(levels, planned, name)
        options = self._options(fixed, names, order)
        names = list(options.names)
        destinations = options.codes.astype(np.min_scalar_type(-len(names) - 2))
        # Levels outside the plan get one sure option each, after the plan's own.
        starts = np.where(planned, self.starts[origin], len(self.shares) + np.arange(len(fixed)))
        if not self.is_stochastic:
            return Levels(destinations[starts][levels.codes], names)
        limits = np.concatenate([self.limits, np.full(len(fixed), MODULUS)])
        first_options = np.concatenate(
            [self.starts[self.owners], np.arange(len(self.shares), len(limits))]
        )

        def option(starts: Integers, rolled: Integers) -> Integers:
            ends = first_options * MODULUS + limits
            return np.searchsorted(ends, starts * MODULUS + rolled, side="right")

        if not kernels:
            drawn = option(starts[levels.codes], roll(keys, *coefficients))
            return Levels(destinations[drawn], names)
        shift = 31 - max(min(GUIDE_CELLS, len(keys) // 16) // len(starts), 1).bit_length() + 1
        guide = option(starts[:, None], np.arange(0, MODULUS, 2**shift)).astype(np.uint32)
        codes = np.empty(len(levels.codes), destinations.dtype)
        kernels.draw_levels(
            levels.codes, keys, codes, *coefficients, guide, shift, limits, destinations
        )
        return Levels(codes, names)

    def one(self, level: str | None, name: Name, rolled: int) -> str | None:
        if level is None:
            return None
        at = self.origin_position.get(level)
        if at is not None:
            starts, limits, destinations = self._lists
            return self.images[
                destinations[bisect_right(limits, rolled, starts[at], starts[at + 1])]
            ]
        if level in self.image_position or self.unseen == "keep":
            return level
        if self.unseen == "error":
            raise _unseen_error(name, [level])
        return self.images[0] if self.unseen == "most_frequent" else None

    def mean_vectors(self, levels: Levels, name: Name, width: int) -> Floats:
        """For a block: each row's plan-weighted mean of the source levels' vectors."""
        origin = levels.lookup(self.origin_position, -1, -1)
        fixed, names = self._fixed_images(levels, origin >= 0, name)
        vectors = block_vectors(names, width)
        means = np.zeros((len(self.origins) + 1, width))
        np.add.at(means, self.owners, self.shares[:, None] * vectors[self.destinations])
        return np.where(origin[:, None] >= 0, means[origin], vectors[fixed])[levels.codes]

    @cached_property
    def _remembered(self) -> dict[Any, Levels]:
        return {}

    def _options(self, fixed: Any, names: Sequence[str], order: Sequence[str] | None) -> Levels:
        """Single rows ask for the same few again and again, and long lists are slow to reorder."""
        key = fixed.tobytes(), tuple(names), tuple(order or ())
        remembered = {} if ObjectName in map(type, names) else self._remembered
        if (found := remembered.get(key)) is None:
            found = Levels(np.concatenate([self.destinations, fixed]), names)
            found = found.recoded(order, keep_others=True) if order else found
            if len(remembered) * (len(names) + len(found.codes)) < REMEMBERED_NAMES:
                remembered[key] = found
        return found

    def _fixed_images(self, levels: Levels, planned: Any, name: Name) -> tuple[Any, list[str]]:
        """Where the levels outside the plan go, as codes into the returned names."""
        fixed = levels.lookup(self.image_position, MISSING, MISSING)
        names = levels.in_own_objects(self.images)
        new = np.flatnonzero((fixed[:-1] == MISSING) & ~planned[:-1])
        if self.unseen == "keep":
            fixed[new] = len(names) + np.arange(len(new))
            names += [levels.names[at] for at in new.tolist()]
        elif self.unseen == "most_frequent":
            fixed[new] = 0
        elif self.unseen == "error" and len(occurring := np.intersect1d(new, levels.codes)):
            raise _unseen_error(name, [levels.names[at] for at in occurring])
        return fixed, names

    @cached_property
    def _lists(self) -> tuple[list[int], list[int], list[int]]:
        return self.starts.tolist(), self.limits.tolist(), self.destinations.tolist()


def _unseen_error(name: Name, levels: list[str]) -> InputError:
    return InputError(
        f"Column {name!r} holds level {listed(levels)}, which was not seen in fitting. "
        "Fit again on rows that hold it, or choose another rule for unseen levels."
    )


def to_24_bits(value: Any) -> Any:
    """Veltkamp's rounding to float32's precision, which needs no type that an engine may lack."""
    scaled = value * SPLITTER
    return scaled - (scaled - value)


class KeyColumn(Value, frozen=True):
    """A cell counts as its step between `low` and `high`, or as its place among `levels`.

    If `narrow`, it is first rounded to float32's precision, which `low` and `high` have.
    """

    name: Name
    low: float = 0.0
    high: float = 1.0
    levels: tuple[str, ...] | None = None
    narrow: bool = False

    def __post_init__(self) -> None:
        require(self.low < self.high and 0 < self.scale < math.inf, "a range is empty")

    @property
    def scale(self) -> float:
        return KEY_STEPS / (self.high - self.low)

    def inside(self, values: Floats) -> Floats:
        clipped = np.clip(values, self.low, self.high)
        return to_24_bits(clipped) if self.narrow else clipped

    @cached_property
    def position(self) -> dict[str, int]:
        return positions(self.levels or ())


class RowHash(Value, frozen=True):
    """The randomness behind stochastic levels: a hash of the row's most varied columns.

    It uses only integer arithmetic that fits 63 bits, so SQL and ONNX make the same draws. A
    number must give one key whether it comes as a float32 or as the decimal that a file or a
    database shows for that. The hash is part of the saved format.
    """

    seed: int
    columns: tuple[KeyColumn, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.columns) <= MAX_KEY_COLUMNS, "too many key columns")

    def constant(self, *purpose: object) -> int:
        """A fixed number from 1 to MODULUS - 1, the same on every machine and in every release."""
        digest = hashlib.sha256(":".join(map(str, (self.seed, *purpose))).encode()).digest()
        return 1 + int.from_bytes(digest[:8], "big") % (MODULUS - 1)

    @cached_property
    def multipliers(self) -> list[int]:
        return [self.constant("key", at) for at in range(len(self.columns))]

    @cached_property
    def _coefficients(self) -> dict[tuple[Name, int, int], tuple[int, int]]:
        return {}

    def coefficients(self, feature: Name, draw: int = 0, draws: int = 1) -> tuple[int, int]:
        """The multiplier and offset of `roll`. A row's draws fall one in each of equal strata."""
        if (feature, draw, draws) not in self._coefficients:
            later = sorted(range(1, draws), key=lambda at: self.constant("order", feature, at))
            offset = self.constant("offset", feature) + [0, *later][draw] * (MODULUS // draws)
            self._coefficients[feature, draw, draws] = (
                self.constant("roll", feature),
                offset % MODULUS,
            )
        return self._coefficients[feature, draw, draws]

    def keys(self, table: Table, schema: Schema, kernels: Any = None) -> Integers:
        if table.n_rows == 1:
            return np.array(
                [self.key_of({c.name: table.first_cell(c.name, schema) for c in self.columns})]
            )
        total = np.full(table.n_rows, self.constant("start"), dtype=np.int64)
        for column, multiplier in zip(self.columns, self.multipliers, strict=True):
            if column.levels is not None:
                levels = table.feature_levels(column.name, schema)
                terms = (levels.lookup(column.position, -1, -1).astype(np.int64) + 1) * multiplier
                if kernels:
                    kernels.add_level_key(levels.codes, total, terms)
                else:
                    total += terms[levels.codes]
            elif kernels:
                values = table.numbers(column.name)
                if column.narrow and values.dtype != np.float32:
                    values = column.inside(values.astype(np.float64))
                kernels.add_number_key(
                    values, total, column.low, column.high, column.scale, multiplier
                )
            else:
                inside = column.inside(table.floats(column.name))
                steps = np.floor((inside - column.low) * column.scale) + 1
                total += np.nan_to_num(steps).astype(np.int64) * multiplier
        if not kernels:
            return np.asarray(scramble(total))
        kernels.scramble_keys(total)
        return total

    def key_of(self, cells: Mapping[Name, Any]) -> int:
        """The key of one row, given as floats and level names."""
        total = self._start
        for column, multiplier in zip(self.columns, self.multipliers, strict=True):
            cell = cells[column.name]
            if column.levels is not None:
                total += (column.position.get(cell, -1) + 1) * multiplier
            elif not math.isnan(cell):
                inside = min(max(cell, column.low), column.high)
                inside = to_24_bits(inside) if column.narrow else inside
                total += (int((inside - column.low) * column.scale) + 1) * multiplier
        return int(scramble(total))

    @cached_property
    def _start(self) -> int:
        return self.constant("start")
