"""How far apart two distributions are, and how far chance alone would put them."""

import numpy as np

from sourceward._data.level_profile import LevelProfile
from sourceward._data.number_profile import NumberProfile

Summary = NumberProfile | LevelProfile


def distance(first: Summary, second: Summary) -> float:
    """Kolmogorov-Smirnov distance for numbers, total variation for levels: 0 to 1."""
    if not (first.total and second.total):
        return 0.0
    if isinstance(first, NumberProfile) and isinstance(second, NumberProfile):
        # Against an exact profile, the widest gap lies just before or at one of its values.
        if exact := [profile for profile in (first, second) if profile.between is None]:
            fewer = min(exact, key=lambda profile: profile.n_distinct)
            other = second if fewer is first else first
            gaps = np.subtract(fewer.rank_intervals(), other.rank_interval_of(fewer.values))
            return float(np.abs(gaps).max())
        points = np.concatenate([first.values, second.values])
        gaps = np.subtract(first.rank_interval_of(points), second.rank_interval_of(points))
        return float(np.abs(gaps).max())
    assert isinstance(first, LevelProfile) and isinstance(second, LevelProfile)
    common = np.minimum(first.shares, second.shares_of(first.names)).sum()
    common += min(first.unlisted / first.total, second.unlisted / second.total)
    return float(max(1 - common, 0.0))


def chance_distance(summary: Summary, rows: float, other_rows: float, risk: float) -> float:
    """A distance that two samples of one distribution exceed with probability under `risk`.

    This is the Dvoretzky-Kiefer-Wolfowitz bound for numbers. For levels, McDiarmid's inequality
    gives the same margin, above the expected total variation.
    """
    noise = 1 / max(rows, 1) + 1 / max(other_rows, 1)
    margin = np.sqrt(noise * np.log(2 / risk) / 2)
    if isinstance(summary, LevelProfile):
        margin += np.minimum(np.sqrt(noise * summary.shares / (2 * np.pi)), summary.shares).sum()
        margin += np.count_nonzero(summary.shares * rows < 1.5) / max(rows, 1)
    return float(margin)


def wasserstein(first: NumberProfile, second: NumberProfile) -> float:
    """The area between two distribution functions, in the column's units."""
    if first.between is None and second.between is None:
        points = np.concatenate([first.values, second.values])
        order = np.argsort(points, kind="stable")  # It merges the two runs in one pass.
        moved = np.concatenate([first.weights / first.total, second.weights / -second.total])
        return float(np.abs(np.cumsum(moved[order[:-1]])) @ np.diff(points[order]))
    points = np.union1d(first.values, second.values)
    middles = points[:-1] / 2 + points[1:] / 2
    gaps = first.rank_interval_of(middles)[1] - second.rank_interval_of(middles)[1]
    return float(np.abs(gaps) @ np.diff(points))
