"""What a candidate correction is, and what it learns from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from sourceward._data.levels import Levels
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._fit.labelled import Index
from sourceward._fit.loss import Loss
from sourceward._fit.problem import Problem
from sourceward._fit.splitters import Splitter
from sourceward._runtime.steps.correction import Correction, Forest, SiteCorrection, Term
from sourceward._runtime.steps.fill import Tree
from sourceward._value import Floats

AnyCorrection = Correction | SiteCorrection


@dataclass(frozen=True)
class TrainingSet:
    """The labelled rows, and all else that a candidate may learn from.

    Attributes
    ----------
    prepared, repaired : the rows before and after any maps and fills. Terms read the first, and
        trees the second.
    links : (rows, scores), the model's for the repaired rows
    columns : those that a correction may read, with the most shifted first
    unlabelled, unlabelled_links : prepared rows of the target, and the model's links for them
    """

    problem: Problem
    prepared: Table
    repaired: Table
    links: Floats
    loss: Loss
    splitter: Splitter
    sites: Levels | None
    columns: Sequence[Name]
    unlabelled: Table
    unlabelled_links: Floats

    def moves(self, step: AnyCorrection) -> Floats:
        """What the step adds to each labelled row's links."""
        schema, shared = self.problem.plan.schema, _shared(step)
        if isinstance(step, SiteCorrection) and self.sites:
            at, (intercepts, slopes, *tables) = self.sites.codes, step.tables
            moves = intercepts[at, 0] + slopes[at, 0] * self.links
            for term, own in zip(shared.terms, tables, strict=True):
                moves += term.look_up_in(own, at, self.prepared, schema)
        else:
            terms = (term.look_up(self.prepared, schema) for term in shared.terms)
            moves = sum(terms, shared.intercept + shared.slope * self.links)
        for score, forest in enumerate(shared.forests):
            moves[:, score] += forest.links(self.repaired, schema)
        return moves


class Candidate(ABC):
    """A way of correcting the scores. Every subclass is tried, just by being defined.

    A candidate fits, and decides nothing: the selector gives it as much weight as held-out rows
    back. It returns a step of the runtime, so it is served, saved and exported with no more code.
    """

    def __init__(self, data: TrainingSet) -> None:
        self.data = data

    @classmethod
    def propose(cls, data: TrainingSet) -> Sequence["Candidate"]:
        """Its variants for these rows: none if it does not apply."""
        return [cls(data)]

    @abstractmethod
    def fit(self, rows: Index) -> AnyCorrection:
        """From these labelled rows alone. A site's step lists all of `data.sites.names`."""

    def note(self, weight: float) -> str | None:
        """What the user should know, if it ships with this weight."""
        return None


def blend(steps: Sequence[AnyCorrection], weights: Sequence[float] | Floats) -> AnyCorrection:
    """One step that moves the links by the weighted sum of what these do."""
    used = [(step, weight) for step, weight in zip(steps, weights, strict=True) if weight]
    sites = next((step.sites for step in steps if isinstance(step, SiteCorrection)), ())
    # The intercept, the slope and each distinct table, shaped (1 + sites, values).
    line = np.zeros((2, 1 + len(sites), len(_shared(steps[0]).slope)))
    tables: dict[object, tuple[Term, Floats]] = {}
    forests: list[list[Forest]] = []
    for step, weight in used:
        shared = _shared(step)
        parts = [shared.intercept, shared.slope, *(term.values for term in shared.terms)]
        whole = np.vstack([np.concatenate(parts), np.zeros((len(sites), sum(map(len, parts))))])
        if isinstance(step, SiteCorrection):
            whole[1:] = step.departures.reshape(len(sites), -1)
        intercept, slope, *values = np.split(weight * whole, np.cumsum([*map(len, parts)])[:-1], 1)
        line += intercept, slope
        for term, own in zip(shared.terms, values, strict=True):
            layout = term.name, term.levels, None if term.knots is None else term.knots.tobytes()
            tables[layout] = term, own + tables.get(layout, (term, 0))[1]
        forests += [[forest.scaled(weight) for forest in shared.forests]] if shared.forests else []
    step = as_step(line[0], line[1], list(tables.values()), sites)
    joined = tuple(map(_joined, zip(*forests, strict=True)))
    return with_shared(step, forests=joined)


def as_step(
    intercept: Floats, slope: Floats, tables: Sequence[tuple[Term, Floats]], sites: Sequence[str]
) -> AnyCorrection:
    """Each array is shaped (1 + sites, ...): the shared values, and then each site's departures."""
    terms = tuple(replace(term, values=values[0].ravel()) for term, values in tables)
    shared = Correction(intercept[0], slope[0], terms=terms)
    if not sites:
        return shared
    parts = (own[1:].reshape(len(sites), -1) for own in (intercept, slope, *(v for _, v in tables)))
    return SiteCorrection(shared, tuple(sites), np.hstack(list(parts)).ravel(), True)


def with_shared(
    step: AnyCorrection, offset: Floats | float = 0.0, **fields: object
) -> AnyCorrection:
    """With `offset` added to the intercept of its shared part, and with these fields of that."""
    shared = replace(_shared(step), intercept=_shared(step).intercept + offset, **fields)
    return replace(step, shared=shared) if isinstance(step, SiteCorrection) else shared


def _shared(step: AnyCorrection) -> Correction:
    return step.shared if isinstance(step, SiteCorrection) else step


def _joined(forests: Sequence[Forest]) -> Forest:
    inputs: list[Name | Term] = []
    trees: list[Tree] = []
    for forest in forests:
        trees += (
            replace(t, features=t.features + len(inputs) * (t.features >= 0)) for t in forest.trees
        )
        inputs += forest.inputs
    return Forest(tuple(inputs), tuple(trees), sum(forest.start for forest in forests))
