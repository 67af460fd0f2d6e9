"""One adapter for many sites: each site's own repairs, and then one correction for them all."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.domain import Domain
from sourceward._data.levels import by_key, level_key, positions
from sourceward._data.privacy import coded_columns
from sourceward._data.schema import ColumnType, Name
from sourceward._data.table_profile import FEWEST_ROWS
from sourceward._errors import InputError, SourcewardError, SourcewardWarning, listed, warn
from sourceward._fit.evidence import Validation
from sourceward._fit.finishing import finish
from sourceward._fit.pipeline import corrects, repair
from sourceward._fit.repair.breaks import has_jumps
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.search import with_declared_steps
from sourceward._fit.scorer import Scorer
from sourceward._fit.settings import Settings
from sourceward._fit.sites.families import families, joined
from sourceward._fit.sites.findings import with_site_findings
from sourceward._fit.sites.labels import Site, correct_across_sites, of_known_sites
from sourceward._fit.transports import asked_for
from sourceward._running import progress
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.plan import Plan, Sites
from sourceward._runtime.steps import Repair, RowStep, Stage
from sourceward._runtime.steps.transport import Transport

# So few rows show nothing of a site, which is served as a new one would be.
FEWEST_TO_FIT = 10
# A column describes the site if it has one value at this share of them.
MOST_SITES = 0.9


def fit_sites(
    source: Domain,
    arriving: Domain,
    settings: Settings,
    declared: Declared,
    scorer: Scorer | None = None,
    validation: Validation | None = None,
) -> Fitted:
    """As `fit`, for a target with `sites`."""
    domains, notes = _fitted_sites(arriving, declared, str(settings.by))
    column = arriving.profile.schema.types[str(settings.by)]
    validation = validation and of_known_sites(validation, column, list(domains), notes)
    traits = _site_traits(domains, declared)
    asked = asked_for(declared.schema, settings.columns) - {column.name}
    coded = coded_columns(arriving.profile) - {column.name}
    settings = dataclasses.replace(settings, columns=list(asked), coded=coded)
    own = dataclasses.replace(
        settings, columns=[n for n in asked if n not in traits], traits=traits
    )
    sites = _repair_each(source, domains, own, declared, scorer, validation)

    # The fallback, for other sites, has the declared repairs and those that every site needs.
    with warnings.catch_warnings(action="ignore"):  # Each site has had its own.
        bare = dataclasses.replace(settings, strategy="greedy", time=None, force=True)
        current = _since_breaks(arriving, sites, column)
        pooled = repair(source, current, bare, declared.at(None), scorer, None)[0]
    pooled.problem, pooled.notes = (
        dataclasses.replace(pooled.problem, settings=settings),
        [*notes, *declared.notes],
    )
    fallback = pooled.plan.with_steps(_common_steps(sites, pooled.plan))
    routes = {name: site.plan.as_route for name, site in sites.items()}
    draws = max(site.plan.draws for site in sites.values())
    plan = replace(fallback, sites=Sites.of(column, fallback.as_route, routes), draws=draws)
    scored = None
    if scorer and validation:
        plan, scored = correct_across_sites(plan, pooled, sites, scorer, validation)
    fitted = finish(plan, pooled, scorer, scored)
    return with_site_findings(fitted, sites, traits, scorer, scored)


def _fitted_sites(
    arriving: Domain, declared: Declared, column: str
) -> tuple[dict[str, Domain], list[str]]:
    sizes = {name: site.profile.n_rows for name, site in arriving.sites.items()}
    kept = [
        n for n, size in sizes.items() if size >= (2 if n in declared.at_sites else FEWEST_TO_FIT)
    ]
    if not kept:
        raise InputError(
            f"No value of column {column!r}, which `by=` names, is in {FEWEST_TO_FIT} rows of the "
            "target. Name the column that says which site a row is from."
        )
    notes = []
    if absent := [name for name in declared.at_sites if name not in sizes]:
        notes.append(
            f"Repairs are declared for site {listed(absent)}, but the target has no such rows, so "
            f"they are not used. Its sites include {listed(sizes)}."
        )
    if tiny := [name for name in sizes if name not in kept]:
        notes.append(
            f"Site {listed(tiny)} has under {FEWEST_TO_FIT} rows, so it is served as a new one."
        )
    unique = set(by_key(sizes, level_key).values())
    if twins := [name for name in sizes if name not in unique]:
        notes.append(
            f"Sites {listed(twins)} differ only in how they are spelled, but are taken for "
            "different ones. If they are one site, spell it one way."
        )
    if missing := arriving.profile.n_rows - sum(sizes.values()):
        notes.append(f"{missing:,} of the target's rows have no {column!r}, and took no part.")
    for note in notes:
        warn(note)
    return {
        name: dataclasses.replace(arriving.sites[name], spellings=arriving.spellings)
        for name in kept
    }, notes


def _since_breaks(arriving: Domain, sites: Mapping[str, Site], column: ColumnType) -> Domain:
    """Rows from before a site's break would distort the alert rates of the feed as it is now."""
    since = {n: site.repairs.since for n, site in sites.items() if site.repairs.since is not None}
    if not since or arriving.sample is None:
        return arriving
    levels, is_current = arriving.sample.sites(column), np.ones(arriving.sample.n_rows, bool)
    for code, name in enumerate(levels.names):
        if name in since:
            is_current &= (levels.codes != code) | (arriving.carried >= since[name])
    return arriving.part(np.flatnonzero(is_current))


