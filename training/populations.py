"""Pairs of populations that are measured in the same way, however far apart they lie."""

import numpy as np
import pandas as pd

from sourceward._fit.repair.measures.writing import Writing
from training.tables import (
    UNITS_MARK,
    Table,
    is_number,
    log_uniform,
    measurements,
    n_distinct,
    n_rows,
    pick,
)

FEWEST_ROWS, MOST_ROWS = 60, 3_000
# Amounts that grow manifold are more often in another currency than of another era.
ANOTHER_ERA = 0.15


def halves(table, random):
    order = random.permutation(n_rows(table))
    return np.array_split(order, 2)


def earlier_and_later(table, random):
    parts = np.array_split(np.arange(n_rows(table)), pick(random, [2, 2, 3, 4, 6]))
    return [parts[at] for at in sorted(random.permutation(len(parts))[:2])]


def two_groups(table, random):
    names = [name for name, cells in table.items() if 2 <= n_distinct(cells[:1000]) <= 60]
    if not names:
        return earlier_and_later(table, random)
    name = pick(random, names)
    codes = pd.factorize(table[name])[0]
    groups = random.permutation(codes.max() + 1)
    sides = np.array_split(groups, min(len(groups), pick(random, [2, 3, 6])))[:2]
    if random.random() < 0.7 and len(table) > 2:
        del table[name]
    return [np.flatnonzero(np.isin(codes, side)) for side in sides]


def _ranks(table, random, noise):
    names = measurements(table)
    if not names:
        return random.random(n_rows(table))
    cells = table[pick(random, names)]
    ranks = pd.Series(cells).rank(pct=True).to_numpy()
    return pd.Series(ranks + noise * random.normal(size=len(ranks))).rank(pct=True).to_numpy()


def two_ends(table, random):
    """The bottom and the top of a column, cut sharply or through noise."""
    ranks = _ranks(table, random, pick(random, [0, 0, 0, 0.05, 0.15]))
    low = random.uniform(0.15, 0.6)
    high = random.uniform(max(low, 0.5), 0.85)
    return np.flatnonzero(ranks <= low), np.flatnonzero(ranks > high)


def leaning(table, random):
    ranks = _ranks(table, random, log_uniform(random, 0.2, 1.5))
    return np.flatnonzero(ranks <= 0.5), np.flatnonzero(ranks > 0.5)


def whole_and_part(table, random):
    ranks, (first, second) = _ranks(table, random, pick(random, [0, 0.1])), halves(table, random)
    width = random.uniform(0.1, 0.5)
    start = pick(random, [0, 1 - width, random.uniform(0, 1 - width)])
    return first, second[(ranks[second] >= start) & (ranks[second] <= start + width)]


SPLITS = {
    halves: 0.24, earlier_and_later: 0.16, two_groups: 0.2, two_ends: 0.2, leaning: 0.14,
    whole_and_part: 0.06,
}  # fmt: skip


def populations(table: Table, random: np.random.Generator) -> tuple[str, Table, Table] | None:
    """The kind of split, the source and the target; or None, if one of them is too small."""
    split, table = list(SPLITS)[random.choice(len(SPLITS), p=list(SPLITS.values()))], dict(table)
    sides = list(split(table, random))[:: pick(random, [1, 1, -1])]
    if min(map(len, sides)) < FEWEST_ROWS:
        return None
    sizes = [pick(random, [n, *[MOST_ROWS] * 9]) for n in (100, pick(random, [10, 30]))]
    sizes[1] = min(sizes[1], pick(random, [100, 200, 500, *[MOST_ROWS] * 6]))
    rows = [np.sort(random.permutation(s)[:size]) for s, size in zip(sides, sizes, strict=True)]
    source, target = ({name: cells[own] for name, cells in table.items()} for own in rows)
    for change, chance in _CHANGES:
        if random.random() < chance:
            target |= change(source, target, random)
    return split.__name__.replace("_", " "), source, target


def written_like(cells: np.ndarray, model: np.ndarray) -> np.ndarray:
    """Rounded as the model's cells are."""
    known = model[np.isfinite(model) & (model != 0)][:200]
    if not len(known):
        return cells
    writing = Writing.of(known)
    if writing.most_digits >= 7 and np.any(known % 1):
        return cells
    return cells.round(0 if writing.most_digits >= 7 else -int(writing.finest))


def _some(names, random, most=4):
    return random.permutation(names)[: random.integers(1, most + 1)].tolist() if names else []


