"""How far a column moves from one batch to the next, against how far it usually does.

A month or a temperature moves a long way in every batch, and a single fit cannot know that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sourceward._data.column_profile import NumberProfile, distance
from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile

REMEMBERED = 24
RANKS = np.linspace(0.05, 0.95, 10)
# A jump is unusual from the first of these multiples of the largest so far, and abrupt from the
# second. Numbers also change abruptly if their spread changes by that factor.
UNUSUAL, ABRUPT = 1.25, 3.0
# In spreads of the source: no season is taken to move a column less than this.
LEAST_USUAL = 0.4


@dataclass(frozen=True)
class Jumps:
    """From the `recent` rows, which are repaired. `usual` holds each column's earlier jumps."""

    source: TableProfile
    recent: TableProfile
    usual: Mapping[str, Sequence[float]]

    def size(self, name: Name, new: Any) -> float:
        """The Wasserstein distance in spreads of the source; or for levels, one from 0 to 1."""
        old, source = self.recent[name], self.source[name]
        if not (isinstance(new, NumberProfile) and new.total and old.total and source.total):
            return apart(old, new)
        gaps = np.abs(new.quantiles(RANKS) - old.quantiles(RANKS))
        return max(
            float(gaps.mean()) / (source.spread or 1), abs(new.missing_share - old.missing_share)
        )

    def is_unusual(self, name: Name, new: Any) -> bool:
        largest = max(self.usual.get(str(name), [0]))
        return self.size(name, new) > UNUSUAL * largest or self._is_rescaled(name, new)

    def is_abrupt(self, name: Name, new: Any) -> bool:
        largest = max(LEAST_USUAL, *self.usual.get(str(name), [0]))
        return self.size(name, new) > ABRUPT * largest or self._is_rescaled(name, new)

    def _is_rescaled(self, name: Name, new: Any) -> bool:
        """Against both witnesses, since either may be of one narrow season."""
        others = self.recent[name], self.source[name]
        if not all(isinstance(own, NumberProfile) and own.total for own in (new, *others)):
            return False
        own, *widths = (np.ptp(each.quantiles(np.array([0.01, 0.99]))) for each in (new, *others))
        return bool(own > ABRUPT * max(widths) or own < min(widths) / ABRUPT)

    def remembering(self, rows: TableProfile) -> dict[str, tuple[float, ...]]:
        """With the jumps to these rows, which are repaired."""
        return {
            str(name): (*self.usual.get(str(name), ()), round(self.size(name, new), 3))[
                -REMEMBERED:
            ]
            for name, new in rows.by_name.items()
        }


def apart(first: Any, second: Any) -> float:
    """The distance between their cells, or between their shares of missing ones."""
    if first is None or second is None:
        return 0.0
    return max(distance(first, second), abs(first.missing_share - second.missing_share))
