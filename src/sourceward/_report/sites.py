"""The report's content for an adapter of many sites: who is broken where, and who gains."""

from typing import Any

from sourceward._data.schema import Name
from sourceward._errors import listed
from sourceward._report.columns import (
    can_be_charted,
    column_entry,
    evidence_entry,
    headline,
    shows_a_loss,
    troubled_columns,
)
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.serving import fallback_of

GRID_COLUMNS, CHARTED = 30, 12


def sites_entry(fitted: Fitted) -> dict[str, Any] | None:
    if fitted.plan.sites is None:
        return None
    states = {name: _states(site) for name, site in fitted.by_site.items()}
    flagged = {column for own in states.values() for column in own}
    names = [c.name for c in fitted.findings.columns if c.name != fitted.plan.sites.column.name]
    shown = set(sorted(names, key=lambda name: name not in flagged)[:GRID_COLUMNS])
    order = sorted(
        states, key=lambda site: (not shows_a_loss(fitted.by_site[site]), -len(states[site]))
    )
    charted = [
        (site, column.name)
        for site in order
        for column in fitted.by_site[site].findings.columns
        if column.name in states[site] and can_be_charted(column)
    ][:CHARTED]
    return {
        "column": fitted.plan.sites.column.name,
        "fallback": f"A new or missing site gets {fallback_of(fitted.plan)}.",
        "grid_columns": [name for name in names if name in shown],
        "each": [
            {
                "name": name,
                "target_rows": round(site.findings.target_rows),
                "evidence": evidence_entry(site.findings.evidence),
                "notes": list(site.findings.notes),
                "columns": [
                    column_entry(site, column, (name, column.name) in charted)
                    | {"state": states[name].get(column.name, "sound")}
                    for column in site.findings.columns
                ],
            }
            for name, site in ((name, fitted.by_site[name]) for name in order)
        ],
    }


def sites_verdict(fitted: Fitted) -> str:
    sites = fitted.by_site
    states = [set(_states(site).values()) for site in sites.values()]
    counts = {s: sum(s in own for own in states) for s in ("suggested", "troubled")}
    changes = [step.describe() for step in fitted.plan.score_steps]
    if repaired := sum(bool(site.plan.adapted) for site in sites.values()):
        changes.insert(0, f"{repaired:,} of {len(sites):,} sites {_is(repaired)} repaired")
    concerns = []
    if count := counts["suggested"]:
        concerns.append(f"{_sites(count)} {'has' if count == 1 else 'have'} a suggested repair")
    if count := counts["troubled"]:
        concerns.append(f"{_sites(count)} {'needs' if count == 1 else 'need'} a look")
    if worse := [name for name, site in sites.items() if shows_a_loss(site)]:
        concerns.append(f"the labels show a loss at {listed(worse, 3)}")
    if not (changes or concerns):
        return f"Nothing to adapt at {_sites(len(sites))}: the model is left as it is."
    return headline(changes, concerns)


def _states(site: Fitted) -> dict[Name, str]:
    """Of the columns that are not sound. What the reader must still decide comes first."""
    columns = site.findings.columns
    return (
        {column.name: "adapted" for column in columns if column.adapted}
        | dict.fromkeys(troubled_columns(site), "troubled")
        | {column.name: "suggested" for column in columns if column.suggestion}
    )


def _sites(count: int) -> str:
    return "1 site" if count == 1 else f"{count:,} sites"


def _is(count: int) -> str:
    return "is" if count == 1 else "are"
