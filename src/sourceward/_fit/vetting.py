"""Whether the labelled rows are like the target, which all that they teach takes for granted."""

from dataclasses import dataclass, replace

import numpy as np

from sourceward._data.column_profile import (
    NumberProfile,
    Summary,
    chance_distance,
    distance,
    profile_numbers,
)
from sourceward._data.domain import rows_of
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._data.table_profile import FEWEST_ROWS, effective_rows, is_identifier, profile_table
from sourceward._errors import listed, warn
from sourceward._fit.evidence import Supervision
from sourceward._fit.labelled import Labelled, unusable_because, with_copies_grouped
from sourceward._fit.metrics import Metric
from sourceward._fit.problem import SHIFT_RISK, Problem
from sourceward._fit.repair.detectors.evidence import FEWEST_CELLS
from sourceward._fit.repair.search import Repairs
from sourceward._fit.repair.second_look import in_the_sources_form
from sourceward._fit.repair.suggestions import try_suggestions
from sourceward._fit.scorer import Scorer, baseline_notes, unadapted_scores
from sourceward._models.black_box import BlackBox
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE
from sourceward._runtime.maps import RowHash
from sourceward._runtime.plan import Plan

# A smaller distance changes little, however many rows show it.
NOTABLE = 0.2
MOSTLY = 0.5
MOST_TRIED = 20


@dataclass(frozen=True)
class Unlikeness:
    """It is `disqualifying` if the rows are measured otherwise than the target's."""

    sentence: str
    disqualifying: bool = False


def unlikeness(repairs: Repairs, supervision: Supervision) -> Unlikeness | None:
    problem, labelled = repairs.problem, supervision.labelled
    schema, outcomes = problem.plan.schema, labelled.outcomes
    own = profile_table(labelled.rows.by_column(), schema, outcomes.weights)
    n_rows = min(outcomes.n_groups, effective_rows(own))
    peers = _of_the_same_time(problem, labelled.times)
    target = (peers or problem).target.profile
    risk = SHIFT_RISK / (len(schema.features) + 1)

    def excess(ours: Summary, theirs: Summary, their_rows: float) -> float:
        filled = n_rows * (1 - ours.missing_share)
        least = max(chance_distance(theirs, their_rows, filled, risk), NOTABLE)
        return distance(ours, theirs) - least

    excesses = {
        name: excess(own[name], target[name], effective_rows(target, name))
        for name, kind in schema.features.items()
        if kind in ("number", "category") and not is_identifier(name, target)
        and name != problem.settings.time
    }  # fmt: skip
    moved = sorted((n for n in excesses if excesses[n] > 0), key=lambda n: -excesses[n])
    # Rows in other units can lie beyond every split of a tree, so the source's are tried.
    known = rows_of(problem.source, ROWS_TO_DESCRIBE) if moved else labelled.rows
    is_unknown = problem.settings.score_column is not None
    read = [n for n in moved[:MOST_TRIED] if is_unknown or supervision.scorer.reads(known, n)]
    if foreign := [name for name in read if _is_measured_otherwise(repairs, name, own[name])]:
        return Unlikeness(in_other_units(foreign), disqualifying=True)
    if peers is None:
        return None
    what = listed(read)
    if peers.target.sample is not None:
        scorer, rows = supervision.scorer, rows_of(peers.target, ROWS_TO_DESCRIBE)
        theirs = profile_numbers(scorer.output.headline(scorer.scores(rows)))
        ours = profile_numbers(
            scorer.output.headline(scorer.scores(labelled.rows)), outcomes.weights
        )
        if excess(ours, theirs, rows.n_rows) > 0:
            what = " and ".join(filter(None, [what, "the model's scores"]))
    if not what:
        return None
    return Unlikeness(
        f"The labelled rows differ from the target in {what}, as rows from one stretch of time or "
        "from alerts alone would. What they teach may not hold for the rest. Label a random "
        "sample, or say how they were chosen with `sample_weight=` or `time=`."
    )


def foreignness(repairs: Repairs, prepared: Table) -> str | None:
    """The same doubt, for the repaired columns alone, with no call of the model."""
    schema = repairs.problem.plan.schema
    names = [n for n in schema.features if n in schema.types and repairs.changes(n)]
    if prepared.n_rows < FEWEST_CELLS or not names:
        return None
    own = profile_table(prepared, schema.select(names, "the labelled rows"))
    foreign = [n for n in names if own[n] and _is_measured_otherwise(repairs, n, own[n])]
    return in_other_units(foreign) if foreign else None


def in_other_units(names: list[Name]) -> str:
    return (
        f"In the labelled rows, {listed(names)} holds values that the target does not, as if in "
        "other units or codes. Give labelled rows as they arrive in the target."
    )


