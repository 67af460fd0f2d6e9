"""Declared repairs that are not for the rows at hand, or are only a part of what a column needs."""

import warnings
from typing import Any

from sourceward._data.column_profile import NumberProfile, distance
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._errors import MendedFeedError, listed
from sourceward._fit.problem import Problem
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.findings import stated_units
from sourceward._fit.repair.search import Repairs, find_repairs
from sourceward._runtime.fitted import Suggestion
from sourceward._runtime.forms import ALIKE, APART, IMPOSSIBLE_SHARE, in_range_of
from sourceward._runtime.mended import repaired_column
from sourceward._runtime.steps import Repair, Stage, within
from sourceward._runtime.steps.convert import Apply, Convert
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.piecewise import Cut, Interpolate
from sourceward._runtime.steps.rename import From, Keep
from sourceward._runtime.steps.transport import Transport


def faults_left(repairs: Repairs, declared: Declared) -> dict[Name, Suggestion]:
    """What the judge finds in declared columns once those are repaired.

    It is never applied, even with labels, or no one could overrule a part of a column's repairs.
    """
    problem = repairs.problem
    plan, settings = problem.plan, problem.settings
    names = [
        name
        for name in plan.declared
        if plan.origins.get(name) is not None
        and name not in repairs.maps
        and Keep() not in declared.chains[name]
    ]
    if not names or settings.strategy != "auto" or settings.score_column is not None:
        return {}
    # The sound columns stay open, since they show how far a sound one moves.
    settled = {*plan.declared, *problem.settled, *repairs.maps, *repairs.suggested}
    settled |= {step.column for step in repairs.last_steps}
    kept = Declared(plan.schema, {name: [Keep()] for name in settled.difference(names)})
    with warnings.catch_warnings(action="ignore"):  # The first look gave them.
        again = find_repairs(problem.source, problem.target, settings, kept)
    found = {}
    for name in names:
        own = declared.chains[name]
        more = [r for r in _chain(again, name) if not (r == Fill() and r in own)]
        # This look knows columns by the model's names, so it cannot say where one is from. And a
        # conversion moves cells off the source's grid, which would pass for a sign of another.
        is_converted = any(
            isinstance(repair, Convert | Apply | Cut | Interpolate) for repair in own
        )
        unfounded = (From, Convert, Apply, Transport) if is_converted else From
        if more and not any(isinstance(repair, unfounded) for repair in more):
            found[name] = Suggestion.of(f"after the declared repairs: {again.reasons[name]}", more)
    return found


def _chain(repairs: Repairs, name: Name) -> list[Repair]:
    plan = repairs.plan
    suggested = repairs.repairs_of(repairs.suggested[name]) if name in repairs.suggested else ()
    return [*plan.repairs_of(name), *suggested]


def refuse_stale_repairs(problem: Problem) -> None:
    """A declared repair outlives its fault when it is passed on from one fit to the next."""
    if problem.settings.force:
        return
    if stale := stale_repairs(problem):
        raise MendedFeedError(
            f"Column {listed(stale)} is in the source's form as it arrives, and its declared "
            "repair would spoil it. If the feed has been mended, drop that repair from "
            "`repairs=`. To apply it all the same, pass `force=True`."
        )


def stale_repairs(problem: Problem) -> list[Name]:
    return [name for name in problem.plan.told if _is_stale(problem, name)]


def _is_stale(problem: Problem, name: Name) -> bool:
    plan, arriving = problem.plan, problem.as_read.profile.by_name
    own = name if name in arriving and name not in plan.readers else plan.origins.get(name)
    if own is None or name not in plan.adapted or name in problem.must_map:
        return False
    # A feed that was mended would not go on stating other units.
    if (units := stated_units(plan, name)).target and units.conversions:
        return False
    source, as_is = problem.source.profile[name], arriving[own]
    if type(as_is) is not type(source) or not (source and source.total and as_is and as_is.total):
        return False
    if isinstance(as_is, NumberProfile) and _spares_only_some(problem, name, as_is):
        return True
    before = distance(source, as_is)
    return before <= APART and problem.shifts[name] >= before + APART + ALIKE


def _spares_only_some(problem: Problem, name: Name, arriving: NumberProfile) -> bool:
    """Many cells are sound by the repair's own word, and it would change others that could be."""
    steps: list[Any] = problem.plan.steps_once_read(name, Stage.PREPARE)
    if len(steps) != 1 or not getattr(steps[0], "spare", None):
        return False
    values, weights = arriving.values, arriving.weights + arriving.gaps
    is_spared = within(values, steps[0].spare)
    could_be_sound = in_range_of(values, problem.source.profile[name])
    is_spoiled = could_be_sound & ~is_spared & (steps[0](values) != values)
    return bool(weights[is_spared].sum() >= IMPOSSIBLE_SHARE * weights.sum() and is_spoiled.any())


def in_the_sources_form(repairs: Repairs, labelled: Table) -> list[Name]:
    """The repaired columns that these rows hold as they were before the feed broke."""
    problem = repairs.problem
    plan, arriving = repairs.plan, problem.as_read.profile
    columns = (
        repaired_column(
            plan, name, problem.source.profile[name], problem.target.profile[name], arriving.by_name
        )
        for name in plan.adapted
    )
    return [c.name for c in columns if c and (found := c.mended(labelled)) and found.n_spoiled]
