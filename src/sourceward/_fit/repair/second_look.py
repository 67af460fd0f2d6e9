"""A declared repair may be wrong, or only a part of what its column needs."""

import warnings

from sourceward._data.schema import Name
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.search import Repairs, find_repairs
from sourceward._runtime.fitted import Suggestion
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.convert import Apply, Convert
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.rename import From, Keep
from sourceward._runtime.steps.transport import Transport


def faults_left(repairs: Repairs, declared: Declared) -> dict[Name, Suggestion]:
    """What the detectors find in declared columns once those are repaired.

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
    settled = {*plan.declared, *repairs.maps, *repairs.suggested}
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
        is_converted = any(isinstance(repair, Convert | Apply) for repair in own)
        unfounded = (From, Convert, Apply, Transport) if is_converted else From
        if more and not any(isinstance(repair, unfounded) for repair in more):
            found[name] = Suggestion.of(f"after the declared repairs: {again.reasons[name]}", more)
    return found


def _chain(repairs: Repairs, name: Name) -> list[Repair]:
    plan = repairs.plan_with()
    suggested = repairs.suggested[name].suggested if name in repairs.suggested else ()
    return [*plan.repairs_of(name), *suggested]
