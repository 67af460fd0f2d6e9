"""A correction whose coefficients differ from site to site."""

from functools import cached_property

import numpy as np

from sourceward._data.levels import positions
from sourceward._data.schema import Schema
from sourceward._runtime.steps.correction import Correction
from sourceward._runtime.steps.expressions import Constant, Entry, choose, lookup
from sourceward._runtime.steps.score_expressions import Scores, ScoreScope
from sourceward._runtime.steps.step import ScoreStep, Scoring
from sourceward._value import Floats, require


class SiteCorrection(ScoreStep, frozen=True, tag="site_correction"):
    """For each of `sites`, `departures` holds what is added to the `shared` intercept, to its slope
    and to its terms' values. Other sites get the shared part if it `reaches_others`, or else none.
    """

    shared: Correction
    sites: tuple[str, ...]
    departures: Floats
    reaches_others: bool

    def __post_init__(self) -> None:
        size = len(self.sites) * sum(map(len, self._parts))
        require(len(self.departures) == size and not self.shared.views, "sites do not match")

    @cached_property
    def _parts(self) -> list[Floats]:
        return [self.shared.intercept, self.shared.slope, *(t.values for t in self.shared.terms)]

    @cached_property
    def _position(self) -> dict[str, int]:
        return positions(self.sites)

    @cached_property
    def tables(self) -> list[Floats]:
        """The intercepts, the slopes and each term's values, shaped (sites, entries, scores).

        One more site at the end stands for the others.
        """
        shared, width = np.concatenate(self._parts), len(self.shared.slope)
        whole = np.vstack([self.departures.reshape(-1, len(shared)) + shared, shared])
        parts = np.split(whole, np.cumsum([len(part) for part in self._parts])[:-1], axis=1)
        return [np.ascontiguousarray(part).reshape(len(whole), -1, width) for part in parts]

    def apply(self, scores: Floats, scoring: Scoring) -> Floats:
        assert scoring.sites is not None
        others, (intercepts, slopes, *values) = len(self.sites), self.tables
        places = scoring.sites.places(self._position, others, others)
        links = scoring.output.links(scores)
        total = links + intercepts[places, 0] + slopes[places, 0] * links
        for term, tables in zip(self.shared.terms, values, strict=True):
            total += term.look_up_in(tables, places, scoring.repaired, scoring.schema)
        corrected = self.shared.with_trees(total, scoring)
        return np.where((self.reaches_others | (places < others))[:, None], corrected, scores)

    def lower(self, scores: Scores, scope: ScoreScope) -> Scores:
        assert scope.site is not None
        others, (intercepts, slopes, *values) = len(self.sites), self.tables
        place = lookup(scope.site, self._position, Constant("integer", others), missing=others)
        lines = [
            link * Entry("number", place, 1 + slopes[:, 0, at])
            + Entry("number", place, intercepts[:, 0, at])
            for at, link in enumerate(scope.links(scores))
        ]
        terms = zip(self.shared.terms, values, strict=True)
        parts = [lines, *(term.lower(scope.repaired, tables, place) for term, tables in terms)]
        corrected = self.shared.lower_sum(parts, scope)
        if self.reaches_others:
            return corrected
        is_known = place.combined("at_most", others - 1)
        return [choose(is_known, new, old) for new, old in zip(corrected, scores, strict=True)]

    def check(self, schema: Schema, width: int) -> None:
        self.shared.check(schema, width)

    def describe(self) -> str:
        return self.shared.describe()
