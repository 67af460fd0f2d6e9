"""The grammar of faults: a change of values, then a way of writing them, then perhaps a loss.

A new family is one function with `@family`. It breaks the feed that it is given, or does nothing
if the table has no column for it.
"""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from sourceward._fit.repair.stated_units import Stated
from sourceward._fit.repair.units import UNITS, other_units, temperatures
from training.feeds import CODES, Feed, mapped
from training.populations import written_like
from training.tables import (
    UNITS_MARK,
    as_text,
    is_number,
    log_uniform,
    measurements,
    pick,
)

# Whether the source states a column's units, and whether the target does.
STATING = [*[(True, True), (False, True)] * 3, (True, False)]

FAMILIES: dict[str, tuple[Callable, float]] = {}


def family(weight: float) -> Callable:
    def added(function: Callable) -> Callable:
        FAMILIES[function.__name__] = function, weight
        return function

    return added


def break_feed(feed: Feed, n_faults: int) -> None:
    functions, weights = zip(*FAMILIES.values(), strict=True)
    # Only some tables have columns in known units, so those get more than their share of them.
    if n_faults and any(UNITS_MARK in name for name in feed.source) and feed.random.random() < 0.4:
        known_units(feed)
        n_faults -= 1
    for _ in range(5 * n_faults):
        before = len(feed.families)
        functions[feed.random.choice(len(weights), p=np.divide(weights, sum(weights)))](feed)
        if (n_faults := n_faults - (len(feed.families) > before)) == 0:
            return


def _factor(random: np.random.Generator) -> float:
    """A power of ten, a round number or any other, up or down."""
    any_size = log_uniform(random, 1.5, pick(random, [8, 8, 40, 2000]))
    sizes = [10.0 ** pick(random, [1, 2, 2, 2, 3, 3, 6]), float(f"{any_size:.1g}"), *[any_size] * 2]
    return pick(random, sizes) ** pick(random, [1, 1, -1])


@family(2.5)
def known_units(feed: Feed) -> None:
    """All the columns of one quantity change together. A country changes several quantities."""
    random, style = feed.random, feed.random.integers(9)
    sides = pick(random, STATING) if random.random() < 0.3 else (False, False)
    names, table = feed.sound("measurements", 99), (*temperatures(), *other_units())
    for units in dict.fromkeys(name.split(UNITS_MARK)[1] for name in names if UNITS_MARK in name):
        if options := [c for c in table if c.units and c.units[1] == units]:
            to = options[0] if random.random() < 0.6 else pick(random, options)
            for name in (name for name in names if name.endswith(UNITS_MARK + units)):
                feed.change_units("known_units", name, to, style, sides)
    if not any("known_units" in own for own in feed.families.values()):
        to, style = pick(random, pick(random, [temperatures(), other_units()])), random.integers(6)
        for name in feed.kin(pick(random, [1, 1, 2, 3, 4])):
            feed.convert("known_units", name, to, style)


@family(2.5)
def stated_units(feed: Feed) -> None:
    """Any two units of one quantity, of which a header or the cells state one or both."""
    random, style = feed.random, feed.random.integers(6)
    options = Stated((pick(random, list(UNITS)),)).conversions
    near = [own for own in options if 1e-4 < own.scale < 1e4]
    to, sides = pick(random, near or temperatures()), pick(random, STATING)
    for name in feed.kin(pick(random, [1, 1, 2, 3])):
        feed.change_units("stated_units", name, to, style, sides)


def state_other_units(feed: Feed) -> None:
    """Most stated units are the same on both sides, and a few headers are out of date."""
    random = feed.random
    chances = (random.random(2) < [0.3, 0.2]) * np.array([0.4, 0.25])
    for name in measurements(feed.source):
        own = name.partition(UNITS_MARK)[2]
        unit = own if own in UNITS else pick(random, list(UNITS))
        others = [own.units[0] for own in Stated((unit,)).conversions]
        if name in feed.stated or {"known_units", "factors"} & feed.families.get(name, set()):
            continue
        if random.random() < chances[1]:
            stale = [Stated((unit,), (pick(random, others),))] if others else []
            same = [Stated((unit,), (unit,)), Stated((), (unit,))]
            feed.stated[name] = pick(random, same * 15 + stale)
        elif random.random() < chances[0]:
            feed.stated[name] = Stated((unit,))


