"""Dates move on by nature, so the judge does not examine them. They can still be lost."""

from collections.abc import Collection
from typing import Any

from sourceward._data.schema import Name
from sourceward._data.table_profile import TableProfile
from sourceward._fit.repair.reasons import percent

LOST_SHARE = 0.25
# A filler lies before the source's dates by this many times their span. A season that is merely
# earlier does not.
LONG_BEFORE = 2


def lost_dates(
    source: TableProfile, target: TableProfile, names: Collection[Name]
) -> dict[Name, str]:
    """Why each of these columns of times looks broken, if it does."""
    times = (n for n, kind in source.schema.features.items() if kind == "time" and n in names)
    return {name: loss for name in times if (loss := _loss(source[name], target[name]))}


def _loss(source: Any, target: Any) -> str | None:
    if target.missing_share > source.missing_share + LOST_SHARE:
        new, old = percent(target.missing_share), percent(source.missing_share)
        return f"{new} of its cells are missing, against {old} in the source"
    if source.n_distinct > 1 and target.total:
        share, (first, last) = target.weights[0] / target.total, source.values[[0, -1]]
        if share > LOST_SHARE and target.values[0] < first - LONG_BEFORE * (last - first):
            return f"{percent(share)} of its cells hold one time, from long before the source's"
    return None
