"""Cases for matching columns: a second feed with other headers, other columns and some faults."""

import functools
import re

import numpy as np
import pandas as pd

from sourceward._fit.repair.matching import measured_pairs
from sourceward._fit.repair.units import words_of
from training.faults import break_feed
from training.feeds import Feed
from training.populations import written_like
from training.tables import Table, as_text, is_number, log_uniform, pick, real_tables

QUALIFIERS = (
    ("min", "mean", "max"), ("first", "last"), ("from", "to"), ("left", "right"), ("1", "2", "3"),
    ("morning", "evening"), ("net", "gross"), ("30d", "60d", "90d"), ("x", "y", "z"),
)  # fmt: skip
FILLERS = "total", "num", "value", "cd", "of", "current", "is", "amount", "desc", "raw", "new"
UNITS = ("kg", "lb"), ("cm", "inches"), ("km", "miles"), ("months", "years"), ("kph", "mph")
STYLES = (
    "_".join, lambda words: "_".join(words).upper(), lambda words: " ".join(words).title(),
    lambda words: "".join(map(str.title, words)), ".".join, "".join,
    lambda words: words[0] + "".join(map(str.title, words[1:])),
)  # fmt: skip
# These put one column's cells under another's name, so that no match would be the true one.
_UNMATCHABLE = {"exchanges", "wrong_columns"}


@functools.cache
def vocabulary() -> list[str]:
    words = {word for table in real_tables().values() for name in table for word in words_of(name)}
    return sorted(word for word in words if word.isalpha() and 3 < len(word) < 11)


def matching_case(feed: Feed, shown: str, as_domain) -> tuple[dict, list[dict]] | None:
    """The measures of the pairs that the judge would be shown, and which of them are right."""
    random = feed.random
    break_feed(feed, pick(random, [0, 0, 1, 2, 3, 5, 8]))
    feed.hide_units()
    names = [n for n in feed.source if _UNMATCHABLE.isdisjoint(feed.families.get(n, ()))]
    unread = set(random.permutation(names)[: int(len(names) * pick(random, [0, 0, 0.1, 0.3, 0.6]))])
    words, features = _words(feed, names), [name for name in names if name not in unread]
    share, lost = pick(random, [0, 0.3, 0.7, 1, 1, 1]), pick(random, [0, 0, 0, 0.1, 0.3])
    absent = [n for n in features if random.random() < share] or features[:1]
    lost = 0.4 * (random.random() < 0.5) if not share else lost
    styles, reword = [pick(random, STYLES) for _ in range(2)], _rewording(random)
    old = {name: styles[0](words[name]) for name in features}
    arriving: list[tuple[str, np.ndarray, str | None]] = []
    decoys = pick(random, [0, 0, 0.1, 0.3])
    for name in names:
        if name in old and name not in absent:
            arriving.append((old[name], feed.target[name], None))
        elif name in unread or random.random() >= lost:
            arriving.append((styles[1](reword(words[name])), feed.target[name], name))
        if random.random() < decoys:
            header, cells = _decoy(feed, name, words[name])
            arriving.insert(len(arriving) - random.integers(2), (styles[1](header), cells, None))
    arriving = _reordered(arriving, random)
    target = {header: cells for header, cells, _ in arriving}
    spare = [header for header in target if header not in old.values()]
    wanted = [old[name] for name in absent if old[name] not in target]
    if len(set(old.values())) < len(old) or len(target) < len(arriving) or not (spare and wanted):
        return None
    source: Table = {header: feed.source[name] for name, header in old.items()}
    present = {header: header for header in source if header in target}
    domains = as_domain(source, shown), as_domain(target, shown)
    rows, columns, measures = measured_pairs(*domains, wanted, spare, present)
    heirs = {header: old.get(name) for header, _, name in arriving}
    arrives = set(heirs.values())
    return measures, [
        {
            "row": i,
            "spare": j,
            "right": heirs[spare[j]] == wanted[i],
            "arrives": wanted[i] in arrives,
        }
        for i, j in zip(rows.tolist(), columns.tolist(), strict=True)
    ]