@family(4)
def factors(feed: Feed) -> None:
    factor, style = _factor(feed.random), feed.random.integers(6)
    names = feed.sound("numbers", pick(feed.random, [1, 1, 1, 2, 3, 5]))
    if (amounts := [n for n in feed.sound("numbers", 99) if "amount" in n]) and len(names) > 1:
        names = amounts
    elif len(names) > 1 and feed.random.random() < 0.5:
        names = feed.kin(len(names))
    for name in names:
        feed.convert("factors", name, lambda x: x * factor, style)


@family(3)
def lines(feed: Feed) -> None:
    random, kind = feed.random, pick(feed.random, [0, 0, 1, 2, 2, 3])
    for name in feed.kin(pick(random, [1, 1, 1, 3])):
        model = feed.source[name]
        mean, deviation, low, high = (
            f(model) for f in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)
        )
        offset = (
            deviation * log_uniform(random, 0.8, pick(random, [4, 100])) * pick(random, [1, -1])
        )
        centre, scale = (
            (mean, 1 / deviation), (low, 1 / (high - low)), (offset, 1), (offset, _factor(random))
        )[kind]  # fmt: skip
        feed.convert(
            "lines", name, lambda x, b=centre, a=scale: (x - b) * a, 5 if kind == 2 else None
        )


@family(3)
def signs(feed: Feed) -> None:
    random, kind = feed.random, feed.random.integers(4)
    for name in feed.kin(random.integers(2, 4)) if random.random() < 0.2 else feed.sound("numbers"):
        cells = feed.source[name]
        top = 10 ** np.ceil(np.log10(max(np.nanmax(cells), 1e-9)))
        ends = top if np.nanmax(cells % 1) else np.nanmin(cells) + np.nanmax(cells)
        about, scale = ((0, 1), (0, _factor(random)), (ends, 1), (top, 1))[kind]
        feed.convert("signs", name, lambda x, b=about, a=scale: (b - x) * a)


@family(4)
def curves(feed: Feed) -> None:
    """Logarithms, powers, reciprocals, ranks and other curves that keep or reverse the order."""
    random, names = feed.random, feed.kin(pick(feed.random, [1, 1, 2, 3]))
    if not names:
        return
    model = np.sort(feed.source[names[0]][np.isfinite(feed.source[names[0]])])
    power = pick(random, [0.5, 0.5, 2, 2, 3, log_uniform(random, 0.2, 3)])
    constant = pick(random, [1, 100, 235.215, np.abs(model).mean() * _factor(random)])
    options = [
        *[lambda x: np.sign(x) * np.log1p(np.abs(x))] * 2,
        *[lambda x: np.sign(x) * np.abs(x) ** power] * 2,
        lambda x: np.searchsorted(model, x) / len(model) + 0 * x,
        lambda x: 1 / (1 + np.exp((model.mean() - x) / model.std())),
    ]
    if min(np.nanmin(table[name]) for table in feed.sides for name in names) >= 0:
        options += [np.log, np.log10, *[lambda x: constant / x] * 4]
    options += [np.exp] * bool(np.abs(model).max() < 15)
    curve, scale = pick(random, options), pick(random, [1, 1, 1, 1, _factor(random)])
    style = random.integers(6)
    for name in names:
        feed.convert("curves", name, lambda x: curve(x) * scale, style)


@family(4)
def two_units(feed: Feed) -> None:
    random = feed.random
    for name in feed.sound("measurements"):
        rows, factor, cells = feed.some(0.03, 0.9), _factor(random), feed.target[name]
        if name.endswith("Celsius"):
            mixed = np.where(rows, cells * 1.8 + 32, cells)
        elif 0.45 < factor < 2.2:
            continue
        else:
            mixed = np.where(rows, cells * factor, cells)
        feed.exact[name] = mixed, cells
        is_rounded = factor > 1 and random.random() < 0.4
        feed.put("two_units", name, written_like(mixed, cells) if is_rounded else mixed)