def _of_the_same_time(problem: Problem, times: np.ndarray | None) -> Problem | None:
    """Labels come late, so only the target's rows of their own time should resemble them."""
    arriving = problem.arriving
    if times is None:
        return problem
    if arriving.carried is None:
        return None
    within = np.flatnonzero((times.min() <= arriving.carried) & (arriving.carried <= times.max()))
    if len(within) < FEWEST_ROWS:
        return None
    if len(within) == len(arriving.carried):
        return problem
    return Problem(problem.source, arriving.part(within), problem.settings, problem.plan)


def _is_measured_otherwise(repairs: Repairs, name: Name, labelled: Summary) -> bool:
    """Unlike the target, and not because these rows are from the source's time or one between."""
    problem = repairs.problem
    source, target = problem.source.profile[name], problem.target.profile[name]
    if _share_outside(labelled, target) <= MOSTLY:
        return False
    if repairs.changes(name):
        return True
    if _share_outside(labelled, source) <= MOSTLY:
        return False
    if not isinstance(labelled, NumberProfile):
        return _share_outside(target, source) <= MOSTLY
    first, middle, last = (summary.quantiles([0.5])[0] for summary in (source, labelled, target))
    return not min(first, last) <= middle <= max(first, last)


def _share_outside(summary: Summary, other: Summary) -> float:
    if not (summary.n_distinct and other.n_distinct):
        return 0.0
    if isinstance(summary, NumberProfile) and isinstance(other, NumberProfile):
        below, reached = summary.rank_interval_of(other.values[[0, -1]])
        return float(below[0] + 1 - reached[1])
    assert not isinstance(summary, NumberProfile) and not isinstance(other, NumberProfile)
    return float(1 - summary.shares_of(other.names).sum() - other.unlisted / other.total)


def scorer_after(repairs: Repairs, model: BlackBox) -> Scorer:
    problem = repairs.problem
    completion = Plan(problem.plan.schema, RowHash(problem.seed), tuple(repairs.last_steps))
    return Scorer(model, completion, problem.source.profile)


def supervise(
    repairs: Repairs, model: BlackBox, labelled: Labelled, metric: Metric
) -> tuple[Supervision | None, str | None]:
    """Or None, and why the labels are not used. `labelled` holds rows as they arrive."""

    def as_repaired() -> tuple[Supervision, bool]:
        scorer, plan = scorer_after(repairs, model), repairs.problem.plan
        # Under the other strategies, maps that are yet to be chosen may be what the model needs.
        is_settled, maps = repairs.problem.settings.strategy == "auto", repairs.problem.transports
        whole = repairs.plan_with(
            [] if is_settled else [maps[n] for n in repairs.problem.undeclared]
        )
        frozen, is_bare = unadapted_scores(whole, model, labelled.rows)
        if is_bare and not (plan.adapted or repairs.last_steps):
            scorer.remember(labelled.rows, frozen)
        prepared = replace(labelled, rows=plan.prepare(labelled.rows))
        return Supervision(scorer, prepared, metric, frozen), is_bare

    if obstacle := unusable_because(labelled.outcomes, model.output):
        return _unused(obstacle)
    arriving = repairs.problem.arriving
    labelled, notes = with_copies_grouped(
        labelled, arriving.profile.schema, rows_of(arriving, ROWS_TO_DESCRIBE)
    )
    if obstacle := unusable_because(labelled.outcomes, model.output):
        return _unused(" ".join([*notes, obstacle]))
    if early := in_the_sources_form(repairs, labelled.rows):
        return _unused(in_other_units(early))
    supervision, is_bare = as_repaired()
    if unlike := unlikeness(repairs, supervision):
        if unlike.disqualifying:
            return _unused(unlike.sentence)
        warn(unlike.sentence)
        notes.append(unlike.sentence)
    if repairs.suggested:
        try_suggestions(repairs, model, labelled, metric)
        supervision, is_bare = as_repaired()
    repairs.notes += [*notes, *baseline_notes(repairs.problem.plan, is_bare)]
    return replace(supervision, is_typical=not unlike), None


def vet_repairs(
    repairs: Repairs, model: BlackBox, labelled: Labelled, metric: Metric
) -> str | None:
    """Let a site's labels test its suggestions. Gives the reason, if they must not be used."""
    plan = repairs.problem.plan
    if not (plan.adapted or repairs.maps or repairs.last_steps or repairs.suggested):
        return None
    early = in_the_sources_form(repairs, labelled.rows)
    if (
        sentence := in_other_units(early)
        if early
        else foreignness(repairs, plan.prepare(labelled.rows))
    ):
        return f"{sentence} The labels were not used."
    if not unusable_because(labelled.outcomes, model.output):
        try_suggestions(repairs, model, labelled, metric)
    return None


def _unused(obstacle: str) -> tuple[None, str]:
    warn(sentence := f"{obstacle} The labels were not used.")
    return None, sentence
