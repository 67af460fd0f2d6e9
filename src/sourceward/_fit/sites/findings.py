"""What was decided at each site, and what that comes to for each column."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from sourceward._data import concatenate
from sourceward._data.domain import FEWEST_SAMPLED, SAMPLE_ROWS, rows_of
from sourceward._data.schema import Name
from sourceward._data.table import rows_by_code
from sourceward._errors import listed
from sourceward._fit.charts import score_charts
from sourceward._fit.describing import describe
from sourceward._fit.evidence import NO_LABELS, Scored
from sourceward._fit.scorer import Scorer
from sourceward._fit.sites.labels import Site
from sourceward._running import progress
from sourceward._runtime.fitted import (
    ROWS_TO_DESCRIBE,
    ColumnFinding,
    Curve,
    Evidence,
    Findings,
    Fitted,
)

_OF_THE_SITE = "it has one value at each site"
MOST_SITE_NOTES = 12


def with_site_findings(
    fitted: Fitted,
    sites: Mapping[str, Site],
    traits: Collection[Name],
    scorer: Scorer | None,
    scored: Scored | None,
) -> Fitted:
    progress("Describing the sites")
    assert fitted.plan.sites is not None
    own_words = dict.fromkeys({*traits, fitted.plan.sites.column.name}, _OF_THE_SITE)
    curves = _score_curves(fitted, sites, scorer) if scorer else {}
    gains = _gains(scored) if scored else {}
    found = {}
    for name, site in sites.items():
        problem = dataclasses.replace(site.repairs.problem, arriving=site.rows)
        reasons = site.repairs.problem.obstacles | own_words
        findings = describe(
            dataclasses.replace(site.repairs, problem=problem), {}, site.plan, reasons
        )
        charts, n_scored = curves.get(name, ((), None))
        evidence = gains.get(name, NO_LABELS)
        found[name] = replace(findings, evidence=evidence, charts=charts, n_scored=n_scored)
    by_column = [{column.name: column for column in own.columns} for own in found.values()]
    columns = tuple(
        _across(
            column, {name: own[column.name] for name, own in zip(found, by_column, strict=True)}
        )
        for column in fitted.findings.columns
    )
    evidence = _with_the_mean(fitted.findings.evidence, gains.values())
    notes = (*fitted.findings.notes, *_site_notes(found, fitted.findings.notes))
    pooled = replace(fitted.findings, columns=columns, evidence=evidence, notes=notes)
    return replace(fitted, findings=pooled, sites=found)


def _site_notes(sites: Mapping[str, Findings], told: Collection[str]) -> list[str]:
    """Each once, with the sites that it is about."""
    about: dict[str, list[str]] = {}
    for name, findings in sites.items():
        for note in (note for note in findings.notes if note not in told):
            about.setdefault(note, []).append(name)
    notes = [f"At {_where(names, len(sites))}: {note}" for note, names in about.items()]
    if (others := len(notes) - MOST_SITE_NOTES) > 0:
        notes[MOST_SITE_NOTES:] = [f"The report has {others:,} more notes, under their sites."]
    return notes


def _where(names: list[str], n_sites: int) -> str:
    return "every site" if len(names) == n_sites else listed(names, 3)


def _with_the_mean(pooled: Evidence, sites: Iterable[Evidence]) -> Evidence:
    """Pooled, a metric also gains by ranking one site above another, which no site sees."""
    gains = [site.gain for site in sites if site.gain is not None]
    if pooled.gain is None or len(gains) < 2:
        return pooled
    statement = (
        f"{pooled.statement} That compares rows across sites too. Within the {len(gains):,} sites "
        f"that have enough labels, the mean gain is {np.mean(gains):+.3f}."
    )
    return replace(pooled, statement=statement)


def _across(pooled: ColumnFinding, sites: Mapping[str, ColumnFinding]) -> ColumnFinding:
    adapted = [name for name, column in sites.items() if column.adapted]
    suggested = [name for name, column in sites.items() if column.suggestion]
    troubled = [name for name, column in sites.items() if column.troubled]

    def account(verb: str, names: list[str]) -> str:
        where = _where(names, len(sites))
        is_alike = len({sites[name].reason for name in names}) == 1
        example = ":" if is_alike else f"; at {names[0]!r},"
        return f"{verb} at {where}{example} {sites[names[0]].reason}"

    states = {"adapted": adapted, "suspect": suggested, "troubled": troubled}
    told = [account(*pair) for pair in states.items() if pair[1]]
    farthest = max(sites, key=lambda name: sites[name].shift)
    reason = sites[farthest].reason
    if any(column.reason != reason for column in sites.values()):
        reason = f"at {farthest!r}, where it differs most: {reason}"
    return replace(
        pooled,
        adapted=bool(adapted),
        reason="; ".join(told) or reason,
        shift=sites[farthest].shift,
        estimated=any(column.estimated for column in sites.values()),
    )


def _score_curves(
    fitted: Fitted, sites: Mapping[str, Site], scorer: Scorer
) -> dict[str, tuple[tuple[Curve, ...], int]]:
    """For `check`, with the number of rows behind each. The model is called once for all sites."""
    plan, most = fitted.plan, np.clip(SAMPLE_ROWS // len(sites), FEWEST_SAMPLED, ROWS_TO_DESCRIBE)
    samples = [rows_of(site.rows, int(most)) for site in sites.values()]
    ends = np.cumsum([rows.n_rows for rows in samples])
    if not scorer.affords(int(ends[-1]) * plan.draws, "each site's chart of scores"):
        return {}
    scores = plan.scores(scorer.scores, scorer.output, concatenate(samples, plan.arriving))
    return {
        name: (score_charts(scorer.output, (None, None, own)), len(own))
        for name, own in zip(sites, np.split(scores, ends), strict=False)
    }


def _gains(scored: Scored) -> dict[str, Evidence]:
    """One site has too few labels a period to forecast the next, so its periods are joined."""
    labelled = dataclasses.replace(scored.validation.labelled, times=None)
    timeless, sites = dataclasses.replace(scored.validation, labelled=labelled), labelled.sites
    assert sites is not None
    by_site = (
        scored.tested[at] for at in rows_by_code(sites.codes[scored.tested], len(sites.names))
    )
    return {
        name: Scored(timeless.take(rows), scored.frozen[rows], scored.adapted[rows]).evidence
        for name, rows in zip(sites.names, by_site, strict=True)
        if len(rows)
    }