@family(2.5)
def codes(feed: Feed) -> None:
    """A number for missing cells, which may be those that the source leaves empty."""
    random, code = feed.random, pick(feed.random, CODES)
    for name in feed.sound("numbers", pick(random, [1, 1, 2, 3])):
        cells, gaps = feed.target[name], np.isnan(feed.target[name])
        if np.mean(feed.source[name] == code) > 0.02 and code:
            continue
        rows = gaps if gaps.mean() > 0.02 else feed.some(0.01, pick(random, [0.1, 0.5]))
        several = code - (random.random(len(cells)) < 0.3) * (code in (99, 999, -1))
        feed.lose("codes", name, pick(random, [code, code, code, several]), rows)


@family(1.2)
def other_codes(feed: Feed) -> None:
    """The source's own code, for missing cells or for those past a limit, is now another."""
    random = feed.random
    for name in feed.sound("measurements"):
        limit, code = (
            np.nanquantile(feed.source[name], random.uniform(0.8, 0.98)),
            pick(random, CODES),
        )
        old, new = (table[name] >= limit for table in feed.sides)
        if random.random() < 0.5:
            own, code = written_like(np.array([limit]), feed.source[name])[0], abs(limit) * 3 + 30
            code = pick(random, [float(f"{code:.1g}"), 10 ** np.ceil(np.log10(code)) - 1])
        else:
            own = pick(random, [c for c in CODES if c not in (0, code)])
            old, new = (random.random(len(table[name])) < 0.1 for table in feed.sides)
        feed.source[name] = np.where(old, own, feed.source[name])
        feed.truth[name] = np.where(new, own, feed.target[name])
        feed.put("other_codes", name, np.where(new, code, feed.target[name]))


@family(1.5)
def stuck(feed: Feed) -> None:
    for name in feed.sound("measurements"):
        known = feed.source[name][np.isfinite(feed.source[name])]
        value = pick(feed.random, [pick(feed.random, known), np.median(known), known.mean()])
        gaps = np.isnan(feed.target[name])
        feed.lose("stuck", name, value, gaps if gaps.mean() > 0.1 else feed.some(0.1, 0.9))


@family(1.5)
def caps(feed: Feed) -> None:
    for name in feed.sound("measurements"):
        cells, share = feed.target[name], feed.random.uniform(0.1, 0.65)
        low, high = written_like(np.nanquantile(feed.source[name], [share, 1 - share]), cells)
        feed.put(
            "caps", name, cells.clip(*pick(feed.random, [(None, high), (None, high), (low, None)]))
        )


@family(3.5)
def dead_columns(feed: Feed) -> None:
    random = feed.random
    for name in feed.sound(pick(random, ["measurements", "measurements", "levels"])):
        cells = feed.target[name]
        if not is_number(cells):
            value = pick(random, [None, None, None, "unknown", pick(random, feed.levels(name))])
        else:
            value = pick(
                random, [np.nan, np.nan, 0, 0, 0, pick(random, CODES), np.nanmedian(cells)]
            )
        is_whole = not pd.isna(value) or random.random() < 0.6
        feed.lose("dead_columns", name, value, feed.some(1, 1) if is_whole else feed.some(0.3, 1))


@family(0.5)
def infinities(feed: Feed) -> None:
    for name in feed.sound("measurements"):
        gaps = np.isnan(feed.target[name])
        feed.lose("infinities", name, np.inf, gaps if gaps.mean() > 0.01 else feed.some(0.01, 0.3))


@family(2)
def misjoins(feed: Feed) -> None:
    for name in feed.sound(pick(feed.random, ["measurements", "measurements", "codes"])):
        cells, rows = (
            feed.target[name].copy(),
            feed.some(*pick(feed.random, [(1, 1)] * 4 + [(0.6, 1)])),
        )
        cells[rows] = feed.random.permutation(cells[rows])
        feed.put("misjoins", name, cells)


