"""What the names of levels say about which is which."""

import re
from collections import Counter

import numpy as np

from sourceward._fit.repair.detectors.spelling import spelling_key
from sourceward._value import Floats


def is_numeral(level: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level))


def style_of(level: str) -> str:
    if is_numeral(level):
        return "number"
    return "code" if len(level) <= 2 or any(map(str.isdigit, level)) else "word"


def shape_of(level: str) -> str:
    """Members of one list often share it, as subjects a13 and c02 do."""
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d+", "0", level))


def abbreviations(new: list[str], old: list[str]) -> Floats:
    """1 where one name abbreviates the other, or a share of that if it has rivals."""
    keys = [[spelling_key(level) for level in side] for side in (new, old)]
    rows = [[abbreviates(*sorted((a, b), key=len)) for b in keys[1]] for a in keys[0]]
    found = np.array(rows, float)
    # One more word makes another level, as in "GDP per capita", unless every name has gained it.
    words = [
        [Counter(level.casefold().replace(",", " ").split()) for level in side]
        for side in (new, old)
    ]
    qualifies = np.array([[a < b or b < a for b in words[1]] for a in words[0]])
    if min(qualifies.shape) < 2 or not qualifies.any(axis=1).all():
        found[qualifies] = 0
    rivals = np.maximum(found.sum(axis=0), 1) * np.maximum(found.sum(axis=1, keepdims=True), 1)
    return found / rivals


def abbreviates(short: str, long: str) -> bool:
    """Its letters come in order, from the first. Other digits make another level, as in iOS 18."""
    digits = [[*filter(str.isdigit, name)] for name in (short, long)]
    if not short or short[0] != long[0] or digits[0] != digits[1]:
        return False
    letters = iter(long)
    return all(letter in letters for letter in short)
