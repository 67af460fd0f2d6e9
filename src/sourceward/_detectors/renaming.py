"""Find the source level behind each level that arrives under a new name."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sourceward._detectors.relations import LEVELS_A_WITNESS, column_means, encoded
from sourceward._detectors.detector import Detector, Finding, Inspection
from sourceward._problem.problem import Problem
from sourceward._profiles.domain import Domain
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.table_profile import effective_rows
from sourceward._steps.transport import MapLevels
from sourceward._tables.levels import positions
from sourceward._tables.schema import Name
from sourceward._transport.levels import renaming_map
from sourceward._value import Floats

MAX_MATCHED_LEVELS = 300
MAX_WITNESSES = 60
# With this share of rows under new names, the whole code list has changed.
WHOLLY_RENAMED = 0.9
# A lone level is judged only if it has this many rows.
FEWEST_ROWS = 30
# How far a level's traits (in standard deviations) and log share drift between domains anyway.
TRAIT_DRIFT, SHARE_DRIFT = 0.1, 0.5
# Heavy tails, so that one trait that truly moved cannot outvote the rest.
_DEGREES = 4


class Renaming(Detector):
    order = 40

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem, traits = inspection.problem, _Traits(inspection.problem)
        source = problem.source.profile
        for name in inspection.unmapped:
            if source.schema.features[name] != "category" or name in source.schema.block_columns:
                continue
            levels, is_guess = _matched(problem, name, traits)
            if levels:
                step = MapLevels(name, renaming_map(source[name], levels, problem.settings.unseen))
                code = "renamed" if traits.available else "renamed_by_shares"
                yield Finding(name, code, {"levels": levels}, step)
            if levels and is_guess:
                yield Finding(None, "guessed_pairing", {"column": name})


def _matched(problem: Problem, name: Name, traits: "_Traits") -> tuple[dict[str, str], bool]:
    """Pair the levels that appeared with those that vanished, and say whether that is a guess."""
    from scipy.optimize import linear_sum_assignment

    source, target = problem.source.profile[name], problem.target.profile[name]
    rows = (
        effective_rows(problem.source.profile, name),
        effective_rows(problem.target.profile, name),
    )
    new = _commonest(target, [n for n in target.names if n not in source.position])
    gone = _commonest(source, [level for level in source.names if level not in target.position])
    wholly = target.shares_of(new).sum() >= WHOLLY_RENAMED
    if not wholly:
        new = [
            n
            for n, share in zip(new, target.shares_of(new), strict=True)
            if share * rows[1] >= FEWEST_ROWS
        ]
        gone = [
            n
            for n, share in zip(gone, source.shares_of(gone), strict=True)
            if share * min(rows) >= FEWEST_ROWS / 2
        ]
    if not (new and gone):
        return {}, False

    old_shares, new_shares = source.shares_of(gone), target.shares_of(new)
    log_ratio = np.log(new_shares[:, None] / old_shares)
    noise = 1 / (new_shares[:, None] * rows[1]) + 1 / (old_shares * rows[0])
    support = np.zeros_like(log_ratio)
    if traits.available:
        support = traits.support(name, new, gone)
    cost = _surprise(log_ratio, SHARE_DRIFT**2 + noise) - support
    pairs = list(zip(*linear_sum_assignment(cost), strict=True))
    alike = np.abs(log_ratio) < 0.1 + 3 * np.sqrt(noise)
    if wholly:
        # The model knows none of these levels, so even an unsure pairing has little to lose.
        weights = np.array([new_shares[i] for i, _ in pairs])
        by_shares = weights @ [alike[i, j] and alike[i].sum() == 1 for i, j in pairs] > 0.5
        by_traits = weights @ [support[pair] for pair in pairs] > 2 * weights.sum()
        kept = pairs if by_shares or traits.available else []
        return {new[i]: gone[j] for i, j in kept}, not (by_shares or by_traits)

    def convincing(i: int, j: int) -> bool:
        if len(new) == len(gone) == 1 and alike[i, j]:
            return bool(support[i, j] > -1)
        mutual = cost[i, j] <= min(cost[i].min(), cost[:, j].min())
        similar = abs(log_ratio[i, j]) < 0.4 and support[i, j] > 2
        return bool(mutual and similar and traits.nearest(name, new[i], source) == gone[j])

    return {new[i]: gone[j] for i, j in pairs if convincing(i, j)}, False


def _commonest(profile: LevelProfile, levels: list[str]) -> list[str]:
    order = np.argsort(-profile.shares_of(levels), kind="stable")
    return [levels[at] for at in order[:MAX_MATCHED_LEVELS]]


def _surprise(gap: Floats, variance: Floats) -> Floats:
    """The negative log density of a Student t distribution, up to a constant."""
    return (_DEGREES + 1) / 2 * np.log1p(gap**2 / (_DEGREES * variance)) + np.log(variance) / 2


class _Traits:
    """Describes a level by the other columns' means over its rows.

    Each column is measured twice: against its own domain, which survives a shift of that column,
    and against the source, which survives a change in the levels' shares.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        has_rows = problem.source.sample is not None and problem.target.sample is not None
        self.available = has_rows and len(problem.candidates.maps) > 1

    def support(self, name: Name, new: list[str], old: list[str]) -> Floats:
        """The log odds that each new level is each old one, rather than some unrelated level."""
        before, old_rows = self._of_levels(0, name, old)
        after, new_rows = self._of_levels(1, name, new)
        variety = np.average(before**2, axis=0, weights=old_rows) + np.average(
            after**2, axis=0, weights=new_rows
        )
        support = np.zeros((len(new), len(old)))
        for at, (traits, rows) in enumerate(zip(after, new_rows, strict=True)):
            noise = TRAIT_DRIFT**2 + 1 / rows
            drift = noise + 1 / old_rows[:, None] + variety / 20
            support[at] = (
                _surprise(traits, noise + variety / 2) - _surprise(traits - before, drift)
            ).sum(axis=1)
        return support / 2

    def nearest(self, name: Name, level: str, source: LevelProfile) -> str:
        levels = _commonest(source, list(source.names))
        return levels[int(self.support(name, [level], levels).argmax())]

    def _of_levels(self, side: int, name: Name, levels: list[str]) -> tuple[Floats, Floats]:
        from scipy.sparse import csr_array

        domain: Domain = (self._problem.source, self._problem.target)[side]
        assert domain.sample is not None
        others = np.hstack(
            [
                np.zeros((domain.sample.n_rows, 0)),
                *(c[side] for n, c in self._witnesses.items() if n != name),
            ]
        )
        places = domain.sample.feature_levels(name, domain.profile.schema).places(
            positions(levels), len(levels), len(levels)
        )
        shape = len(levels) + 1, len(places)
        rows = np.maximum(np.bincount(places, minlength=len(levels) + 1), 0.5)
        sums = csr_array((np.ones(len(places)), (places, np.arange(len(places)))), shape) @ others
        return (sums / rows[:, None])[:-1], rows[:-1]

    @cached_property
    def _witnesses(self) -> dict[Name, list[Floats]]:
        """The standardised columns of each witness, in the source and in the target."""
        problem, found = self._problem, {}
        source, target = problem.source.profile, problem.target.profile
        for name in sorted(problem.candidates.maps, key=problem.shifts.__getitem__)[:MAX_WITNESSES]:
            levels = None
            if isinstance(source[name], LevelProfile):
                common = np.minimum(source[name].shares, target[name].shares_of(source[name].names))
                ranked = np.argsort(-common, kind="stable")[
                    : min(LEVELS_A_WITNESS, max(len(common) - 1, 1))
                ]
                levels = [source[name].names[at] for at in ranked if common[at] > 0.01]
            assert problem.source.sample is not None and problem.target.sample is not None
            old = encoded(problem.source.sample, name, source, levels)
            own = encoded(problem.target.sample, name, target, levels)
            foreign = encoded(problem.target.sample, name, source, levels)
            found[name] = [
                np.tile(_standardised(old, old), 2),
                np.hstack([_standardised(own, own), _standardised(foreign, old)]),
            ]
        return found


def _standardised(matrix: Floats, reference: Floats) -> Floats:
    mean = column_means(reference)
    deviation = np.sqrt(column_means((reference - mean) ** 2))
    return np.nan_to_num(matrix - mean) / np.maximum(deviation, 0.05)