@family(2)
def garbling(feed: Feed) -> None:
    """Values that are wrapped round, cut into bands, folded, drowned in noise or the like."""
    random = feed.random
    for name in feed.sound("measurements"):
        cells = feed.target[name]
        low, middle, high = np.nanquantile(feed.source[name], [0.15, 0.5, 0.85])
        width = (high - low) or 1.0
        noise = random.normal(0, width * random.uniform(0.7, 3), len(cells))
        knots = np.nanquantile(cells, np.linspace(0, 1, 5))
        options = [
            cells % max(middle, width / 2),
            np.floor(cells / width) * width,
            np.digitize(cells, [low, middle, high]) + 0 * cells,
            np.where(cells < middle, 0, cells),
            np.abs(cells),
            np.abs(cells - middle),
            np.interp(cells, knots, random.permutation(knots)),
            np.cumsum(np.nan_to_num(cells)),
            np.diff(cells, prepend=cells[0]),
            written_like(cells + noise, cells),
            written_like(middle + noise / 3, cells),
        ]
        feed.put("garbling", name, pick(random, options))


@family(1.5)
def partial_faults(feed: Feed) -> None:
    """Some rows are negated, offset, wild or copied from the row before."""
    random = feed.random
    for name in feed.sound("measurements"):
        cells, deviation = feed.target[name], np.nanstd(feed.source[name])
        rows, wild = feed.some(0.05, 0.6), np.exp(random.normal(0, 3, len(cells)))
        held = np.maximum.accumulate(np.arange(len(cells)) * (random.random(len(cells)) < 0.02))
        options = [
            np.where(rows, -cells, cells),
            np.where(
                rows, written_like(cells + deviation * log_uniform(random, 4, 300), cells), cells
            ),
            np.where(rows, written_like(cells * wild, cells), cells),
            cells[held],
        ]
        feed.put("partial_faults", name, pick(random, options))


@family(0.8)
def wrong_columns(feed: Feed) -> None:
    """A column holds a copy of another, which is still in its own place too."""
    names = feed.sound(pick(feed.random, ["measurements"] * 4 + ["levels"]), 2)
    if len(names) == 2:
        feed.put("wrong_columns", names[0], feed.target[names[1]])


@family(3)
def exchanges(feed: Feed) -> None:
    kind = pick(feed.random, ["measurements"] * 4 + ["numbers", "levels"])
    names = feed.sound(kind, pick(feed.random, [2, 2, 2, 3]))
    for name, origin in zip(names, np.roll(names, 1).tolist(), strict=True):
        if name != origin:
            feed.put("exchanges", name, feed.truth[origin])


@family(1.8)
def blanks(feed: Feed) -> None:
    """A value that is left blank, or a level that is written where the source has a blank."""
    random = feed.random
    for name in feed.sound("codes" if random.random() < 0.7 else "numbers"):
        cells, levels = feed.target[name], feed.levels(name)
        word = pick(random, ["Unknown", "N/A", "?", "0", "0", "-1", "missing", "9", "Other", "U"])
        if not is_number(cells) and word not in levels and random.random() < 0.5:
            if pd.isna(cells).mean() < 0.02:
                feed.truth[name] = feed.target[name] = np.where(feed.some(0.03, 0.4), None, cells)
            feed.relabel("blanks", name, {None: word})
        else:
            value = 0.0 if is_number(cells) and 0 in levels else pick(random, cells)
            feed.put(
                "blanks",
                name,
                np.where(cells == value, np.nan if is_number(cells) else None, cells),
            )
            feed.relabelled.add(name)


@family(4)
def renamings(feed: Feed) -> None:
    """Names that say nothing of the old ones. A few may be joined, or split in two."""
    random = feed.random
    for name in feed.sound("levels", pick(random, [1, 1, 2])):
        if random.random() < 0.8:
            feed.reweigh(name)
        levels = feed.levels(name)
        order = np.arange(len(levels)) if random.random() < 0.3 else random.permutation(len(levels))
        form = pick(random, ["{}", "{}", "code{}", "A{}", "K{:03}", "letters", "words", "words"])
        start = pick(random, [0, 1, 1, 11, 100])
        if form in ("letters", "words"):
            names = [
                _word(
                    random,
                    random.integers(1, 3) if form == "letters" else random.integers(4, 9),
                    len(levels),
                )
                for _ in order
            ]
        else:
            names = [form.format(start + at) for at in order]
        renamed = dict(zip(levels, map(pick(random, [str, str, str.lower]), names), strict=True))
        if len(levels) > 2 and random.random() < 0.3:
            some = random.permutation(levels)[: random.integers(1, 3)].tolist()
            renamed = {level: _in_the_case_of(level, renamed[level]) for level in some}
        rows = pick(random, [True] * 6 + [feed.some(0.9, 1), feed.some(0.3, 0.7)])
        feed.relabel("renamings", name, renamed, rows)
        if random.random() < 0.1:
            split = (feed.truth[name] == pick(random, levels)) & feed.some(0.2, 0.6)
            feed.target[name] = np.where(split, str(start + len(levels)), feed.target[name])


