"""Whether the labelled rows may be learned from: enough of them, and like the target."""

from dataclasses import replace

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
from sourceward._data.table_profile import FEWEST_ROWS, effective_rows, is_identifier, profile_table
from sourceward._errors import listed, warn
from sourceward._fit.evidence import Validation
from sourceward._fit.labelled import Labelled, unusable_because, with_copies_grouped
from sourceward._fit.problem import SHIFT_RISK, Problem
from sourceward._fit.repair.codes import FEWEST_CELLS
from sourceward._fit.repair.search import Repairs
from sourceward._fit.repair.second_look import in_the_sources_form
from sourceward._fit.scorer import PERMUTED_ROWS, Scorer, described_rows, spread
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE

# A smaller distance changes little, however many rows show it.
NOTABLE = 0.2
MOSTLY = 0.5
MOST_TRIED = 20


def vetted(repairs: Repairs, scorer: Scorer, validation: Validation) -> Validation | None:
    """With copied rows grouped. None if they must not be used, and `repairs.doubt` says why."""
    problem, notes, labelled = repairs.problem, list[str](), validation.labelled
    if not (obstacle := unusable_because(labelled.outcomes, scorer.output)):
        target = rows_of(problem.arriving, ROWS_TO_DESCRIBE)
        labelled, notes = with_copies_grouped(labelled, problem.arriving.profile.schema, target)
        obstacle = unusable_because(labelled.outcomes, scorer.output)
    if obstacle:
        return _unused(repairs, " ".join([*notes, obstacle]))
    if early := in_the_sources_form(repairs, labelled.rows):
        return _unused(repairs, _in_other_units(early))
    foreign, unlike = _differences(repairs, scorer, labelled)
    if foreign:
        return _unused(repairs, _in_other_units(foreign))
    if unlike:
        notes.append(
            f"The labelled rows differ from the target in {unlike}, as rows from one stretch of "
            "time or from alerts alone would. What they teach may not hold for the rest. Label a "
            "random sample, or say how they were chosen with `sample_weight=` or `time=`."
        )
        warn(notes[-1])
    repairs.notes += notes
    return replace(validation, labelled=labelled, is_typical=not unlike)


def vetted_at_a_site(repairs: Repairs, validation: Validation) -> Validation | None:
    """A site may have few labels, and they are vetted again with all the others. So this calls no
    model, and `repairs.doubt` is set only if they are in other units."""
    plan, rows = repairs.plan, validation.labelled.rows
    names = [name for name in plan.adapted if name in plan.schema.types]
    foreign = in_the_sources_form(repairs, rows) if names else []
    if names and not foreign and rows.n_rows >= FEWEST_CELLS:
        own = profile_table(plan.prepare(rows), plan.schema.select(names, "the labelled rows"))
        foreign = [n for n in names if own[n] and _is_measured_otherwise(repairs, n, own[n])]
    if foreign:
        repairs.doubt = f"{_in_other_units(foreign)} The labels were not used."
    is_usable = not unusable_because(validation.labelled.outcomes, validation.output)
    return validation if is_usable and not foreign else None


def _unused(repairs: Repairs, obstacle: str) -> Validation | None:
    repairs.doubt = f"{obstacle} The labels were not used."
    warn(repairs.doubt)
    return None


def _differences(repairs: Repairs, scorer: Scorer, labelled: Labelled) -> tuple[list[Name], str]:
    """The columns that the labelled rows measure otherwise, and else what they differ in."""
    problem, plan, outcomes = repairs.problem, repairs.plan, labelled.outcomes
    prepared = plan.prepare(labelled.rows)
    own = profile_table(prepared.by_column(), plan.schema, outcomes.weights)
    n_rows = min(outcomes.n_groups, effective_rows(own))
    peers = _of_the_same_time(problem, labelled.times)
    target = (peers or problem).target.profile
    risk = SHIFT_RISK / (len(plan.schema.features) + 1)

    def excess(ours: Summary, theirs: Summary, their_rows: float) -> float:
        filled = n_rows * (1 - ours.missing_share)
        least = max(chance_distance(theirs, their_rows, filled, risk), NOTABLE)
        return distance(ours, theirs) - least

    excesses = {
        name: excess(own[name], target[name], effective_rows(target, name))
        for name, kind in plan.schema.features.items()
        if kind in ("number", "category") and not is_identifier(name, target)
        and name != problem.settings.time
    }  # fmt: skip
    moved = sorted((n for n in excesses if excesses[n] > 0), key=lambda n: -excesses[n])
    # Rows in other units can lie beyond every split of a tree, so the source's are tried.
    known = spread(problem.source, PERMUTED_ROWS) if moved else prepared
    is_unknown = problem.settings.score_column is not None
    read = [n for n in moved[:MOST_TRIED] if is_unknown or scorer.reads(known, n) is not False]
    foreign = [name for name in read if _is_measured_otherwise(repairs, name, own[name])]
    if foreign or peers is None:
        return foreign, ""
    what, wanted = [listed(read)] * bool(read), described_rows(peers.target)
    work = "the comparison of the labelled rows' scores with the target's"
    if peers.target.sample is not None and scorer.affords(wanted + prepared.n_rows, work):
        theirs, ours = (
            scorer.output.headline(scorer.nearest_scores(plan.finish(rows)))
            for rows in (spread(peers.target, wanted), prepared)
        )
        if (
            excess(profile_numbers(ours, outcomes.weights), profile_numbers(theirs), len(theirs))
            > 0
        ):
            what.append("the model's scores")
    return [], " and ".join(what)


def _in_other_units(names: list[Name]) -> str:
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
