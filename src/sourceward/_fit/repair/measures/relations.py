"""What the other columns, its *witnesses*, say of a column.

A change of population moves related columns together. A change of measurement moves one alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sourceward._data.column_profile import LARGEST, LevelProfile
from sourceward._data.domain import Domain, rows_of
from sourceward._data.levels import Levels, positions
from sourceward._data.schema import Name
from sourceward._data.table import LazyTable, Table
from sourceward._data.table_profile import TableProfile
from sourceward._fit.repair.measures import Measures, normal_scores
from sourceward._value import Floats

ROWS, FEWEST_ROWS = 3_000, 30
MAX_WITNESSES, WITNESS_LEVELS = 200, 12
# Nearly collinear witnesses would get huge weights, which no real shift respects.
RIDGE = 0.05
# A rare level is not scaled up to unit variance, or a few rows would sway everything.
LEAST_DEVIATION = 0.2
# A witness whose mean score is this far out lies wholly beyond the source's range.
OUT_OF_RANGE = 2.8
# Columns that broke together vouch for each other. So a second regression hears only the *calm*
# witnesses, which have shifted less than this and are written as before.
CALM = 0.25

RELATION_MEASURES = (
    "predictability", "agreement", "agreement_lost", "agreement_kept", "own_agreement",
    "own_kept", "ties", "ties_kept", "ties_angle", "ties_left", "ties_growth", "kept_without_worst",
    "worst_partner_kept", "others_kept", "level", "level_gap", "level_surprise", "drift_gap",
    "partners_shift", "closest_shift", "closest_tie", "partners_rewritten",
    "calm_predictability", "calm_agreement", "calm_agreement_lost", "calm_level_gap",
    "calm_level_surprise", "agreement_surprise", "residual_growth", "predicted_spread",
    "spread_gap",
)  # fmt: skip


@dataclass(frozen=True)
class _Witness:
    """A column in the source: its standardised scores, and what they were standardised by."""

    scores: Floats
    centre: Floats
    scale: Floats
    levels: Sequence[str] | None


@dataclass(frozen=True)
class _Fit:
    """Ridge regressions of each score on those of the other columns: a row of `weights` each."""

    weights: Floats
    precision: Floats


class Relations:
    """Ridge regressions between the columns' normal scores, fitted on the source.

    Attributes
    ----------
    spans : dict
        Each witness's place among the scores. A number has one, and a category one for each level.
    source : array of shape (rows, scores)
    target : array of shape (rows, scores)
        By the target's own ranks, so that a witness in the wrong units still orders the rows.
    placed : array of shape (rows, scores)
        The target by the source's ranks.
    """

    def __init__(
        self, source: Domain, target: Domain, moved: Mapping[Name, Sequence[float]]
    ) -> None:
        """`moved` holds each witness's shift, and how far it is written otherwise."""
        names = list(moved)
        self.spans: dict[Name, slice] = {}
        samples = [domain.sample for domain in (source, target)]
        if len(names) < 2 or any(s is None or s.n_rows < FEWEST_ROWS for s in samples):
            return
        if "related rows" not in source.memory:
            source.memory["related rows"] = _related_rows(source)
        self.source_rows, self.target_rows = source.memory["related rows"], _related_rows(target)
        self._profile, self._witnesses = source.profile, {n: self._of(source, n) for n in names}
        widths = [len(witness.centre) for witness in self._witnesses.values()]
        ends = np.cumsum(widths).tolist()
        self.spans = {n: slice(end - w, end) for n, w, end in zip(names, widths, ends, strict=True)}
        self._starts = np.array(ends) - widths
        self.source = np.hstack([witness.scores for witness in self._witnesses.values()])
        self.target, self.placed = np.zeros((2, ends[-1], self.target_rows.n_rows)).swapaxes(1, 2)
        self._drifts, self._is_heard = np.zeros(ends[-1]), np.ones(ends[-1], bool)
        self._is_calm = np.ones(ends[-1], bool)
        self._before = self.source.T @ self.source / len(self.source)
        for name in names:
            self.hear(name, self.cells(name))
        self._shifts, self._rewritten = _known(np.array(list(moved.values()))).T
        self._is_calm[:] = np.repeat((self._shifts < CALM) & (self._rewritten < 0.6), widths)

    def __contains__(self, name: Name) -> bool:
        return name in self.spans

    def _of(self, source: Domain, name: Name) -> _Witness:
        """Many sites ask for the same."""
        if (key := ("witness", name)) not in source.memory:
            summary, levels = source.profile[name], None
            scores = encoded(self.source_rows, name, source.profile)
            if isinstance(summary, LevelProfile):
                levels = summary.compressed(WITNESS_LEVELS).names
            else:
                scores = normal_scores(scores)
            centre = column_means(scores)
            scale = np.maximum(np.sqrt(column_means((scores - centre) ** 2)), LEAST_DEVIATION)
            source.memory[key] = _Witness(_known((scores - centre) / scale), centre, scale, levels)
        return source.memory[key]

    def cells(self, name: Name, rows: Table | None = None) -> Any:
        """Of the target's rows, unless others are given."""
        rows, schema = self.target_rows if rows is None else rows, self._profile.schema
        if schema.features[name] == "category":
            return rows.feature_levels(name, schema)
        cells = rows.measured(schema.types[name])
        return np.where(np.abs(cells) <= LARGEST, cells, np.nan)

    def hear(self, name: Name, cells: Any) -> None:
        """From now on, the witness holds these cells in the target."""
        witness, span = self._witnesses[name], self.spans[name]
        if isinstance(cells, Levels):
            assert witness.levels is not None
            flags = _indicators(cells, witness.levels)
            scores, placed = flags / witness.scale, (flags - witness.centre) / witness.scale
            scores -= scores.mean(axis=0)
            self._drifts[span] = np.arcsinh(placed.mean(axis=0))
        else:
            source = self._profile[name]
            values, places = np.unique(cells, return_inverse=True)
            counts = np.where(np.isnan(values), 0, np.bincount(places))
            ranks = (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1) + 0 * values
            scores = standardised(normal_scores(ranks)[places, None])
            placed = normal_scores(source.ranks(values))[places, None] - witness.centre
            placed /= witness.scale
            middle = values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
            gap = (middle - source.quantiles(np.array([0.5]))) / (source.spread / 3.29)
            self._drifts[span] = _known(np.arcsinh(gap))
        self.target[:, span] = scores
        self.placed[:, span] = np.where(np.isnan(placed), _known(column_means(placed)), placed)
        self._is_heard[span], self._is_calm[span] = scores.any(axis=0), True
        self._forget()

    def dismiss(self, name: Name) -> None:
        """From now on, no other column is predicted from this one."""
        self._is_heard[self.spans[name]] = False
        self._forget()

    def _forget(self) -> None:
        for known in ("fit", "_calm_fit", "_after", "means", "_measures", "_weights"):
            self.__dict__.pop(known, None)

    @cached_property
    def _after(self) -> Floats:
        return self.target.T @ self.target / len(self.target)

    @cached_property
    def means(self) -> Floats:
        """A witness that is wholly out of range says nothing of the population."""
        means = self.placed.mean(axis=0)
        return np.where((np.abs(means) < OUT_OF_RANGE) & self._is_heard, means, 0)

    @cached_property
    def fit(self) -> _Fit:
        return self._regressions(self._before, len(self.source), self._is_heard)

    @cached_property
    def _calm_fit(self) -> _Fit:
        if self._is_calm[self._is_heard].all():
            return self.fit
        return self._regressions(self._before, len(self.source), self._is_heard & self._is_calm)

    @cached_property
    def _weights(self) -> Floats:
        """Those of `fit`, for the target. A number that has moved, and now runs against the calm
        witnesses, is heard as reversed."""
        calm = self._calm_fit.weights
        before, after = ((calm * own).sum(axis=1) for own in (self._before, self._after))
        is_turned = ~self._is_calm & (before > 0.1) & (after < -before / 2)
        return self.fit.weights * np.where(is_turned, -1, 1)

    def _regressions(self, covariance: Floats, rows: int, is_heard: Any) -> _Fit:
        heard = np.outer(is_heard, is_heard)
        ridge = (RIDGE + is_heard.sum() / rows) * np.eye(len(heard))
        precision = np.linalg.inv(covariance * heard + ridge) * heard
        # A row of the precision matrix holds one score's regression on all the others.
        weights = -precision / np.where(is_heard, precision.diagonal(), 1)[:, None]
        weights[~is_heard] = covariance[~is_heard] @ precision
        for span in self.spans.values():
            if span.stop - span.start > 1:
                own = span.start + np.flatnonzero(is_heard[span])
                block = np.linalg.solve(precision[np.ix_(own, own)], precision[own])
                weights[span] = covariance[span] @ precision
                weights[span] -= weights[span][:, own] @ block
            weights[span, span] = 0
        return _Fit(weights, precision)

    def predicted(
        self, name: Name, origin: Name | None = None, by_calm: bool = False
    ) -> tuple[Floats, float]:
        """A number's score in each of the target's rows, about the mean; and that mean.

        With an `origin`, as if the two columns had changed places.
        """
        at = self.spans[name].start
        weights = (self._calm_fit.weights if by_calm else self._weights)[at].copy()
        if origin is not None and origin != name:
            other = self.spans[origin].start
            weights[at], weights[other] = weights[other], 0
        return self.target @ weights, float(weights @ self.means - weights[at] * self.means[at])

    def level_of(self, name: Name, scores: Floats) -> Floats:
        """Normal scores among the source's cells, on the scale of `predicted`."""
        return (scores - self._witnesses[name].centre) / self._witnesses[name].scale

    def hears(self, name: Name) -> bool:
        return name in self and bool(self._is_heard[self.spans[name]].any())

    def tie(self, name: Name, witness: Name, if_heard: bool = True) -> float:
        """The strongest correlation between two columns' scores in the source."""
        if name not in self or witness not in self or (if_heard and not self.hears(witness)):
            return 0.0
        return float(np.abs(self._before[self.spans[name], self.spans[witness]]).max())

    def measures(self, names: Sequence[Name]) -> Measures:
        if not self.spans:
            return {name: np.full(len(names), np.nan) for name in RELATION_MEASURES}
        places = {name: at for at, name in enumerate(self.spans)}
        at = [places.get(name, -1) for name in names]
        return {name: np.append(self._measures[name], np.nan)[at] for name in RELATION_MEASURES}

    @property
    def agreements_lost(self) -> Floats:
        """Of every witness."""
        return _known(self._measures["agreement_lost"]) if self.spans else np.zeros(0)

    @cached_property
    def _measures(self) -> Measures:
        with np.errstate(all="ignore"):
            ties = self._of_ties(self._shifts, self._rewritten)
            return self._of_predictions() | self._of_spreads() | ties

    def _by_column(self, values: Floats, axis: int = 0) -> Floats:
        return np.add.reduceat(values, self._starts, axis=axis)

    def _correlations(self, weights: Floats, covariance: Floats, rows: int = 0) -> Floats:
        """Of each column with its prediction. If `rows` fitted it, their optimism is taken off."""
        products = weights @ covariance
        parts = products.diagonal(), covariance.diagonal(), (products * weights).sum(axis=1)
        shared, own, predicted = map(self._by_column, parts)
        found = shared / np.sqrt(own * predicted)
        if not rows:
            return found
        explained = _known(found**2)
        return np.sqrt(np.maximum(explained - (1 - explained) * self._is_heard.sum() / rows, 0))

    def _of_predictions(self) -> Measures:
        weights, n_old, n_new = self.fit.weights, len(self.source), len(self.target)
        expected = self._correlations(weights, self._before, n_old)
        found = self._correlations(self._weights, self._after)
        own = self._correlations(
            self._regressions(self._after, n_new, self._is_heard).weights, self._after, n_new
        )
        widths = self._by_column(np.ones(len(weights)))

        def size(gaps: Floats) -> Floats:
            return np.sqrt(self._by_column(gaps**2) / widths)

        gap = size(self.placed.mean(axis=0) - weights @ self.means)
        calm = self._calm_fit.weights
        by_calm = (
            self._correlations(calm, self._before, n_old),
            self._correlations(calm, self._after),
        )
        calm_gap = size(self.placed.mean(axis=0) - calm @ self.means)
        return {
            "calm_predictability": by_calm[0],
            "calm_agreement": by_calm[1],
            "calm_agreement_lost": by_calm[0] - by_calm[1],
            "calm_level_gap": calm_gap,
            "calm_level_surprise": calm_gap * by_calm[0] / np.sqrt(1.01 - by_calm[0] ** 2),
            # In standard errors of Fisher's z.
            "agreement_surprise": (np.arctanh(0.99 * expected) - np.arctanh(0.99 * found))
            / np.sqrt(1 / n_old + 1 / n_new + 0.01),
            "predictability": expected,
            "agreement": found,
            "agreement_lost": expected - found,
            "agreement_kept": (found + 0.02) / (expected + 0.02),
            "own_agreement": own,
            "own_kept": (own + 0.02) / (expected + 0.02),
            "level": size(self.placed.mean(axis=0)),
            "level_gap": gap,
            "level_surprise": gap * expected / np.sqrt(1.01 - expected**2),
            "drift_gap": size(self._drifts - weights @ self._drifts),
        }

    def _of_spreads(self) -> Measures:
        """Whether a column varies as much as the others say. Each is a ratio to the source's."""
        weights, centred = self.fit.weights, self.placed - self.placed.mean(axis=0)
        spreads = []
        for covariance in (self._before, centred.T @ centred / len(centred)):
            products = weights @ covariance
            own, predicted = covariance.diagonal(), (products * weights).sum(axis=1)
            parts = own, predicted, own + predicted - 2 * products.diagonal()
            spreads.append(np.log([self._by_column(part) + 0.003 for part in parts]) / 2)
        own, predicted, residual = spreads[1] - spreads[0]
        return {
            "residual_growth": residual,
            "predicted_spread": predicted,
            "spread_gap": predicted - own,
        }

    def _of_ties(self, shifts: Floats, rewritten: Floats) -> Measures:
        """A *tie* is the correlation of two columns. Each matrix has an entry for each pair."""

        def by_pair(products: Floats) -> Floats:
            summed = self._by_column(self._by_column(products * self._is_heard), axis=1)
            np.fill_diagonal(summed, 0)
            return summed

        old, new = self._before, self._after
        pairs = by_pair(np.ones_like(old))
        before = np.maximum(by_pair(old * old) - pairs / len(self.source), 0)
        after = np.maximum(by_pair(new * new) - pairs / len(self.target), 0)
        kept, total = by_pair(old * new), before.sum(axis=1) + 1e-3
        each, lost = np.arange(len(total)), before - kept
        worst, closest = lost.argmax(axis=1), before.argmax(axis=1)
        without = (kept.sum(axis=1) - kept[each, worst]) / (total - before[each, worst])
        others = (kept.sum() - 2 * kept.sum(axis=1)) / (before.sum() - 2 * total + 1e-2)
        partner = (kept.sum(axis=1)[worst] - kept[each, worst]) / (
            total[worst] - before[each, worst]
        )
        strength = np.sqrt(by_pair(old * old).sum(axis=1))
        return {
            "ties": np.log(total * min(len(self.source), len(self.target))),
            "ties_kept": kept.sum(axis=1) / total,
            "ties_angle": kept.sum(axis=1) / strength / np.sqrt(by_pair(new * new).sum(axis=1)),
            # In standard errors, so that it is near zero for cells that are on the wrong rows.
            "ties_left": kept.sum(axis=1) / strength * np.sqrt(len(self.target)),
            "ties_growth": np.log((after.sum(axis=1) + 1e-3) / total),
            "kept_without_worst": without,
            "worst_partner_kept": partner,
            "others_kept": others,
            "partners_shift": before @ shifts / total,
            "partners_rewritten": before @ rewritten / total,
            "closest_shift": shifts[closest],
            "closest_tie": np.sqrt(before[each, closest]),
        }