def _inflation(source, target, random):
    """Another era's prices, a richer segment or a larger region's counts, on the same grid."""
    sizes = [n for n in measurements(source) if np.nanmin(source[n]) >= 0 and UNITS_MARK not in n]
    wide = [n for n in sizes if np.nanstd(source[n]) > 0.05 * np.nanmean(source[n])]
    wide = [n for n in wide if np.nanmax(source[n]) not in (1, 100)]
    names = [name for name in wide if name.startswith("amount")] or _some(wide, random)
    is_rounded = all(
        (written_like(source[n] * 1.01, source[n]) != source[n] * 1.01).any() for n in names
    )
    most = (15 if random.random() < ANOTHER_ERA else 2.5) if is_rounded else 1.5
    growth, found = log_uniform(random, 1.05, most) ** pick(random, [1, 1, -1]), {}
    has_no_cents = random.random() < 0.15
    for name in names:
        own = growth * np.exp(random.normal(0, pick(random, [0, 0.1, 0.2])))
        # New amounts are drawn afresh, so they are not multiples of the growth.
        cells = target[name] * own * np.exp(random.normal(0, 0.05, len(target[name])))
        found[name] = written_like(cells, source[name])
        if has_no_cents and np.nanmedian(cells) > 100:
            found[name] = cells.round()
    return found


def _season(source, target, random):
    """Temperatures and levels move by several deviations, and keep their grid."""
    temperatures = [
        n for n in source if n.endswith(("Celsius", "Fahrenheit")) and is_number(source[n])
    ]
    names = temperatures or _some(measurements(source), random, 2) * (random.random() < 0.5)
    size, found = random.normal(0, 0.5), {}
    if temperatures:  # Any season of any climate.
        mean, cells = random.triangular(-12, 14, 34), target[temperatures[0]]
        mean = mean * 1.8 + 32 if temperatures[0].endswith("Fahrenheit") else mean
        size = (mean - np.nanmedian(cells)) / np.nanstd(cells)
    for name in names:
        cells, grid = target[name], np.unique(source[name][np.isfinite(source[name])])
        if len(grid) < 2 or np.isnan(cells).all():
            continue
        mean, deviation = np.nanmean(cells), np.nanstd(cells)
        moved = (cells - mean) * log_uniform(random, 0.6, 1.5) + mean + size * deviation
        moved += random.normal(0, 0.1, len(cells)) * deviation
        if name.endswith("Fahrenheit") and np.allclose(
            (grid - 32) / 0.18 % 1 % 0.999, 0, atol=0.01
        ):
            step = 1.8 if np.diff(grid).min() > 1 else 0.18
            found[name] = (((moved - 32) / step).round() * step + 32).round(2)
        else:
            moved = np.abs(moved) if grid[0] >= 0 and not temperatures else moved
            found[name] = written_like(moved, source[name])
    return found


def _drifting_sensors(source, target, random):
    """Every signal has aged in its own way, by up to a few of its deviations."""
    signals = [
        name for name, cells in source.items() if name.startswith("signal") and is_number(cells)
    ]
    spread, shared = log_uniform(random, 0.1, 0.7), random.normal(0, 0.5)
    found = {}
    for name in signals if 2 * len(signals) > len(source) else ():
        reach = np.fmin(3 * np.nanstd(source[name]) / np.abs(np.nanmean(source[name])), 1)
        gain = np.exp(reach * random.normal(shared, spread))
        found[name] = written_like(target[name] * gain, source[name])
    return found


def _promotion(source, target, random):
    """A short list of discounts, rates or prices gives way to another."""
    steps = pick(
        random, [[0, 5, 10, 15, 20, 25, 30, 40, 50, 75], [4.99, 9.99, 19.99, 29.99, 49.99, 99, 199]]
    )
    size = random.integers(2, 5)
    shares = random.dirichlet(np.ones(size))
    for table in (source, target):
        offered = np.sort(random.permutation(steps)[:size])
        if random.random() < 0.6:
            offered = np.array(
                steps[:size]
                if table is source
                else np.sort(steps[-size - 2 :])[np.sort(random.permutation(size + 2)[:size])]
            )
        table["offer"] = random.choice(offered * 1.0, n_rows(table), p=shares)
    return {}


def _next_step(source, target, random):
    """A grade, a year or a length of service is further on, or the days or months are others."""
    counts = [n for n, c in source.items() if is_number(c) and 3 < n_distinct(c) < 100]
    whole = [name for name in counts if not np.nanmax(source[name] % 1)]
    for name in _some(whole, random, 1):
        span = int(np.nanmax(source[name]) - np.nanmin(source[name]))
        step = pick(random, [1, 1, 2, span + 1, random.integers(1, 6 * span + 2)])
        side = pick(random, [source, target, target])
        side[name] = side[name] + step
    return {}


def _new_end(source, target, random):
    """A grade or a count reaches one step farther than it did."""
    counts = [n for n, c in source.items() if is_number(c) and 3 < n_distinct(c) < 30]
    for name in _some([name for name in counts if not np.nanmax(source[name] % 1)], random, 1):
        cells, low, high = target[name], np.nanmin(source[name]), np.nanmax(source[name])
        end = pick(random, [low - 1, high + 1]) if low else high + 1
        nearness = np.abs(cells - end) + random.normal(0, 1, len(cells)) * np.nanstd(cells)
        is_moved = nearness <= np.nanquantile(nearness, random.uniform(0.05, 0.5))
        return {name: np.where(is_moved, end, cells)}
    return {}


