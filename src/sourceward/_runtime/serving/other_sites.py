"""Rows of a site that the adapter was not fitted for, or of none."""

import numpy as np

from sourceward._data.levels import Levels, by_key, level_key
from sourceward._errors import InputError, listed, warn
from sourceward._runtime.steps.plan import Plan
from sourceward._runtime.steps.site_correction import SiteCorrection
from sourceward._runtime.steps.sites import Sites


def fallback_of(plan: Plan) -> str:
    """What they get, as a phrase."""
    parts = []
    if repaired := plan.routes[0].adapted:
        parts.append(f"the repairs of {listed(repaired, 3)} that hold for all sites")
    if any(isinstance(step, SiteCorrection) and step.reaches_others for step in plan.score_steps):
        parts.append("the shared part of the correction")
    return f"only {' and '.join(parts)}" if parts else "no repair and no correction"


def warn_of_other_sites(plan: Plan, sites: Levels) -> None:
    assert plan.sites is not None
    is_other = sites.lookup(plan.sites.position, -1, -1) < 0
    codes = np.unique(sites.codes[is_other[sites.codes]])
    if new := [sites.names[code] for code in codes if code >= 0]:
        _refuse_other_spellings(plan.sites, new)
        warn(
            f"Site {listed(new)}, in column {plan.sites.column.name!r}, is new. Its rows get "
            f"{fallback_of(plan)}. Fit again with rows of it."
        )
    if len(new) < len(codes):
        warn(f"Some rows have no {plan.sites.column.name!r}. They get {fallback_of(plan)}.")


def _refuse_other_spellings(sites: Sites, new: list[str]) -> None:
    """Taken for a new site, a known one would lose its repairs."""
    known = by_key(sites.names, level_key)
    if slips := [name for name in new if level_key(name) in known]:
        raise InputError(
            f"Column {sites.column.name!r} holds {slips[0]!r}, which was spelled "
            f"{known[level_key(slips[0])]!r} in fitting. Spell it so, or fit again."
        )
