"""What the labels of all sites teach together, once each site's rows are repaired."""

import dataclasses
from collections.abc import Mapping, Sequence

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
from sourceward._fit.auto import corrects
from sourceward._fit.choice import Choice
from sourceward._fit.contradiction import class_order_notes
from sourceward._fit.correct.correcting import corrected
from sourceward._fit.evidence import Supervision, estimate_gain
from sourceward._fit.labelled import Labelled, Outcomes
from sourceward._fit.metrics import Metric
from sourceward._fit.pipeline import Decision
from sourceward._fit.problem import Problem
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import baseline_notes, unadapted_scores
from sourceward._fit.vetting import supervise
from sourceward._models.black_box import BlackBox
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE, Evidence
from sourceward._runtime.plan import Plan
from sourceward._runtime.serving import Predictor


def of_known_sites(
    labelled: Labelled, column: ColumnType, names: Sequence[str], notes: list[str]
) -> Labelled | None:
    """With their sites. The feed of any other site was never checked, so its labels may mislead."""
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
    known = dataclasses.replace(labelled, sites=Levels(codes, names))
    return known.take(np.flatnonzero(codes >= 0)) if n_others < len(codes) else None


def _public_names(sites: Levels) -> list[str | None]:
    """Of those that occur. No profile lists them, so they are not withheld later."""
    codes, counts = np.unique(sites.codes[sites.codes >= 0], return_counts=True)
    names = [sites.names[code] for code in codes]
    rare = {name for name, count in zip(names, counts, strict=True) if count <= FEW_ROWS}
    missing = [None] * bool((sites.codes < 0).any())
    return [*missing, *neutral_names(names, rare | identifiers(names), "site")]


def learn_across_sites(
    pooled: Problem,
    plan: Plan,
    sites: Mapping[str, Decision],
    unlabelled: Choice,
    model: BlackBox,
    labelled: Labelled,
    metric: Metric,
    names_classes: bool,
) -> tuple[Choice, Supervision | None]:
    """`labelled` holds rows as they arrive, and `plan` repairs them."""
    labelled = _kept_by_their_sites(labelled, sites)
    if not len(labelled.outcomes):
        evidence = Evidence("No site's labels could be used, so no gain is claimed.")
        warn(f"{evidence.statement} Each site's notes in the report say why.")
        return dataclasses.replace(unlabelled, evidence=evidence), None
    bare = Plan(plan.schema, plan.row_hash)
    target = _like_the_labels(plan, sites, labelled)
    repairs = Repairs(Problem(pooled.source, target, pooled.settings, bare))
    repaired = dataclasses.replace(labelled, rows=plan.apply(labelled.rows).compact(plan.schema))
    supervision, doubt = supervise(repairs, model, repaired, metric)
    if supervision is None:
        evidence = Evidence(f"{doubt} No gain is claimed.")
        return dataclasses.replace(unlabelled, evidence=evidence), None
    frozen, is_bare = unadapted_scores(plan, model, labelled.rows)
    supervision = dataclasses.replace(supervision, frozen=frozen)
    scores = supervision.scorer.scores(repaired.rows)
    on_order = class_order_notes(supervision, scores, names_classes, pooled.settings.force)
    if corrects(pooled.settings, model):
        is_elsewhere = not pooled.settings.has_source or any(
            site.is_shifted for site in sites.values()
        )
        start = dataclasses.replace(unlabelled, maps=bare)
        choice = corrected(repairs.problem, supervision, (), start, is_elsewhere)
    else:
        held_out = _held_out(Predictor(plan, model).scores(labelled.rows), labelled, sites)
        evidence = estimate_gain(supervision, held_out, pooled.seed)
        choice = dataclasses.replace(unlabelled, evidence=evidence, held_out=held_out)
    notes = [*repairs.notes, *baseline_notes(plan, is_bare), *choice.notes, *on_order]
    return dataclasses.replace(choice, maps=unlabelled.maps, notes=notes), supervision


def _rows_by_site(labelled: Labelled) -> list[np.ndarray]:
    assert labelled.sites is not None
    return rows_by_code(labelled.sites.codes, len(labelled.sites.names))


def _kept_by_their_sites(labelled: Labelled, sites: Mapping[str, Decision]) -> Labelled:
    """A site drops its labels from before a break of its feed, and any in other units."""
    kept = []
    for (name, site), rows in zip(sites.items(), _rows_by_site(labelled), strict=True):
        if site.refusal:
            warn(f"At site {name!r}: {site.refusal}")
        else:
            kept.append(rows if site.since is None else rows[labelled.times[rows] >= site.since])
    return labelled.take(np.sort(np.concatenate([np.zeros(0, np.intp), *kept])))


def _like_the_labels(plan: Plan, sites: Mapping[str, Decision], labelled: Labelled) -> Domain:
    """Repaired target rows, of which each site has the share that it has of the labels."""
    outcomes: Outcomes = labelled.outcomes
    tables, times, repeats = [], [], 1
    for site, rows in zip(sites.values(), _rows_by_site(labelled), strict=True):
        domain, share = site.own_rows, outcomes.weights[rows].sum() / outcomes.weights.sum()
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


def _held_out(scores: np.ndarray, labelled: Labelled, sites: Mapping[str, Decision]) -> np.ndarray:
    """Where a site chose its maps by its labels, each row is scored by a choice made without it."""
    for site, rows in zip(sites.values(), _rows_by_site(labelled), strict=True):
        if site.choice.held_out is not None:
            scores[rows] = site.choice.held_out
    return scores