def _related_rows(domain: Domain) -> Table:
    """Of a wide table, only the witnesses are ever read."""
    assert domain.sample is not None
    return rows_of(Domain(domain.profile, LazyTable.of(domain.sample, domain.profile.schema)), ROWS)


def encoded(
    table: Table, name: Name, profile: TableProfile, levels: Sequence[str] | None = None
) -> Floats:
    """A number column as its ranks in `profile`; a category as indicators of its common levels."""
    summary = profile[name]
    if isinstance(summary, LevelProfile):
        common = summary.compressed(WITNESS_LEVELS).names if levels is None else levels
        return _indicators(table.feature_levels(name, profile.schema), common)
    return summary.ranks(table.measured(profile.schema.types[name]))[:, None]


def _indicators(cells: Levels, levels: Sequence[str]) -> Floats:
    places = cells.places(positions(levels), -1, -1)
    return (places[:, None] == np.arange(len(levels))).astype(np.float64)


def column_means(matrix: Floats) -> Floats:
    return np.nansum(matrix, axis=0) / np.maximum(np.isfinite(matrix).sum(axis=0), 1)


def standardised(matrix: Floats) -> Floats:
    """Missing cells get the mean."""
    centred = matrix - column_means(matrix)
    return _known(centred) / np.maximum(np.sqrt(column_means(centred**2)), LEAST_DEVIATION)


def _known(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0)