def _other_members(source, target, random):
    """Other states, subjects or quarters, which may be like the old ones but for their names."""
    lists = [n for n, cells in source.items() if not is_number(cells) and n_distinct(cells) > 1]
    for name in _some(lists, random, 1):
        codes, levels = pd.factorize(np.r_[source[name], target[name]])
        levels, half = random.permutation(levels), len(levels) // 2
        if half > 2 and random.random() < 0.7:
            sides = [list(levels[start:][:half]) * 3 for start in (0, half)]
        else:
            form = pick(random, ["{0}:{2}", "{0}-Q{2}", "{1}{2}", "{1}-{2:02}", "Week {2} {0}"])
            year, letters = random.integers(1970, 2025), random.permutation(list("abcdABCD"))
            sides = [
                [form.format(year + new, letters[new], at + 1) for at in range(len(levels))]
                for new in (0, 1)
            ]
        stays = random.random(len(sides[0])) < pick(random, [0, 0, 0.5, 0.8])
        sides[1] = np.where(stays, sides[0], sides[1]).tolist()
        parts = np.split(codes, [n_rows(source)])
        for table, names, own in zip((source, target), sides, parts, strict=True):
            table[name] = np.array([*names[: len(levels)], None], object)[own]
        if stays.any():  # A newcomer seldom takes just the share of the one that left.
            kept = other_shares(target[name], random)
            return {column: cells[kept] for column, cells in target.items()}
    return {}


def _none_of_it(source, target, random):
    """Those who spend nothing, or a list of prices in which one has become common."""
    for name in _some([n for n in measurements(source) if np.nanmin(source[n]) >= 0], random, 1):
        if np.mean(source[name] == 0) > 0.01:
            spends = random.random(n_rows(target)) < pick(random, [0, 0, 0.1])
            kept = np.flatnonzero(spends | (target[name] == 0))
            if len(kept) >= FEWEST_ROWS:
                return {column: cells[kept] for column, cells in target.items()}
            return {name: target[name] * (random.random(n_rows(target)) < 0.5)}
        if np.nanmedian(source[name]) > 150:
            for table in (source, target):
                is_priced = random.random(n_rows(table)) < 0.5
                table[name] = np.where(
                    is_priced, table[name] // 100 * 100 + 99, table[name].round()
                )
            common = pick(random, [999, *target[name][:2]])
            is_common = random.random(n_rows(target)) < random.uniform(0.1, 0.6)
            return {name: np.where(is_common, common, target[name])}
    return {}


def _other_rounding(source, target, random):
    """Which changes nothing that a model sees."""
    found = {}
    for name in _some(measurements(source), random):
        cells, deviation = target[name], np.nanstd(source[name])
        places = 1 - int(np.floor(np.log10(deviation))) if deviation > 0 else 0
        finer = cells + random.uniform(-0.5, 0.5, len(cells)) * 10.0**-places * (cells != 0)
        narrow = cells.astype(np.float32).astype(float)
        found[name] = pick(random, [cells.round(places), finer.round(places + 2), narrow])
    return found


def _new_levels(source, target, random):
    """Members of a list that the source has not met, and that are named as its own are."""
    lists = [n for n, cells in source.items() if not is_number(cells) and n_distinct(cells) > 3]
    for name in _some(lists, random, 1):
        levels = random.permutation(pd.unique(source[name][~pd.isna(source[name])]))
        n_new = random.integers(1, len(levels) // 2 + 1)
        sides = [(source, levels[:n_new]), (target, levels[n_new : 2 * n_new])]
        for table, absent in sides[: random.integers(1, 3)]:
            kept = np.flatnonzero(~pd.Series(table[name]).isin(absent))
            if len(kept) >= FEWEST_ROWS:
                table.update({column: cells[kept] for column, cells in table.items()})
    return {}


def other_shares(cells: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Some of the rows, of which each level keeps its own share."""
    codes = pd.factorize(cells)[0]
    odds = np.exp(random.normal(0, 1.4, codes.max() + 2))
    if random.random() < 0.25:  # What was common is rare, and another level has its share.
        counts = np.bincount(codes % len(odds), minlength=len(odds)) + 1.0
        common = np.argsort(-counts)[: random.integers(2, 4)]
        odds = odds**0.2
        odds[common] *= np.roll(counts[common], 1) / counts[common]
    odds = odds[codes]
    kept = np.flatnonzero(random.random(len(codes)) < odds / np.quantile(odds, 0.8))
    return kept if len(kept) >= FEWEST_ROWS else np.arange(len(cells))


def _other_mix(source, target, random):
    lists = [name for name, cells in source.items() if n_distinct(cells[:300]) <= 12]
    rows = other_shares(target[pick(random, lists)], random) if lists else slice(None)
    return {name: cells[rows] for name, cells in target.items()}


_CHANGES = (
    (_other_mix, 0.15), (_new_levels, 0.1), (_other_members, 0.12), (_inflation, 0.18),
    (_season, 0.18), (_drifting_sensors, 0.5), (_promotion, 0.04), (_next_step, 0.08),
    (_none_of_it, 0.06), (_new_end, 0.05), (_other_rounding, 0.02),
)  # fmt: skip