def _site_traits(domains: Mapping[str, Domain], declared: Declared) -> set[Name]:
    """Columns such as a hospital's number of beds, which are constant with no fault."""
    traits = set()
    for name, column in declared.arriving_types().items():
        summaries = (domain.profile.by_name.get(column.name) for domain in domains.values())
        constants: list[Any] = [s for s in summaries if s is not None and s.n_distinct == 1]
        values = {s.names[0] if column.kind == "category" else s.values[0] for s in constants}
        if len(values) > 1 and len(constants) >= MOST_SITES * len(domains):
            traits.add(name)
    return traits


def _common_steps(sites: Mapping[str, Site], fallback: Plan) -> list[RowStep]:
    """The repairs that every site of some size needs alike, which a new one will need too."""
    plans = [s.plan for s in sites.values() if s.rows.profile.n_rows >= FEWEST_ROWS]
    common = [
        name
        for name in (plans[0].adapted if len(plans) > 1 else ())
        if name not in fallback.declared
        and not fallback.steps_once_read(name, Stage.PREPARE, Stage.MAP, Stage.COMPLETE)
        and Transport() not in plans[0].repairs_of(name)
        and all(plan.repairs_of(name) == plans[0].repairs_of(name) for plan in plans)
    ]
    return [
        step
        for name in common
        for step in plans[0].by_column[name][len(fallback.by_column.get(name, ())) :]
    ]


def _repair_each(
    source: Domain,
    domains: Mapping[str, Domain],
    settings: Settings,
    declared: Declared,
    scorer: Scorer | None,
    validation: Validation | None,
) -> dict[str, Site]:
    """The largest go first, since a small site gets only the repairs that a larger one has."""
    has_own_maps = settings.strategy != "auto" or bool(
        validation and scorer and not corrects(settings, scorer)
    )
    groups = _groups(source, domains, settings, declared, has_own_maps)
    known = validation.labelled.sites if validation else None
    codes = known.codes if known else np.zeros(0, int)
    places, seen, sites = positions(list(domains)), set[str](), {}

    def is_seen(name: Name, chain: Sequence[Repair]) -> bool:
        return all(repr((name, repair)) in seen for repair in chain)

    for at, members in enumerate(groups):
        progress(f"Examining the sites: {at / len(groups):.0%}")
        domain = joined([domains[name] for name in members])
        rows = np.flatnonzero(np.isin(codes, [places[name] for name in members]))
        own = validation.take(rows) if validation and len(rows) else None
        is_small = domain.profile.n_rows < FEWEST_ROWS
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                found, _ = repair(
                    source, domain, settings, declared.at(members[0]), scorer, own,
                    trusts=is_seen if is_small else None,
                )  # fmt: skip
            except SourcewardError as error:
                raise type(error)(f"At site {listed(members, 3)}: {error}") from error
        notes = [str(w.message) for w in caught or () if w.category is SourcewardWarning]
        plan = found.plan
        if len(members) > 1 and (plan.adapted or found.suggestions):
            notes.append(
                f"The rows of {listed(members, 3)} cannot be told apart, so they were examined "
                "together. The reasons give their joint figures."
            )
        found.notes = list(dict.fromkeys([*found.notes, *notes]))
        for name in members:
            rows_at = domains[name] if len(members) > 1 else found.problem.arriving
            sites[name] = Site(found, plan, rows_at)
        if not is_small:
            seen.update(repr((n, own)) for n in plan.by_column for own in plan.repairs_of(n))
    return {name: sites[name] for name in domains}


def _groups(
    source: Domain,
    domains: Mapping[str, Domain],
    settings: Settings,
    declared: Declared,
    has_own_maps: bool,
) -> list[list[str]]:
    """A site stays alone if it has declared repairs, or its feed may have broken on some date."""
    if declared.parsers:
        problems = (
            with_declared_steps(source, d, settings, declared.at(n)) for n, d in domains.items()
        )
        domains = {name: own.as_read for name, own in zip(domains, problems, strict=True)}
    open_to_others = {
        name: domain
        for name, domain in domains.items()
        if not (has_own_maps or name in declared.at_sites or has_jumps(domain, settings))
    }
    unasked = set(declared.schema.features).difference(settings.columns or (), declared.chains)
    with np.errstate(all="ignore"):
        groups = (
            families(source, open_to_others, {*unasked, str(settings.by)}) if open_to_others else []
        )
    groups += [[name] for name in domains if name not in open_to_others]
    return sorted(groups, key=lambda names: -sum(domains[n].profile.n_rows for n in names))
