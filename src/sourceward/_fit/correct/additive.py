"""The features of a correction, and how much each is expected to matter.

All of it is chosen from unlabelled target rows, so the labels stay fresh for judging the result.
"""

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LARGEST, LevelProfile, NumberProfile
from sourceward._data.domain import rows_of
from sourceward._data.levels import Levels
from sourceward._data.privacy import is_counted_out
from sourceward._data.schema import Name
from sourceward._data.table import Table, rows_by_code
from sourceward._data.table_profile import is_identifier
from sourceward._fit.problem import Problem
from sourceward._fit.scorer import Scorer
from sourceward._fit.trials import Trials
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps.correction import Correction, SiteCorrection, Term, View
from sourceward._runtime.steps.transport import MapNumbers
from sourceward._value import Floats

UNLABELLED_ROWS = 2_000
VIEW_TRIAL_ROWS = 300
MAX_VIEWS = 7
MAX_TERMS, MAX_USABLE_COLUMNS = 150, 1_000
KNOT_RANKS = np.array([0.01, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.99])
MAX_TERM_LEVELS = 40
DEPARTURE_DIGITS = 5
# How the terms' prior variance is shared out: evenly, by part in the model's score, and by shift.
PRIOR_SHARES = np.array([0.2, 0.6, 0.2])


@dataclass(frozen=True)
class Features:
    """Shaped (rows, scores), (views, rows, scores) and (rows, features)."""

    links: Floats
    changes: Floats
    terms: Floats
    sites: Levels | None = None

    def take(self, rows: Any) -> "Features":
        sites = self.sites and self.sites[rows]
        return Features(self.links[rows], self.changes[:, rows], self.terms[rows], sites)

    def with_views(self, count: int) -> "Features":
        return Features(self.links, self.changes[:count], self.terms, self.sites)

    def on_view(self, at: int) -> "Features":
        """As if that view's maps were in force."""
        return Features(self.links + self.changes[at], self.changes[:0], self.terms, self.sites)


@dataclass(frozen=True)
class Learned:
    """Coefficients with a row for each feature and a column for each score.

    `departures` has each site's own intercept, slope and terms, which are added to the others.
    """

    intercept: Floats
    slope: Floats
    blend: Floats
    terms: Floats
    departures: Floats

    @staticmethod
    def mixed(parts: Sequence["Learned"], shares: Sequence[float] | Floats) -> "Learned":
        """Shares that add up to less than 1 shrink the correction."""
        fields = zip(*map(astuple, parts), strict=True)
        return Learned(*(np.tensordot(shares, np.array(field), 1) for field in fields))

    @property
    def by_site(self) -> Floats:
        return np.vstack([self.intercept, self.slope, self.terms]) + self.departures

    def links(self, features: Features) -> Floats:
        blended = np.einsum("vnk,vk->nk", features.changes, self.blend)
        moved = self.intercept + blended + features.terms @ self.terms
        sites = features.sites
        for site, rows in enumerate(rows_by_code(sites.codes, len(sites.names)) if sites else ()):
            own = self.departures[site]
            moved[rows] += own[0] + own[1] * features.links[rows] + features.terms[rows] @ own[2:]
        return features.links * (1 + self.slope) + moved


