"""Which row steps each site's rows go through."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from sourceward._data.levels import Codes, Levels, positions
from sourceward._data.schema import ColumnType, Name
from sourceward._runtime.maps.row_hash import RowHash
from sourceward._runtime.steps.step import RowStep
from sourceward._value import Integers, Value, plain, require

# Steps are decoded by their tags before the plan is, since a new kind may be defined anywhere.
if TYPE_CHECKING:
    AnyRowStep = RowStep
else:
    AnyRowStep = Any


class Route(Value, frozen=True):
    """The fields of a plan that differ from site to site."""

    row_hash: RowHash
    row_steps: tuple[AnyRowStep, ...] = ()
    declared: tuple[Name, ...] = ()


class Sites(Value, frozen=True):
    """Site `names[i]` takes `routes[taken[i]]`. The first route is the fallback, for all others."""

    column: ColumnType
    names: tuple[str, ...]
    taken: Integers
    routes: tuple[Route, ...]

    def __post_init__(self) -> None:
        require(len(self.position) == len(self.names) == len(self.taken), "sites do not match")
        is_known = (self.taken >= 0) & (self.taken < len(self.routes))
        require(self.routes and is_known.all(), "a route is unknown")

    @staticmethod
    def of(column: ColumnType, fallback: Route, routes: Mapping[str, Route]) -> "Sites":
        """Sites with equal steps share a route, so that their rows are served together."""
        distinct: dict[bytes, tuple[int, Route]] = {}
        keyed = ((msgspec.json.encode(r, enc_hook=plain), r) for r in (fallback, *routes.values()))
        taken = [distinct.setdefault(key, (len(distinct), route))[0] for key, route in keyed]
        kept = tuple(route for _, route in distinct.values())
        return Sites(column, tuple(routes), np.array(taken[1:], np.int64), kept)

    @cached_property
    def position(self) -> dict[str, int]:
        return positions(self.names)

    def routes_of(self, sites: Levels) -> Codes:
        return np.append(self.taken, 0)[sites.lookup(self.position, -1, -1)][sites.codes]
