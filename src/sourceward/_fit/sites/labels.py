"""What the labels of all sites teach together, once each site's rows are repaired."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from sourceward._data import concatenate
from sourceward._data.domain import Domain
from sourceward._data.levels import MISSING, Levels, positions
from sourceward._data.privacy import FEW_ROWS, identifiers, neutral_names
from sourceward._data.schema import ColumnType
from sourceward._data.table import rows_by_code
from sourceward._data.table_profile import profile_table
from sourceward._errors import listed, warn
from sourceward._fit.evidence import Scored, Validation
from sourceward._fit.labelled import Index, Labelled, Outcomes
from sourceward._fit.pipeline import correct, corrects
from sourceward._fit.problem import Problem
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import Scorer
from sourceward._fit.vetting import vetted
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE
from sourceward._runtime.plan import Plan


class Site(NamedTuple):
    """Sites that cannot be told apart share their `repairs` and `plan`. The `rows` are its own."""

    repairs: Repairs
    plan: Plan
    rows: Domain


def of_known_sites(
    validation: Validation, column: ColumnType, names: Sequence[str], notes: list[str]
) -> Validation | None:
    """With their sites. The feed of any other site was never checked, so its labels may mislead."""
    labelled = validation.labelled
    found = labelled.rows.sites(column)
    codes = found.places(positions(names), MISSING, MISSING)
    if n_others := np.count_nonzero(codes < 0):
        others = _public_names(found[codes < 0])
        note = (
            f"{n_others:,} of the {len(codes):,} labelled rows were not used, since their "
            f"{column.name!r} is {listed(others)}. Give the target rows of those sites too."
        )
        warn(note)
        notes.append(note)
    known = _with(validation, sites=Levels(codes, names))
    return known.take(np.flatnonzero(codes >= 0)) if n_others < len(codes) else None


def _public_names(sites: Levels) -> list[str | None]:
    """Of those that occur. No profile lists them, so they are not withheld later."""
    codes, counts = np.unique(sites.codes[sites.codes >= 0], return_counts=True)
    names = [sites.names[code] for code in codes]
    rare = {name for name, count in zip(names, counts, strict=True) if count <= FEW_ROWS}
    missing = [None] * bool((sites.codes < 0).any())
    return [*missing, *neutral_names(names, rare | identifiers(names), "site")]


def correct_across_sites(
    plan: Plan, pooled: Repairs, sites: Mapping[str, Site], scorer: Scorer, validation: Validation
) -> tuple[Plan, Scored | None]:
    """The correction sees the sites as one target, whose rows `plan` has repaired."""
    problem, is_corrected = pooled.problem, corrects(pooled.problem.settings, scorer)
    validation = validation.take(_kept_by_their_sites(validation.labelled, sites, is_corrected))
    labelled, bare = validation.labelled, Plan(plan.schema, plan.row_hash)
    if not len(labelled.outcomes):
        pooled.doubt = "No site's labels could be used."
        warn(f"{pooled.doubt} Each site's notes in the report say why.")
        return plan, None
    target = _like_the_labels(plan, sites, labelled)
    as_one = Repairs(Problem(problem.source, target, problem.settings, bare), notes=pooled.notes)
    repaired = plan.apply(labelled.rows).compact(plan.schema)
    usable = vetted(as_one, scorer, _with(validation, rows=repaired))
    if usable is None:
        pooled.doubt = as_one.doubt
        return plan, None
    if not is_corrected:
        # Where a site chose its maps by its labels, each row is scored by a choice made without it.
        as_one.held_out = plan.scores(scorer.scores, scorer.output, labelled.rows)
        for site, rows in zip(sites.values(), _rows_by_site(labelled), strict=True):
            if site.repairs.held_out is not None:
                as_one.held_out[rows] = site.repairs.held_out
    is_shifted = any(site.repairs.is_shifted for site in sites.values())
    return correct(plan, as_one, scorer, _with(usable, rows=labelled.rows), is_shifted)


def _with(validation: Validation, **fields: Any) -> Validation:
    return dataclasses.replace(
        validation, labelled=dataclasses.replace(validation.labelled, **fields)
    )


def _rows_by_site(labelled: Labelled) -> list[np.ndarray]:
    assert labelled.sites is not None
    return rows_by_code(labelled.sites.codes, len(labelled.sites.names))


def _kept_by_their_sites(
    labelled: Labelled, sites: Mapping[str, Site], is_corrected: bool
) -> Index:
    """A site drops its labels from before a break of its feed, and any in other units."""
    kept = [np.zeros(0, np.intp)]
    for (name, site), rows in zip(sites.items(), _rows_by_site(labelled), strict=True):
        since = site.repairs.since
        if is_corrected and site.repairs.doubt:
            warn(f"At site {name!r}: {site.repairs.doubt}")
        else:
            kept.append(rows if since is None else rows[labelled.times[rows] >= since])
    return np.sort(np.concatenate(kept))


def _like_the_labels(plan: Plan, sites: Mapping[str, Site], labelled: Labelled) -> Domain:
    """Repaired target rows, of which each site has the share that it has of the labels."""
    outcomes: Outcomes = labelled.outcomes
    tables, times, repeats = [], [], 1
    for site, rows in zip(sites.values(), _rows_by_site(labelled), strict=True):
        domain, share = site.rows, outcomes.weights[rows].sum() / outcomes.weights.sum()
        assert domain.sample is not None
        count = int(np.ceil(share * ROWS_TO_DESCRIBE))
        at = np.linspace(0, domain.sample.n_rows - 1, count).round().astype(np.intp)
        repeats = max(repeats, -(-count // domain.sample.n_rows))
        tables.append(domain.sample.take(at))
        times += [] if domain.carried is None else [domain.carried[at]]
    repaired = plan.apply(concatenate(tables, plan.arriving)).compact(plan.schema)
    carried = np.concatenate(times) if times else None
    # A row that is drawn many times is still one row, and its levels may be too rare to save.
    profile = replace(
        profile_table(repaired, plan.schema), n_rows=max(repaired.n_rows // repeats, 2)
    )
    return Domain(profile, repaired, carried=carried)
