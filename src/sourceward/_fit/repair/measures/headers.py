"""What the names of columns say about which is which.

Each measure is a matrix, with a row for each of the model's columns and a column for each of the
target's. Units are left out of the names, since a column may be renamed and converted at once.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sourceward._data.schema import Name
from sourceward._fit.repair.measures import Measures
from sourceward._fit.repair.measures.names import abbreviates, spelling_key
from sourceward._fit.repair.stated_units import header_units
from sourceward._fit.repair.units import conversion, words_of
from sourceward._value import Floats

Words = Sequence[Sequence[str]]


def header_measures(old: Sequence[Name], new: Sequence[Name]) -> Measures:
    from rapidfuzz import distance, fuzz, process

    words = [[_words(name) for name in side] for side in (old, new)]
    glued, spaced = ([[gap.join(own) for own in side] for side in words] for gap in ("", " "))
    digits = [[" ".join(w.lstrip("0") for w in own if w.isdigit()) for own in s] for s in words]
    alike = partial(process.cdist, dtype=np.float64)
    lengths = [np.log1p([len(own) for own in side]) for side in glued]
    are_same = 1.0 * np.equal.outer(*(np.array(side) for side in digits))
    have_digits = np.logical_or.outer(*([bool(own) for own in side] for side in digits))
    return {
        "letters_alike": alike(*glued, scorer=fuzz.ratio) / 100,
        "part_alike": alike(*glued, scorer=fuzz.partial_ratio) / 100,
        "start_alike": alike(*glued, scorer=distance.JaroWinkler.similarity),
        "sorted_alike": alike(*spaced, scorer=fuzz.token_sort_ratio) / 100,
        "letters_kept": alike(*glued, scorer=distance.LCSseq.similarity)
        / np.expm1(np.minimum.outer(*lengths)).clip(1),
        "same_digits": np.where(have_digits, are_same, np.nan),
        "shorter_name": np.minimum.outer(*lengths),
        "length_change": -np.subtract.outer(*lengths),
        "units_fit": _units_fit(old, new),
    } | _of_words(*words)


def likeness(found: Measures) -> Floats:
    """From 0 to 1."""
    words = (found["words_kept"] + found["words_known"]) / 2
    return np.maximum(words, found["letters_alike"] * 1.6 - 0.6) * np.where(
        found["same_digits"] == 0, 0.8, 1
    )


def _words(name: Name) -> list[str]:
    words = words_of(header_units(name)[1]) or words_of(name)
    return [word if word.isascii() else spelling_key(word) for word in words]


def _of_words(old: Words, new: Words) -> Measures:
    """A word counts for less the more names hold it, and for nothing if nearly all of them do."""
    old_words, new_words = (sorted({word for own in side for word in own}) for side in (old, new))
    alike = _alike_words(old_words, new_words)
    kept = _covered(old, new, old_words, new_words, alike)
    known = _covered(new, old, new_words, old_words, alike.T)
    return {
        "words_kept": kept[0], "words_known": known[0].T, "worst_word_kept": kept[1],
        "worst_word_known": known[1].T, "rarest_word_shared": kept[2],
    }  # fmt: skip


def _alike_words(old: Sequence[str], new: Sequence[str]) -> Floats:
    from rapidfuzz import distance, fuzz, process

    if not (old and new):
        return np.zeros((len(old), len(new)))
    found = process.cdist(old, new, scorer=fuzz.ratio, dtype=np.float64) / 100
    found = np.where(found > 0.75, found, 0)
    lengths = np.minimum.outer(*([len(word) for word in side] for side in (old, new)))
    is_within = process.cdist(old, new, scorer=distance.LCSseq.similarity) == lengths
    for i, j in np.argwhere(is_within & (found < 1)).tolist():
        short, long = sorted((old[i], new[j]), key=len)
        if abbreviates(short, long):
            found[i, j] = max(
                found[i, j], min(0.3 * len(short), 0.8) + 0.1 * long.startswith(short)
            )
    # Two numbers are the same or quite different.
    is_number = np.logical_or.outer(*([word.isdigit() for word in side] for side in (old, new)))
    are_equal = np.equal.outer(*(np.array([w.lstrip("0") for w in side]) for side in (old, new)))
    return np.where(is_number, are_equal, found)


def _covered(own: Words, others: Words, ours: Any, theirs: Any, alike: Floats) -> Floats:
    """For each pair of names: how well the first one's words are found in the second, on average
    and at worst; and the weight of the rarest word that is found."""
    places = [{word: at for at, word in enumerate(side)} for side in (ours, theirs)]
    best = np.array([alike[:, [places[1][w] for w in n]].max(axis=1, initial=0) for n in others]).T
    counts, found = (
        Counter(w for name in own for w in set(name)),
        np.zeros((3, len(own), len(others))),
    )
    for at, name in enumerate(own):
        if name:
            weights = np.log((len(own) + 1) / np.array([counts[word] for word in name]))
            weights *= np.minimum([len(word) + word.isdigit() * 3 for word in name], 4)
            hits = best[[places[0][word] for word in name]]
            rarity = weights[:, None] / 4 / np.log(len(own) + 1)
            found[:, at] = weights @ hits / weights.sum(), hits.min(axis=0), (hits * rarity).max(0)
    return found


def _units_fit(old: Sequence[Name], new: Sequence[Name]) -> Floats:
    """Where both state units, whether those measure the same thing."""
    units = [[header_units(name)[0][:1] for name in side] for side in (old, new)]
    kinds = [sorted(set(side)) for side in units]
    fits = [[bool(conversion(*b, *a)) if a and b else np.nan for b in kinds[1]] for a in kinds[0]]
    places = ([own.index(unit) for unit in side] for own, side in zip(kinds, units, strict=True))
    return np.array(fits, float)[np.ix_(*places)]
