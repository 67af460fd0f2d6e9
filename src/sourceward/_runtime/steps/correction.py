"""The score steps: corrections learned from labels, and a monotone map. The model stays frozen.

A correction works on the link scale. With z the score of the repaired row, it gives

    z + intercept + slope * z + sum over views of weight * (view's score - z) + sum of terms + trees

A view is the row with other maps applied, and costs one model call. A term is a look-up table of
one column. Trees read several, once those are repaired.
Every coefficient has an entry for each score column.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.levels import Codes, positions
from sourceward._data.schema import Name, Schema
from sourceward._data.table import Table
from sourceward._models.outputs import Output
from sourceward._runtime.expressions import (
    Constant,
    Entry,
    Expression,
    Piecewise,
    Scope,
    Scores,
    ScoreScope,
    choose,
    lookup,
    summed,
)
from sourceward._runtime.maps import NumberMap
from sourceward._runtime.steps import RowStep, ScoreStep, Scoring
from sourceward._runtime.steps.fill import Stack, Tree
from sourceward._runtime.steps.transport import MapLevels, MapNumbers
from sourceward._value import Floats, Value, require

FINEST = 1e-15


class View(Value, frozen=True):
    """The row with `mapped` columns transported. Other columns are repaired if `repaired`."""

    mapped: tuple[Name, ...]
    repaired: bool
    weights: Floats


class Term(Value, frozen=True):
    """A value at each knot, interpolated, or at each level; then one for anything else.

    For levels, the last entry serves other levels and the one before it missing cells.
    `values` holds the entries one after another.
    """

    name: Name
    knots: Floats | None
    levels: tuple[str, ...] | None
    values: Floats

    def __post_init__(self) -> None:
        require((self.knots is None) != (self.levels is None), "a term needs knots or levels")
        sorted_knots = self.knots is None or (len(self.knots) and (np.diff(self.knots) > 0).all())
        require(sorted_knots and len(self.values) % self.n_entries == 0, "a term is malformed")

    @property
    def n_entries(self) -> int:
        return len(self.levels or ()) + 2 if self.knots is None else len(self.knots) + 1

    @cached_property
    def _position(self) -> dict[str, int]:
        return positions(self.levels or ())

    def look_up(self, table: Table, schema: Schema, entries: Floats | None = None) -> Floats:
        """Each row's value, from this term's entries or from others of the same layout."""
        entries = self.values.reshape(self.n_entries, -1) if entries is None else entries
        if self.knots is None:
            levels = table.feature_levels(self.name, schema)
            return entries[levels.lookup(self._position, -1, -2)].take(levels.codes, axis=0)
        cells = table.measured(schema.types[self.name])
        found = np.array([np.interp(cells, self.knots, column) for column in entries[:-1].T]).T
        if (is_missing := np.isnan(cells)).any():
            found[is_missing] = entries[-1]
        return found

    def of_one_row(self, table: Table, schema: Schema) -> float:
        """The same for one row and one score, at a fraction of NumPy's cost for each call."""
        knots, values = self._lists
        cell: Any = table.first_cell(self.name, schema)
        if self.knots is None:
            return values[-2 if cell is None else self._position.get(cell, -1)]
        if math.isnan(cell) or cell == schema.types[self.name].missing_marker:
            return values[-1]
        at = bisect_right(knots, cell) - 1
        if not 0 <= at < len(knots) - 1:
            return values[max(at, 0)]
        slope = (values[at + 1] - values[at]) / (knots[at + 1] - knots[at])
        return slope * (cell - knots[at]) + values[at]

    @cached_property
    def _lists(self) -> tuple[list[float], list[float]]:
        return [] if self.knots is None else self.knots.tolist(), self.values.tolist()

    def look_up_in(self, tables: Floats, which: Codes, table: Table, schema: Schema) -> Floats:
        """The same, where each row has its own one of several `tables` of entries."""
        entries, starts = tables.reshape(-1, tables.shape[2]), which * self.n_entries
        if self.knots is None:
            count = self.n_entries
            levels = table.feature_levels(self.name, schema)
            return entries[starts + levels.places(self._position, count - 1, count - 2)]
        cells, count = table.measured(schema.types[self.name]), len(self.knots)
        place = np.where(np.isnan(cells), count, np.interp(cells, self.knots, np.arange(count)))
        whole = place.astype(np.intp)
        low = entries.take(starts + whole, axis=0)
        high = entries.take(starts + whole + 1, axis=0, mode="clip")
        return np.asarray(low + (place - whole)[:, None] * (high - low))

    def lower(self, scope: Scope, tables: Floats | None = None, which: Any = None) -> Scores:
        """Each score's value, as `look_up` gives it; or with `tables`, as `look_up_in` does."""
        count = self.n_entries
        entries = np.reshape(
            self.values if tables is None else tables, (-1, len(self.values) // count)
        )
        if self.knots is None:
            others = Constant("integer", count - 1)
            place = lookup(scope[self.name], self._position, others, missing=count - 2)
            at = place if which is None else which * count + place
            return [Entry("number", at, column) for column in entries.T]
        cell, line = scope.as_number(self.name), NumberMap(self.knots, np.arange(count - 1.0))
        is_unknown = cell.is_unknown(scope.schema.types[self.name].missing_marker)
        way = choose(is_unknown, Constant("number", count - 1.0), Piecewise("number", cell, line))
        whole = way.floor()
        at = (
            whole.converted("integer")
            if which is None
            else which * count + whole.converted("integer")
        )
        rises, part = np.diff(entries, axis=0, append=entries[-1:]), way - whole
        return [
            Entry("number", at, low) + part * Entry("number", at, rise)
            for low, rise in zip(entries.T, rises.T, strict=True)
        ]


class Forest(Value, frozen=True):
    """`start` plus the trees' answers. An input is a number column, or a category's term."""

    inputs: tuple[Name | Term, ...]
    trees: tuple[Tree, ...]
    start: float

    def __post_init__(self) -> None:
        require(all(t.features.max() < len(self.inputs) for t in self.trees), "an input is unknown")
        tables = (term for term in self.inputs if isinstance(term, Term))
        require(all(len(t.values) == t.n_entries for t in tables), "an input is malformed")

    @staticmethod
    def cells(column: Name | Term, table: Table, schema: Schema) -> Floats:
        if isinstance(column, Term):
            return column.look_up(table, schema)[:, 0]
        return table.measured(schema.types[column])

    def links(self, table: Table, schema: Schema) -> Floats:
        cells = (self.cells(column, table, schema) for column in self.inputs)
        matrix = np.column_stack([np.zeros((table.n_rows, 0)), *cells])
        if not self.trees:
            return np.full(table.n_rows, self.start)
        return self._stack.summed(matrix, self.start)

    @cached_property
    def _stack(self) -> Stack:
        return Stack(self.trees)

    def lower(self, scope: Scope) -> Expression:
        def cell(column: Name | Term) -> Expression:
            if isinstance(column, Term):
                return column.lower(scope)[0]
            return scope.measured(column)

        cells, leaf = list(map(cell, self.inputs)), partial(Constant, "number")
        return summed([leaf(self.start), *(tree.lower(cells, leaf) for tree in self.trees)])

    def scaled(self, share: float) -> "Forest":
        trees = (
            replace(tree, values=np.where(tree.features < 0, share, 1) * tree.values)
            for tree in self.trees
        )
        return Forest(self.inputs, tuple(trees), share * self.start)


class Correction(ScoreStep, frozen=True, tag="correction"):
    """`floor` keeps a regression of counts or prices from going negative.

    `forests` holds one for each score, or none.
    """

    intercept: Floats
    slope: Floats
    views: tuple[View, ...] = ()
    terms: tuple[Term, ...] = ()
    transports: tuple[MapNumbers | MapLevels, ...] = ()
    floor: float | None = None
    forests: tuple[Forest, ...] = ()

    def __post_init__(self) -> None:
        widths = {len(self.intercept), len(self.slope), *(len(view.weights) for view in self.views)}
        widths |= {len(term.values) // term.n_entries for term in self.terms}
        widths |= {len(self.forests)} - {0}
        require(len(widths) == 1, "lengths differ")
        known = {step.column for step in self.transports}
        require(all(known.issuperset(view.mapped) for view in self.views), "a view lacks a map")

    def check(self, schema: Schema, width: int) -> None:
        require(len(self.slope) == width, "the correction does not fit")
        for step in self.transports:
            step.check(schema)
        for read in (*self.terms, *(column for forest in self.forests for column in forest.inputs)):
            name, levels = (read.name, read.levels) if isinstance(read, Term) else (read, None)
            kind = "number" if levels is None else "category"
            require(schema.features.get(name) == kind, "a term does not fit its column")

    def apply(self, scores: Floats, scoring: Scoring) -> Floats:
        output, transports = scoring.output, {step.column: step for step in self.transports}
        links = output.links(scores)
        total = links + self.intercept + self.slope * links
        for view in self.views:
            viewed = scoring.scores_with({n: transports[n] for n in view.mapped}, view.repaired)
            total += view.weights * (output.links(viewed) - links)
        if total.size == 1:
            one = total.item()
            for term in self.terms:
                one += term.of_one_row(scoring.prepared, scoring.schema)
            return self.with_trees(np.array([[one]]), scoring)
        for term in self.terms:
            total += term.look_up(scoring.prepared, scoring.schema)
        return self.with_trees(total, scoring)

    def with_trees(self, links: Floats, scoring: Scoring) -> Floats:
        """The scores, from links that lack only the trees."""
        for at, forest in enumerate(self.forests):
            links[:, at] += forest.links(scoring.repaired, scoring.schema)
        bounded = links if self.floor is None else np.maximum(links, self.floor)
        return scoring.output.from_links(bounded)

    def lower(self, scores: Scores, scope: ScoreScope) -> Scores:
        pairs = zip(scope.links(scores), self.slope.tolist(), self.intercept.tolist(), strict=True)
        lines = [link * (1 + slope) + intercept for link, slope, intercept in pairs]
        return self.lower_sum([lines, *(term.lower(scope.prepared) for term in self.terms)], scope)

    def lower_sum(self, parts: Sequence[Scores], scope: ScoreScope) -> Scores:
        """The same as `with_trees`, for links that are the sums of these parts."""
        trees = [[forest.lower(scope.repaired) for forest in self.forests]] if self.forests else []
        links = [summed(own) for own in zip(*parts, *trees, strict=True)]
        floor = self.floor
        return scope.from_links(
            [a if floor is None else a.combined("greatest", floor) for a in links]
        )

    def describe(self) -> str:
        return "the scores are corrected from the labels"

    @property
    def prepared_columns(self) -> Sequence[Name]:
        return [term.name for term in self.terms]

    @property
    def row_steps(self) -> Sequence[RowStep]:
        return self.transports

    @property
    def model_calls(self) -> int:
        return len(self.views)


class SiteCorrection(ScoreStep, frozen=True, tag="site_correction"):
    """A correction whose coefficients differ from site to site.

    For each of `sites`, `departures` holds what is added to the `shared` intercept, to its slope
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


class MapScores(ScoreStep, frozen=True, tag="map_scores"):
    """A monotone map of a model's one score, on the scale of its link."""

    map: NumberMap

    def apply(self, scores: Floats, scoring: Scoring) -> Floats:
        return self.mapped(scores, scoring.output)

    def mapped(self, scores: Floats, output: Output) -> Floats:
        return output.from_links(self.map(fine_links(output, scores))[:, None])

    def lower(self, scores: Scores, scope: ScoreScope) -> Scores:
        mapped: Expression = Piecewise("number", scope.links(scores, FINEST)[0], self.map)
        return scope.from_links([mapped.rounded() if self.map.whole else mapped])

    def describe(self) -> str:
        return "the scores are rescaled"

    def check(self, schema: Schema, width: int) -> None:
        require(width == 1, "the score map does not fit")


def fine_links(output: Output, scores: Floats) -> Floats:
    """With hardly any clipping, which would tie the surest rows."""
    return output.links(scores, least=FINEST)[:, 0]
