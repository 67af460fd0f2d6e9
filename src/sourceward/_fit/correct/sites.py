"""How much of a correction each labelled site keeps, and whether other sites get any."""

import dataclasses

import numpy as np
from msgspec.structs import replace
from scipy.special import softmax

from sourceward._data.table import rows_by_code
from sourceward._fit.correct.candidate import AnyCorrection, TrainingSet
from sourceward._fit.correct.selector import Selection
from sourceward._fit.evidence import Validation
from sourceward._fit.splitters import SiteFolds
from sourceward._runtime.steps.correction import SiteCorrection
from sourceward._value import Floats

# The normal prior of the share of the correction that suits a site.
SHARES, USUAL_SHARE, SHARE_DEVIATION = np.linspace(0, 1, 11), 0.8, 0.4
# Fewer sites cannot show what sites have in common. The bar is a z-score over sites.
FEWEST_SITES, BAR_FOR_OTHER_SITES = 3, 1.5
DEPARTURE_DIGITS = 5

_REACH = {
    True: "The shared part of the correction also helped sites that were left out of it, so sites "
    "without labels get that part.",
    False: "Leaving whole sites out did not back the shared part of the correction, so sites "
    "without labels get none.",
    None: f"Under {FEWEST_SITES} sites have labels, which cannot show what sites share, so sites "
    "without labels get no correction.",
}


def at_sites(
    step: AnyCorrection, selection: Selection, data: TrainingSet, validation: Validation
) -> tuple[SiteCorrection, str]:
    """With a note on whether it reaches the sites that have no labels."""
    assert data.sites is not None and isinstance(step, SiteCorrection)
    members, width = rows_by_code(data.sites.codes, len(step.sites)), data.links.shape[1]
    taught = np.unique(data.sites.codes)
    # A row holds a site's intercepts, its slopes and then its tables. Trees are shared whole, and
    # so is the slope that makes room for them.
    own, start = (
        step.departures.reshape(len(step.sites), -1).copy(),
        width * (1 + bool(step.shared.forests)),
    )
    whole = np.hstack([table.reshape(len(table), -1) for table in step.tables])[:-1]
    own[:, start:] -= (1 - _kept(selection, data))[:, None] * whole[:, start:]
    lost = data.moves(step) - data.moves(replace(step, departures=own.ravel()))
    own[taught, :width] += [lost[members[at]].mean(axis=0) for at in taught]
    # Further digits are noise, and would be most of a saved file.
    places = DEPARTURE_DIGITS - int(np.log10(np.abs(own[taught]).max(initial=1e-100)))
    names, reaches = (
        tuple(step.sites[at] for at in taught),
        _helps_others(selection, data, validation),
    )
    return SiteCorrection(
        step.shared, names, own[taught].round(places).ravel(), bool(reaches)
    ), _REACH[reaches]


def _kept(selection: Selection, data: TrainingSet) -> Floats:
    """A site can be unlike all the others, so each keeps what its own held-out rows back."""
    assert data.sites is not None
    tested, moves = np.concatenate(data.splitter.blocks), selection.held_out - data.links
    log_odds = np.tile(
        -(((SHARES - USUAL_SHARE) / SHARE_DEVIATION) ** 2) / 2, (len(data.sites.names), 1)
    )
    for site, at in enumerate(rows_by_code(data.sites.codes[tested], len(log_odds))):
        if len(rows := tested[at]):
            level = moves[rows].mean(axis=0)
            tried = data.links[rows] + level + SHARES[:, None, None] * (moves[rows] - level)
            log_odds[site] += data.loss.log_likelihood(tried, rows)
    return np.asarray(softmax(log_odds, axis=1) @ SHARES)


def _helps_others(selection: Selection, data: TrainingSet, validation: Validation) -> bool | None:
    """Whether the shared part helps sites that took no part in it. None if they are too few."""
    folds = SiteFolds(validation.labelled, validation.seed)
    if folds.outcomes.n_groups < FEWEST_SITES:
        return None
    links, (rows,) = data.links.copy(), folds.blocks
    for training, held_out in folds.splits:
        links[held_out] += data.moves(selection.fit(data, training))[held_out]
    loss = dataclasses.replace(data.loss, outcomes=folds.outcomes)
    saved = loss.each(data.links, rows) - loss.each(links, rows)
    return loss.z_score(saved, rows) > BAR_FOR_OTHER_SITES
