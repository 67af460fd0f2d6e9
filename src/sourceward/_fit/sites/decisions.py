"""Decide each site's repairs, by itself or with the sites that are like it."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sourceward._data.domain import Domain
from sourceward._data.levels import positions
from sourceward._data.table_profile import FEWEST_ROWS
from sourceward._errors import SourcewardError, SourcewardWarning, listed
from sourceward._fit.auto import corrects
from sourceward._fit.labelled import Labelled
from sourceward._fit.metrics import Metric
from sourceward._fit.pipeline import Decision, decide
from sourceward._fit.repair.breaks import has_jumps
from sourceward._fit.repair.declared import Declared
from sourceward._fit.settings import Settings
from sourceward._fit.sites.families import families, joined
from sourceward._models.black_box import BlackBox
from sourceward._running import progress
from sourceward._runtime.steps import RowStep


def decide_each(
    source: Domain,
    domains: Mapping[str, Domain],
    settings: Settings,
    declared: Declared,
    model: BlackBox | None,
    labelled: Labelled | None,
    metric: Metric | None,
) -> dict[str, Decision]:
    """The largest go first, since a small site gets only the repairs that a larger one has."""
    has_own_maps = settings.strategy != "auto" or bool(
        labelled and model and not corrects(settings, model)
    )
    groups = _groups(source, domains, settings, declared, has_own_maps)
    codes = labelled.sites.codes if labelled and labelled.sites else np.zeros(0, int)
    places, seen, sites = positions(list(domains)), set[str](), {}

    def described(step: RowStep) -> str:
        return repr((step.column, step.as_repair(declared.schema)))

    for at, members in enumerate(groups):
        progress(f"Examining the sites: {at / len(groups):.0%}")
        domain = joined([domains[name] for name in members])
        rows = np.flatnonzero(np.isin(codes, [places[name] for name in members]))
        own = labelled.take(rows) if labelled and len(rows) else None
        is_small = domain.profile.n_rows < FEWEST_ROWS
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                found = decide(
                    source, domain, settings, declared.at(members[0]), model, own, metric,
                    trusts=(lambda step: described(step) in seen) if is_small else None,
                )  # fmt: skip
            except SourcewardError as error:
                raise type(error)(f"At site {listed(members, 3)}: {error}") from error
        notes = [str(w.message) for w in caught or () if w.category is SourcewardWarning]
        if len(members) > 1 and (found.plan.adapted or found.choice.suggestions):
            notes.append(
                f"The rows of {listed(members, 3)} cannot be told apart, so they were examined "
                "together. The reasons give their joint figures."
            )
        choice = replace(found.choice, notes=list(dict.fromkeys([*found.choice.notes, *notes])))
        for name in members:
            arriving = domains[name] if len(members) > 1 else found.problem.arriving
            sites[name] = replace(found, choice=choice, own_rows=arriving)
        seen.update(() if is_small else map(described, found.plan.row_steps))
    return {name: sites[name] for name in domains}


def _groups(
    source: Domain,
    domains: Mapping[str, Domain],
    settings: Settings,
    declared: Declared,
    has_own_maps: bool,
) -> list[list[str]]:
    """A site stays alone if it has declared repairs, or its feed may have broken on some date."""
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