def _words(feed: Feed, names: list[str]) -> dict[str, list[str]]:
    """The table's own names, or longer ones in which related columns share their words."""
    random = feed.random
    if random.random() < 0.45:
        return {name: words_of(name) or ["x"] for name in names}
    common = [pick(random, vocabulary()) for _ in range(len(names) // 3 + 1)]
    found = {
        name: [pick(random, pick(random, [common, *[vocabulary()] * 2])) for _ in range(size)]
        for name, size in zip(names, random.choice([1, 1, 2, 2, 2, 3], len(names)), strict=True)
    }
    for _ in range(random.integers(4)):
        qualifiers, at = pick(random, QUALIFIERS), pick(random, [0, 9])
        kin = [name for name in feed.kin(len(qualifiers)) if name in found]
        stem = found[kin[0]][:2] if kin else []
        found |= {n: [*stem[:at], q, *stem[at:]] for n, q in zip(kin, qualifiers, strict=False)}
    for name in (name for name in names if random.random() < 0.08):
        found[name] = [*found[name], pick(random, pick(random, UNITS))]
    return found


def _rewording(random: np.random.Generator):
    """One system's way with names. It has the same word of its own for a word wherever that is."""
    foreign, short = (
        pick(random, [0, 0.05, 0.15, 0.15, 0.3, 0.5, 1]),
        pick(random, [0, 0.1, 0.3, 0.8]),
    )
    affix = [pick(random, vocabulary())[:4]] * (random.random() < 0.15)
    is_coded, codes = random.random() < 0.04, iter(random.permutation(1_000).tolist())

    @functools.cache
    def own(word: str) -> str:
        if units := next((pair for pair in UNITS if word in pair), None):
            return pick(random, [*units, ""])
        if word.isdigit():
            return word
        if random.random() < foreign:
            return pick(random, vocabulary())
        clipped = [word[: random.integers(3, 6)], word[0] + re.sub("[aeiou]", "", word[1:])[:3]]
        changed = [word + pick(random, ["s", "ed", "ation"]), word.removesuffix("s")]
        if random.random() < short:
            return pick(random, clipped)
        return pick(random, changed) if random.random() < 0.1 else word

    def reword(words: list[str]) -> list[str]:
        if is_coded:
            return ["var", str(next(codes))]
        found = list(filter(None, map(own, words))) or ["x"]
        change = random.random()
        if change < 0.22:
            added = pick(random, pick(random, [FILLERS, vocabulary()]))
            found.insert(pick(random, [0, 9, 9]), added)
        elif change < 0.34 and len(found) > 1:
            del found[random.integers(len(found))]
        elif change < 0.4:
            found.reverse()
        elif change < 0.42 and len(found) > 1:
            found = ["".join(word[0] for word in found)]
        elif change < 0.48:
            found.append(pick(random, pick(random, UNITS)))
        return [*affix, *found]

    return reword


def _decoy(feed: Feed, name: str, words: list[str]) -> tuple[list[str], np.ndarray]:
    """Another column about the same thing, under a name that may be closer than the true one's."""
    random, cells = feed.random, feed.truth[name]
    other = feed.truth[pick(random, list(feed.truth))]
    flag = np.where(pd.isna(cells) | (cells == pick(random, cells)), 0.0, 1.0)
    options = [flag, np.where(flag, "Yes", "No").astype(object), random.permutation(other)]
    if is_number(cells) and np.isfinite(cells).any():
        edges = np.nanquantile(cells, np.sort(random.random(random.integers(1, 5))))
        noise = np.exp(random.normal(0, log_uniform(random, 0.1, 1), len(cells)))
        bands = np.digitize(cells, edges) * 1.0
        related = written_like(cells * noise * log_uniform(random, 0.05, 20), cells)
        options += [bands, as_text(bands), related, related]
    else:
        options.append(as_text(pd.factorize(cells)[0] // 2 * 1.0))
    added = [pick(random, vocabulary())] * (random.random() < 0.7)
    return pick(random, [[*words, *added], [*words, *added], [*added, *words]]), pick(
        random, options
    )


def _reordered(columns: list, random: np.random.Generator) -> list:
    """In the old order, with a few moved, in the order of their names, or in any."""
    way, keys = random.random(), np.arange(len(columns)) * 1.0
    if way > 0.9:
        return sorted(columns, key=lambda column: column[0])
    is_moved = random.random(len(keys)) < (0 if way < 0.3 else 0.2 if way < 0.65 else 1)
    keys[is_moved] = random.uniform(0, len(keys), is_moved.sum())
    return [columns[at] for at in np.argsort(keys)]
