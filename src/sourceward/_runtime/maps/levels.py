"""Maps of categorical columns."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sourceward._compiled import MODULUS, roll
from sourceward._data.levels import MISSING, Levels, block_vectors, positions
from sourceward._data.schema import Name
from sourceward._errors import InputError, listed
from sourceward._value import Floats, Integers, Value, require

Unseen = Literal["keep", "missing", "most_frequent", "error"]
# A table that takes a level and the first bits of its roll to an option. It fits a near cache.
GUIDE_CELLS = 2**13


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
        options = Levels(np.concatenate([self.destinations, fixed]), names)
        options = options.recoded(order, keep_others=True) if order else options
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
