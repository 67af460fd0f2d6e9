"""What the names of levels say about which is which."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from sourceward._data.levels import level_key
from sourceward._fit.repair.measures import Measures
from sourceward._value import Floats

_ANSWERS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
MISSING_WORDS = {
    "unknown", "unk", "missing", "null", "nan", "na", "n/a", "?", "-", "", "none", "blank",
    "notavailable", "notknown", "notrecorded", "notstated", "unspecified",
}  # fmt: skip
_WORD = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)?")


def spelling_key(level: str) -> str:
    """`level_key`, and also the same across accents, punctuation and ways of saying yes or no.

    Signs such as A+ and A- count, and so does a gap between digits.
    """
    if not level.isascii():
        from ftfy import fix_encoding

        level = fix_encoding(level)
    letters = unicodedata.normalize("NFKD", level_key(level))
    plain = "".join(char for char in letters if not unicodedata.combining(char))
    plain = _ANSWERS.get(plain, plain)
    plain = re.sub(r"(?<=\d)[\s_]+(?=\d)", "\0", plain)
    return re.sub(r"[\s_]+|(?<=[^\W\d])[-.'’](?=[^\W\d])|(?<=[^\W\d])\.$", "", plain)


def is_numeral(level: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level))


def style_of(level: str) -> str:
    if is_numeral(level):
        return "number"
    return "code" if len(level) <= 2 or any(map(str.isdigit, level)) else "word"


def shape_of(level: str) -> str:
    """Members of one list often share it, as subjects a13 and c02 do."""
    marked = re.sub(r"\d+", "0", level)
    kinds = ("A" if c.isupper() else "a" if c.isalpha() else c for c in marked)
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


def abbreviates(short: str, long: str) -> bool:
    """Its letters come in order, from the first. Other digits make another level, as in iOS 18."""
    if not short or short[0] != long[:1]:
        return False
    letters = iter(long)
    return all(letter in letters for letter in short) and _digits(short) == _digits(long)


def without_affixes(levels: Sequence[str]) -> list[str]:
    """Without what they all begin or end with, as far as that is whole words."""
    keys = [level_key(level) for level in levels]
    for direction in (1, -1):
        turned = [key[::direction] for key in keys]
        size = len(os.path.commonprefix(turned)) if len(set(keys)) > 1 else 0  # noqa: RUF071
        while size and not all(_parts_words(key, size) for key in turned):
            size -= 1
        keys = [key[size:][::direction] for key in turned]
    return keys


def likenesses(new: Sequence[str], old: Sequence[str]) -> Measures:
    """Each is a matrix, with a row for each new name and a column for each old one."""
    from rapidfuzz import fuzz, process

    def equal(first: Sequence[object], second: Sequence[object]) -> Floats:
        places: dict[object, int] = {}
        sides = ([places.setdefault(key, len(places)) for key in s] for s in (first, second))
        return 1.0 * np.equal.outer(*sides)

    def alike(scorer: Callable[..., float], first: list[str], second: list[str]) -> Floats:
        return process.cdist(first, second, scorer=scorer, dtype=np.float64) / 100

    keys = [[spelling_key(level) for level in side] for side in (new, old)]
    bare = [[spelling_key(level) for level in without_affixes(side)] for side in (new, old)]
    words = [[_WORD.findall(level_key(level)) for level in side] for side in (new, old)]
    letters = [[re.sub(r"\W", "", key) for key in side] for side in keys]
    shortened = np.zeros((len(new), len(old)))
    firsts = equal(*([key[:1] for key in side] for side in letters))
    for i, j in np.argwhere(firsts).tolist():
        shortened[i, j] = abbreviates(*sorted((letters[0][i], letters[1][j]), key=len))
    initials = [["".join(w if w[0].isdigit() else w[0] for w in own) for own in s] for s in words]
    rivals = np.maximum(shortened.sum(axis=0), 1) * np.maximum(shortened.sum(axis=1), 1)[:, None]
    sizes = [np.log1p([len(key) for key in side]) for side in keys]
    return {
        "same_key": equal(*keys),
        "same_but_affix": np.maximum(equal(bare[0], keys[1]), equal(keys[0], bare[1])),
        "same_but_affixes": equal(*bare),
        "same_but_accents": equal(*([_plain_letters(level) for level in s] for s in (new, old))),
        "same_digits": equal(*([_digits(key) for key in side] for side in keys)),
        "same_start": firsts,
        "initials": np.maximum(equal(letters[0], initials[1]), equal(initials[0], letters[1])),
        "abbreviation": shortened / rivals,
        "letters_alike": alike(fuzz.ratio, *keys),
        "words_alike": alike(fuzz.token_set_ratio, *([" ".join(w) for w in s] for s in words)),
        "length_change": np.abs(np.subtract.outer(*sizes)),
    }


def likeness(found: Measures) -> Floats:
    """From 0 to 1, by the strongest of the `likenesses`."""
    sure = [found[name] for name in ("same_key", "same_but_affix", "same_but_accents")]
    short = 0.5 * found["abbreviation"] + 0.45 * found["initials"]
    near = np.maximum(found["letters_alike"], 0.9 * found["words_alike"]) * 1.6 - 0.8
    near *= (1 + found["same_digits"]) / 2
    return np.max([*sure, 0.7 * found["same_but_affixes"], short, near], axis=0)


def _digits(key: str) -> str:
    return "".join(filter(str.isdigit, key))


def _parts_words(key: str, at: int) -> bool:
    if at >= len(key):
        return False
    return not key[at - 1].isalnum() or key[at - 1].isdigit() != key[at].isdigit()


def _plain_letters(level: str) -> str:
    """What is left where accented letters were dropped, or replaced by a question mark."""
    kept = (c for c in unicodedata.normalize("NFC", level) if c.isascii() and c != "?")
    return "".join(kept).casefold().strip() or level
