"""The report's content, as plain data. The text and HTML forms only lay it out."""

from typing import Any

import numpy as np

from sourceward._data.column_profile import NumberProfile
from sourceward._data.schema import Name
from sourceward._errors import listed
from sourceward._report.columns import (
    can_be_charted,
    column_entry,
    evidence_entry,
    headline,
    troubled_columns,
)
from sourceward._report.next_steps import next_steps
from sourceward._report.sites import sites_entry, sites_verdict
from sourceward._runtime.fitted import Fitted, Thresholds
from sourceward._runtime.steps import Stage
from sourceward._runtime.steps.correction import Correction, SiteCorrection

REPORT_VERSION = 1
DETAILED_COLUMNS = 40
# A column has gone absent if it is filled this much less often than in the source.
ABSENT_RATIO = 0.2


def summarise(fitted: Fitted) -> dict[str, Any]:
    findings = fitted.findings
    detailed = _worth_detail(fitted)
    return {
        "format": "sourceward report",
        "version": REPORT_VERSION,
        "verdict": verdict(fitted),
        "next_steps": next_steps(fitted),
        "fitted_on": fitted.stamp and fitted.stamp.date,
        "fitted_by": fitted.stamp and fitted.stamp.version,
        "strategy": findings.strategy,
        "task": fitted.output and fitted.output.task,
        "source_rows": round(findings.source_rows),
        "target_rows": round(findings.target_rows),
        "model_calls": fitted.plan.calls,
        "changes_output": bool(fitted.plan.score_steps),
        "evidence": evidence_entry(findings.evidence),
        "sites": sites_entry(fitted),
        "suggestions": suggestions(fitted),
        "notes": notes(fitted),
        "absent_columns": absent_columns(fitted),
        "columns": [column_entry(fitted, c, c.name in detailed) for c in findings.columns],
        "selection_path": [
            {"column": step.column, "score": step.score, "wins": step.wins, "kept": step.kept}
            for step in findings.selection_path
        ],
        "correction": _correction(fitted),
        "thresholds": _thresholds(fitted),
        "charts": {
            chart: {
                c.label: {"x": c.x.tolist(), "y": c.y.tolist()}
                for c in findings.charts
                if c.chart == chart
            }
            for chart in dict.fromkeys(curve.chart for curve in findings.charts)
        },
    }


def verdict(fitted: Fitted) -> str:
    if fitted.sites:
        return sites_verdict(fitted)
    mapped, total = len(fitted.plan.adapted), len(fitted.findings.columns)
    changes = []
    if mapped:
        changes.append(f"{mapped:,} of {total:,} columns {'is' if mapped == 1 else 'are'} adapted")
    changes += [step.describe() for step in fitted.plan.score_steps]
    suggested = sum(bool(column.suggestion) for column in fitted.findings.columns)
    concerns = []
    if suggested and fitted.output and fitted.output.score_column:
        concerns.append(
            f"{suggested:,} {'column looks' if suggested == 1 else 'columns look'} broken"
        )
    elif suggested:
        concerns.append(
            f"{suggested:,} {'repair is' if suggested == 1 else 'repairs are'} suggested"
        )
    if troubled := troubled_columns(fitted):
        concerns.append(f"{listed(troubled, 3)} {'needs' if len(troubled) == 1 else 'need'} a look")
    if not (changes or concerns):
        return "Nothing to adapt: the model is left as it is."
    return headline(changes, concerns)


def suggestions(fitted: Fitted) -> list[dict[str, Any]]:
    if fitted.sites:
        sites = fitted.by_site.items()
        return [entry | {"site": name} for name, site in sites for entry in suggestions(site)]
    chains = fitted.suggestions
    return [
        {
            "column": c.name,
            "repairs": list(map(repr, chains[c.name])),
            "reason": c.suggestion.reason,
            "site": None,
        }
        for c in fitted.findings.columns
        if c.suggestion
    ]


def gathered(suggested: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One entry for the sites that share a suggestion, with the first one's reason."""
    alike: dict[Any, list[dict[str, Any]]] = {}
    for entry in suggested:
        alike.setdefault((entry["column"], *entry["repairs"]), []).append(entry)
    return [
        first | {"where": "" if first["site"] is None else f" at {listed(sites, 3)}"}
        for first, sites in ((own[0], [entry["site"] for entry in own]) for own in alike.values())
    ]


def notes(fitted: Fitted) -> list[str]:
    found = list(fitted.findings.notes)
    if absent := absent_columns(fitted):
        found.insert(
            0,
            f"Mostly missing or zero in the target, unlike the source: {listed(absent)}. "
            "No map restores lost values.",
        )
    if fitted.findings.strategy == "all" and fitted.findings.evidence.gain is None:
        found.append(
            "Mapping every column does harm where the population itself differs. "
            "Check it with labels."
        )
    return found


def absent_columns(fitted: Fitted) -> list[Name]:
    def presence(summary: Any) -> float:
        zeros = (
            summary.weights[summary.values == 0].sum() if isinstance(summary, NumberProfile) else 0
        )
        return float((summary.total - zeros) / ((summary.total + summary.missing) or 1))

    completed = {step.column for step in fitted.plan.steps_at(Stage.COMPLETE)}
    return [
        column.name
        for column in fitted.findings.columns
        if column.source is not None
        and column.name not in completed
        and not column.suggestion
        and presence(column.target) < ABSENT_RATIO * presence(column.source)
        and presence(column.source) * fitted.findings.target_rows >= 20
        and presence(column.source) >= 0.05
    ]


def _worth_detail(fitted: Fitted) -> set[Name]:
    if fitted.sites or not fitted.findings.source_rows:  # There is no pair of curves to compare.
        return set()
    ranked = sorted(fitted.findings.columns, key=lambda c: not (c.adapted or c.suggestion))
    usable = [column.name for column in ranked if can_be_charted(column)]
    return set(usable[:DETAILED_COLUMNS])


def _thresholds(fitted: Fitted) -> list[dict[str, float]]:
    kept, output = Thresholds.of_charts(fitted.findings.charts), fitted.output
    if not (kept and output and output.link.has_positive and fitted.plan.score_steps):
        return []
    return [
        {"alert_rate": kept.rates(old)[0], "frozen": old, "adapted": kept.matching(old)}
        for old in (kept.usual() if output.form != "vote" else ())
    ]


def _correction(fitted: Fitted) -> dict[str, Any] | None:
    steps = (s.shared if isinstance(s, SiteCorrection) else s for s in fitted.plan.score_steps)
    correction = next((step for step in steps if isinstance(step, Correction)), None)
    if correction is None:
        return None
    terms = []
    for term in correction.terms:
        entries = term.values.reshape(term.n_entries, -1)
        terms.append(
            {
                "column": term.name,
                "range": float(np.ptp(entries[:-1], axis=0).max()),
                "knots": None if term.knots is None else term.knots.tolist(),
                "levels": term.levels and list(term.levels),
                "values": entries.tolist(),
            }
        )
    return {
        "intercept": correction.intercept.tolist(),
        "slope": (1 + correction.slope).tolist(),
        "views": [
            {
                "mapped": list(view.mapped),
                "repaired": view.repaired,
                "weights": view.weights.tolist(),
            }
            for view in correction.views
        ],
        "trees": sum(len(forest.trees) for forest in correction.forests),
        "terms": sorted(terms, key=lambda term: -term["range"]),
    }