def _in_the_case_of(model: str, name: str) -> str:
    return name.lower() if model.islower() else name.upper() if model.isupper() else name


def _word(random: np.random.Generator, length: int, among: int) -> str:
    letters = "".join(random.choice(list("aeioubcdfglmnprstxz"), length + (among > 6)))
    return letters.upper() if length < 3 else letters.title()


@family(4)
def respellings(feed: Feed) -> None:
    random = feed.random

    def initials(level: str) -> str:
        return "".join(
            w if w.isdigit() else w[0] for w in re.findall(r"[^\W\d]+|\d+", level)
        ).upper()

    def with_a_slip(level: str) -> str:
        at = random.integers(len(level) + 1)
        return level[:at] + pick(random, ["", "e", "s"]) + level[at + 1 :]

    for name in feed.sound("levels", pick(random, [1, 1, 2])):
        affix, length = _word(random, random.integers(1, 7), 0), random.integers(1, 5)
        if random.random() < 0.12:
            accented = {n: re.sub("[aeo]", "ã", n, count=1) for n in feed.levels(name)}
            feed.source[name], feed.target[name] = (mapped(t[name], accented) for t in feed.sides)
            feed.truth[name] = feed.target[name]
            ways = [lambda n, mark=pick(random, ["?", "\ufffd", ""]): n.replace("ã", mark)]  # noqa: B008
        else:
            ways = [
                lambda n, a=affix, gap=pick(random, "_- :"): f"{a}{gap}{n}",  # noqa: B008
                lambda n, a=affix: f"{n} {a}",
                lambda n, a=affix: f"{a}_{n}".upper(),
                lambda n, size=length: n[:size].upper(),
                lambda n: n[:1] + re.sub("[aeiou ]", "", n[1:]),
                lambda n: " ".join(n.split()[::-1]),
                lambda n: f"{random.integers(1, 99)} - {n}",
                initials,
                with_a_slip,
            ]
        way, levels = pick(random, ways), feed.levels(name)
        renamed = {level: way(level) for level in levels}
        counts = pd.Series(list(renamed.values())).value_counts()
        renamed = {old: new for old, new in renamed.items() if new and counts[new] == 1}
        feed.relabel(
            "respellings", name, renamed, pick(random, [True, True, True, feed.some(0.2, 1)])
        )


@family(3)
def shuffled_codes(feed: Feed) -> None:
    """An encoder that was fitted again, counts from elsewhere, or has two codes the wrong way."""
    random = feed.random
    for name in feed.sound("codes"):
        levels = feed.levels(name)
        are_numbers = all(re.fullmatch(r"\d+(\.0)?", str(level)) for level in levels)
        two = random.permutation(levels)[:2].tolist()
        options = [
            dict(zip(levels, random.permutation(levels).tolist(), strict=True)),
            dict(
                zip(
                    order := random.permutation(levels).tolist(), order[1:] + order[:1], strict=True
                )
            ),
            dict(zip(two, two[::-1], strict=True)),
        ]
        if are_numbers:
            numbers = np.array(levels, float)
            for moved in (
                numbers + (1 if numbers.min() == 0 else -1),
                numbers.max() + numbers.min() - numbers,
            ):
                images = moved if is_number(feed.source[name]) else as_text(moved)
                options.append(dict(zip(levels, images, strict=True)))
        feed.relabel("shuffled_codes", name, pick(random, options))