class Design:
    """`repairs` are the maps in force, and `usable` the columns that may have a term.

    `fallback` stands in for a target given as a profile.
    """

    def __init__(
        self,
        problem: Problem,
        scorer: Scorer,
        repairs: Plan,
        shifted: Collection[Name],
        usable: Collection[Name],
        fallback: Table,
    ) -> None:
        self._scorer, self._transports, self.repairs = scorer, problem.transports, repairs
        rows = (
            fallback if problem.target.sample is None else rows_of(problem.target, UNLABELLED_ROWS)
        )
        self.views, effects = self._choose_views(problem, shifted, rows)
        self._terms = _empty_terms(problem, usable, effects)
        links = scorer.output.links(scorer.scores(self.repairs.finish(rows)))
        self._shapes = self._prior_shapes(problem, rows, links)

    def features(self, rows: Table, sites: Levels | None) -> Features:
        def links(maps: Plan) -> Floats:
            return self._scorer.output.links(self._scorer.scores(maps.finish(rows)))

        base = links(self.repairs)
        changes = [
            links(self.repairs.viewed(self._transports.only(view.mapped).maps, view.repaired))
            - base
            for view in self.views
        ]
        terms = [
            term.look_up(rows, self.repairs.schema, shapes)
            for term, shapes in zip(self._terms, self._shapes, strict=True)
        ]
        return Features(
            base, np.reshape(changes, (-1, *base.shape)), np.hstack([base[:, :0], *terms]), sites
        )

    def correction(
        self, learned: Learned, views: Sequence[View], floor: float | None
    ) -> Correction:
        views = tuple(
            replace(v, weights=w) for v, w in zip(views, learned.blend, strict=True) if w.any()
        )
        tables = tuple(
            replace(self._terms[at], values=values.ravel())
            for at, values in self._values(learned, learned.terms).items()
        )
        used = self._transports.only(dict.fromkeys(name for view in views for name in view.mapped))
        transports = cast(Any, used.row_steps)
        return Correction(learned.intercept, learned.slope, views, tables, transports, floor)

    def at_sites(
        self, shared: Correction, learned: Learned, sites: Sequence[str], reaches_others: bool
    ) -> SiteCorrection:
        own = learned.departures
        values = np.concatenate([own[:, :2], *self._values(learned, own[:, 2:]).values()], axis=1)
        # Further digits are noise, and would be most of a saved file.
        places = DEPARTURE_DIGITS - int(np.log10(np.abs(values).max(initial=1e-100)))
        return SiteCorrection(shared, tuple(sites), values.round(places).ravel(), reaches_others)

    def _values(self, learned: Learned, coefficients: Floats) -> dict[int, Floats]:
        """The table that these coefficients give each term that was learned, by its place."""
        ends = np.cumsum([0, *(shapes.shape[1] for shapes in self._shapes)])
        return {
            at: shapes @ coefficients[..., start:end, :]
            for at, (shapes, start, end) in enumerate(
                zip(self._shapes, ends, ends[1:], strict=False)
            )
            if learned.terms[start:end].any() or learned.departures[:, 2 + start : 2 + end].any()
        }

    def _choose_views(
        self, problem: Problem, moved: Collection[Name], rows: Table
    ) -> tuple[list[View], dict[Name, float]]:
        """No repairs, every shifted column mapped, and then the columns whose maps matter most."""
        # Renaming some levels can leave a column's shares far off, so it stays a candidate.
        maps, declared = self.repairs.maps, self.repairs.declared
        numbers = self.repairs.only(
            n for n in maps if isinstance(maps[n], MapNumbers) or n in declared
        )
        shifted = [n for n in problem.most_shifted if n in moved and n not in numbers.maps]
        n_rows = min(VIEW_TRIAL_ROWS * 50 // max(len(shifted), 50), rows.n_rows)
        some = numbers.finish(rows.take(np.linspace(0, rows.n_rows - 1, n_rows).astype(np.intp)))
        trials = Trials(self._scorer, self._transports.only(shifted), some, 1)
        links = self._scorer.output.links
        base = links(trials.scores(frozenset()))
        effects = {
            name: float((links(scores) - base).std(axis=0).mean())
            for name, scores in zip(
                shifted, trials.scores_with_each(frozenset(), shifted), strict=True
            )
        }
        ranked = sorted(
            (name for name in shifted if effects[name] > 1e-9), key=lambda n: -effects[n]
        )
        unset = np.zeros(0)
        views = [View((), False, unset)] if maps.keys() - set(declared) else []
        views += [View(tuple(ranked), True, unset)] if len(ranked) > 1 else []
        views += [View((name,), True, unset) for name in ranked]
        return views[:MAX_VIEWS], effects

    def _prior_shapes(self, problem: Problem, rows: Table, links: Floats) -> list[Floats]:
        """For each term, a matrix whose columns are shapes that its table may take, as likely as
        they are large. Together they have a variance of 1 over the target.

        One shape is the column's own part in the model's score, which the labels may then turn
        up or down. Columns with a large part get more room.
        """
        if not self._terms:
            return []
        entries = [
            term.look_up(rows, self.repairs.schema, np.eye(term.n_entries)) for term in self._terms
        ]
        shapes = [_centred(_plain_shapes(t), e) for t, e in zip(self._terms, entries, strict=True)]
        features = np.hstack([e @ s for e, s in zip(entries, shapes, strict=True)])
        scatter = features.T @ features + 0.01 * len(features) * np.eye(features.shape[1])
        fit = np.linalg.solve(scatter, features.T @ (links - links.mean(axis=0)))
        fits = np.split(fit, np.cumsum([part.shape[1] for part in shapes])[:-1])
        own = [plain @ part for plain, part in zip(shapes, fits, strict=True)]
        sizes = np.array([_size(e @ part) for e, part in zip(entries, own, strict=True)]) + 1e-12
        shifts = np.array([problem.shifts[t.name] for t in self._terms]) + 1e-3
        shares = PRIOR_SHARES @ [
            claim / claim.sum() for claim in (np.ones(len(sizes)), sizes, shifts)
        ]
        return [
            np.hstack([plain, part[:, :8] / size]) * np.sqrt(share / 2)
            for plain, part, size, share in zip(shapes, own, sizes, shares, strict=True)
        ]


def usable_columns(problem: Problem) -> list[Name]:
    """Those that vary in the target, most shifted first. Later rows have other times."""
    source, target = problem.shown
    usable = [
        name
        for name, kind in source.schema.features.items()
        if name in problem.asked and kind in ("number", "category")
        and target[name].n_distinct + bool(target[name].missing) > 1
        and not is_identifier(name, source, target) and not is_counted_out(target[name])
        and name != problem.settings.time
    ]  # fmt: skip
    return sorted(usable, key=lambda name: -problem.shifts[name])[:MAX_USABLE_COLUMNS]


def _empty_terms(
    problem: Problem, usable: Collection[Name], effects: dict[Name, float]
) -> list[Term]:
    target, terms = problem.shown[1], []
    for name in sorted(usable, key=lambda n: (-effects.get(n, 0), -problem.shifts[n]))[:MAX_TERMS]:
        summary = target[name]
        if isinstance(summary, LevelProfile):
            terms.append(Term(name, None, summary.compressed(MAX_TERM_LEVELS).names, np.zeros(0)))
        else:
            terms.append(Term(name, _knots(summary), None, np.zeros(0)))
    return terms


def _knots(summary: NumberProfile) -> Floats:
    knots = np.unique(summary.quantiles(KNOT_RANKS))
    knots = knots if len(knots) > 1 else summary.values[:2]
    # A slope between closer knots would overflow.
    return knots[np.diff(knots, prepend=-np.inf) > 1 / LARGEST]


def _plain_shapes(term: Term) -> Floats:
    """Levels each move alone. Numbers have a trend, a step between each two knots, and a gap."""
    if term.knots is None:
        return np.eye(term.n_entries)[:, :-1]
    count = len(term.knots)
    steps = np.tri(count, count - 1, -1)
    shapes = np.zeros((count + 1, count + 1))
    shapes[:count, 0] = 3 * np.linspace(-0.5, 0.5, count)
    shapes[:count, 1:count] = (steps - steps.mean(axis=0)) * 2.4 / np.sqrt(count)
    shapes[count, count] = 1.5
    return shapes


def _centred(shapes: Floats, entries: Floats) -> Floats:
    """Shapes with mean 0 over the rows, and a variance of at most 1 together."""
    centred = shapes - entries.mean(axis=0) @ shapes
    varied = centred[:, (entries @ centred).std(axis=0) > 1e-9]
    return varied / max(_size(entries @ varied), 0.5)


def _size(features: Floats) -> float:
    return float(np.sqrt(np.square(features).sum(axis=1).mean()))
