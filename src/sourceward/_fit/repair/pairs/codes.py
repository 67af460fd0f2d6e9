"""Rules that give levels, or a few numbers: a table of codes, and a cut into bands."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sourceward._data.levels import by_key, canonical_name, level_name, level_number, level_value
from sourceward._fit.repair import reasons
from sourceward._fit.repair.codes import as_written
from sourceward._fit.repair.measures.names import is_numeral, spelling_key
from sourceward._fit.repair.pairs.rules import UNCHANGED, New, Old, Rule, Trial, gains
from sourceward._fit.repair.proposers.formulas import rounded
from sourceward._runtime.steps.piecewise import Cut
from sourceward._value import Floats, Integers

MOST_CODES, MOST_BANDS = 50, 30
# The cost of a level that keeps its name and changes its meaning, and of a list where all may.
CHANGED_COST, SHUFFLED_COST = 3.5, 2.5
# How far a band's share is taken to differ between the source and the target.
SHARE_DEVIATION = 0.03

Images = dict[str | None, str | None]


def table_rules(old: Old, new: New, rows: Integers) -> Iterator[Rule]:
    """One in which levels keep their names unless the pairs say otherwise, and one in which names
    say nothing. Codes that are numbers may also all have moved by one step."""
    is_long = new.spread is not None and new.spread.n_distinct > MOST_CODES
    if old.is_number and (old.source.n_distinct > MOST_CODES or is_long):
        return
    same = same_names(old, new)
    yield _table(old, new, rows, same, 0.0, "table")
    if same:
        yield _table(old, new, rows, {}, SHUFFLED_COST, "shuffled")
    pairs = set(zip(new.names[rows], old.names[rows], strict=True))
    steps = Counter(
        float(b) - float(a) for a, b in pairs if a and b and is_numeral(a) and is_numeral(b)
    )
    for step, count in steps.most_common(1):
        if step and step.is_integer() and count > 1:
            moved = {n: str(as_written(float(n) + step)) for n in _levels(new) if is_numeral(n)}
            known: Any = {n: image for n, image in moved.items() if image in old.levels.position}
            yield _table(old, new, rows, known, SHUFFLED_COST + np.log(abs(step) + 1), "shuffled")


def same_names(old: Old, new: New) -> Images:
    """The source's level that each of the target's is, but for its spelling."""
    levels, found = old.levels, Images()
    known = by_key(levels.names, spelling_key)
    for level in _levels(new):
        own = canonical_name(level, old.type)
        if own := own if own in levels.position else known.get(spelling_key(level), ""):
            found[level] = own
    return found


def _levels(new: New) -> list[str]:
    listed = getattr(new.summary, "names", None)
    if listed is None:
        listed = (
            list(map(level_name, new.summary.values.tolist()))
            if new.summary.between is None
            else []
        )
    return list(dict.fromkeys([*listed, *filter(None, new.names)]))


def _table(old: Old, new: New, rows: Integers, usual: Images, cost: float, kind: str) -> Rule:
    images, votes = dict(usual), dict[str | None, list[int]]()
    for at in rows.tolist():
        votes.setdefault(new.names[at], []).append(at)
    for level, own in votes.items():
        wanted, chances = old.names[own], old.level_chances[own]
        counts = Counter(wanted.tolist())
        # Of images that tie, the one that is commoner in the source.
        best = max(range(len(own)), key=lambda at: (counts[wanted[at]], chances[at]))
        image, price = wanted[best], -np.log(chances[best]) + CHANGED_COST * (level in usual)
        if level is None:
            is_meant = counts[image] >= max(2, 0.7 * len(own))
        else:
            savings = [gains(wanted == each, chances).sum() for each in (image, usual.get(level))]
            is_meant = level not in usual or savings[0] - price > savings[1]
        if is_meant and (level is not None or image is not None):
            images[level], cost = image, cost + price
    # A value for blank cells would reach the newly missing ones too, so the commoner stays.
    emptied = [level for level, image in images.items() if image is None]
    if None in images and sum(len(votes[level]) for level in emptied) >= len(votes[None]):
        del images[None]
    elif None in images:
        images = {level: image for level, image in images.items() if image is not None}

    def trial(at: Integers) -> Trial:
        cells = np.array([images.get(level, level) for level in new.names[at]], object)
        is_known = np.array([level is None or level in images for level in new.names[at]], bool)
        hit = (cells == old.names[at]) & is_known
        return Trial(cells, hit, hit, old.level_chances[at], is_known)

    shown = {images[level] for level in votes if level in images}
    if len(shown) < 2 <= len(set(old.names[rows])):  # It would erase the column.
        cost += np.inf
    changed = {level: image for level, image in images.items() if level != image}
    ranked = dict(sorted(changed.items(), key=lambda pair: -len(votes.get(pair[0], ()))))
    text = f"its codes differ: {reasons.pairs(ranked)}" if changed else UNCHANGED
    return Rule(kind, text, cost, trial, images=images)


def typed(old: Old, level: str | None) -> Any:
    """A level as a repair names it."""
    if level is None or old.is_number:
        return level and as_written(level_number(level))
    value = level_value(level, old.type.dtype)
    return value if isinstance(value, str | int | float) else level


def cut_rules(old: Old, new: New, rows: Integers) -> Iterator[Rule]:
    """The best bands, by Viterbi's algorithm over the sorted numbers."""
    x, target = new.numbers, new.spread
    if (
        x is None
        or target is None
        or not old.source.n_distinct < min(MOST_BANDS, target.n_distinct)
    ):
        return
    is_known = np.array([name is None or name in old.levels.position for name in old.names[rows]])
    used = rows[np.isfinite(x[rows]) & is_known]
    values, places = np.unique(x[used], return_inverse=True)
    images = list(dict.fromkeys(old.names[used].tolist()))
    if len(images) < 2 or len(images) > MOST_BANDS:
        return
    chances, edge_cost = old.level_chances[used], np.log(len(values)) + np.log(len(images))
    each = [np.bincount(places, gains(old.names[used] == image, chances)) for image in images]
    totals, paths = np.zeros(len(images)), []
    for own in np.transpose(each):
        changes = totals.max() - edge_cost > totals
        paths.append(np.where(changes, totals.argmax(), np.arange(len(images))))
        totals = np.where(changes, totals.max() - edge_cost, totals) + own
    states = [int(totals.argmax())]
    for path in paths[:0:-1]:
        states.append(int(path[states[-1]]))
    states.reverse()
    starts = np.flatnonzero(np.diff(states)) + 1
    if not len(starts):
        return
    bands = [images[states[at]] for at in (0, *starts)]
    shares = (
        np.cumsum(old.levels.shares_of(bands))
        if len(set(bands)) == len(bands)
        else np.full(len(bands), np.nan)
    )
    gaps = [(values[at - 1], values[at]) for at in starts]
    edges = [_edge(target, *gap, share) for gap, share in zip(gaps, shares, strict=False)]
    cut = Cut(edges, [typed(old, band) for band in bands])

    def trial(at: Integers) -> Trial:
        band = np.where(np.isnan(x[at]), -1, np.searchsorted(edges, x[at], "right"))
        cells = np.array([*bands, None], object)[band]
        hit = cells == old.names[at]
        return Trial(cells, hit, hit, old.level_chances[at], np.ones(len(at), bool))

    text = "the model takes it cut into bands at " + ", ".join(f"{e:,.10g}" for e in edges[:5])
    ranks = [target.rank_interval_of(np.array(gap)) for gap in gaps]
    unshown = sum(below[1] - reached[0] for below, reached in ranks)
    remark = (
        f"no pair shows the {reasons.percent(unshown)} of cells that lie nearest to its edges, so "
        "the distributions place those"
    )
    text += " and more" * (len(edges) > 5)
    cost, chain = edge_cost * len(edges) + 1, [*new.reading, cut]
    yield Rule("cut", text, cost, trial, chain, remark=remark * bool(unshown > 0.005))


def _edge(target: Any, low: float, high: float, share: float) -> float:
    """Above `low` and at most `high`: a round number that leaves about that share below it."""
    width, costs = high - low, dict[float, float]()
    for power in range(
        int(np.floor(np.log10(width))) - 1,
        int(np.floor(np.log10(max(abs(low), abs(high), width)))) + 2,
    ):
        for step in (10.0**power, 10.0**power * 5):
            multiples = np.arange(np.floor(low / step), np.floor(high / step) + 2) * step
            costs |= {rounded(own, 12) + 0.0: -np.log(step) for own in multiples.tolist()}
    options = np.array([own for own in costs if low < own <= high] or [high])
    misfit: Floats = np.nan_to_num((target.rank_interval_of(options)[0] - share) / SHARE_DEVIATION)
    return float(
        options[np.argmin(2.5 * np.log1p(misfit**2 / 4) + [costs.get(own, 0) for own in options])]
    )


def as_recoding(old: Old, images: Mapping[str | None, str | None]) -> dict[str, Any]:
    return {
        level: typed(old, image)
        for level, image in images.items()
        if level is not None and level != image
    }
