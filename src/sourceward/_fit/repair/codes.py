"""Numbers that are codes, such as -999 for no reading, and not measurements."""

import re

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._value import Floats

# Fewer cells show nothing. A value stands out if it is so many times as common as its neighbours.
FEWEST_CELLS, STANDS_OUT = 5, 10
# A feed has at most this many codes at each end of a column: refused, unknown, not asked.
MOST_AT_AN_END = 3
_NINES = re.compile(r"-?9+[6-8]?(\.9+[6-8]?)?0*|-?(8{3,}|7{3,})|-[1-9]")


def looks_like_a_code(value: float) -> bool:
    """Runs of nines, small negative numbers, and the limits of integer types."""
    is_limit = abs(value) in (2**15, 2**15 - 1, 2**16 - 1, 2**31, 2**31 - 1, 2**32 - 1)
    is_small = value >= 0 and value < 9
    return is_limit or (
        not is_small and bool(_NINES.fullmatch(f"{value:.7g}" if value % 1 else f"{value:.0f}"))
    )


def as_written(value: float) -> float:
    """-999 and not -999.0; 99.9 and not what float32 makes of it."""
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    return (
        float(str(np.float32(value)))
        if abs(value) < 1e38 and value == float(np.float32(value))
        else value
    )


def is_round(value: float) -> bool:
    return float(f"{value:.1g}") == value


def set_apart(profile: NumberProfile) -> Floats:
    """The few values at either end that lie farther from the rest than the rest is wide.

    Negative values below a column that has no others need no such distance.
    """
    values, found = profile.values, []
    for is_low in (False, True):
        for count in range(min(MOST_AT_AN_END, len(values) - 2), 0, -1):
            ends, rest = (
                (values[:count], values[count:]) if is_low else (values[-count:], values[:-count])
            )
            gap = rest[0] - ends[-1] if is_low else ends[0] - rest[-1]
            is_lone_negative = (
                is_low and ends[-1] < 0 <= rest[0] and all(map(looks_like_a_code, ends))
            )
            if gap > rest[-1] - rest[0] or is_lone_negative:
                found += ends.tolist()
                values = rest
                break
    return np.array(sorted(found))


def share_of(profile: NumberProfile, value: float) -> float:
    """Of the filled cells."""
    at = profile.values.searchsorted(value)
    is_held = at < profile.n_distinct and profile.values[at] == value
    return float(profile.weights[at] / profile.total) if is_held else 0.0


def is_spike(profile: NumberProfile, value: float) -> bool:
    """Whether it is far commoner than the values beside it."""
    at = int(profile.values.searchsorted(value))
    beside = np.r_[profile.weights[max(at - 3, 0) : at], profile.weights[at + 1 : at + 4]]
    return bool(
        len(beside) and share_of(profile, value) * profile.total > STANDS_OUT * np.median(beside)
    )


def lone_codes(profile: NumberProfile) -> list[float]:
    """Those that one domain shows by itself: written as codes, common, and far from the rest."""
    return [
        code
        for code in set_apart(profile).tolist()
        if looks_like_a_code(code)
        and is_spike(profile, code)
        and share_of(profile, code) * profile.total >= FEWEST_CELLS
    ]


def shared_codes(source: NumberProfile, target: NumberProfile) -> tuple[float, ...]:
    """The codes that both domains hold, which no conversion may touch."""
    ends = np.r_[source.values[:MOST_AT_AN_END], source.values[-MOST_AT_AN_END:]]
    if not any(value and share_of(target, value) for value in ends.tolist()):
        return ()
    apart = {*set_apart(source).tolist(), *set_apart(target).tolist()}
    # In other units, the target may reach past a code that was far beyond the source.
    for end in source.values[[0, -1]].tolist():
        if looks_like_a_code(end) and is_spike(source, end):
            apart.add(end)
    # A small negative number may also be a stray reading, such as the one frost of the year.
    strays = {c for c in apart if -10 < c < 0 and share_of(source, c) * source.total < FEWEST_CELLS}
    return tuple(sorted(c for c in apart - strays if share_of(source, c) and share_of(target, c)))
