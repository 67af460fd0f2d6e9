"""The report's content, as plain data. The text and HTML forms only lay it out.

With many sites, it also says which columns are broken where, and which sites gain.
"""

from collections.abc import Iterable
from hashlib import sha256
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
    shows_a_loss,
    troubled_columns,
    unfamiliar_columns,
)
from sourceward._report.pairs import advice, pairs_entry
from sourceward._runtime.fitted import Fitted, Thresholds
from sourceward._runtime.plan import Plan
from sourceward._runtime.saving import checksum
from sourceward._runtime.serving import fallback_of
from sourceward._runtime.steps import Stage
from sourceward._runtime.steps.correction import Correction, SiteCorrection

REPORT_VERSION = 1
DETAILED_COLUMNS = 40
# A column has gone absent if it is filled this much less often than in the source.
ABSENT_RATIO = 0.2

GRID_COLUMNS, CHARTED = 30, 12
_TO_MEASURE = "To measure the gain, label a few hundred random rows and evaluate on them."


def summarise(fitted: Fitted, evaluation: dict[str, Any] | None = None) -> dict[str, Any]:
    """`evaluation` is one on fresh labels, as data."""
    findings = fitted.findings
    detailed, troubled = _worth_detail(fitted), set(troubled_columns(fitted))
    return {
        "format": "sourceward report",
        "version": REPORT_VERSION,
        "verdict": verdict(fitted),
        "next_steps": _next_steps(fitted, evaluation),
        "fitted_on": fitted.stamp and fitted.stamp.date,
        "fitted_by": fitted.stamp and fitted.stamp.version,
        **identity(fitted),
        "label": findings.label,
        "settings": findings.settings,
        "evaluation": evaluation,
        "strategy": findings.strategy,
        "task": fitted.output and fitted.output.task,
        "source_rows": round(findings.source_rows),
        "target_rows": round(findings.target_rows),
        "model_calls": fitted.plan.calls,
        "model_rows": fitted.findings.model_rows,
        "changes_output": bool(fitted.plan.score_steps),
        "evidence": evidence_entry(findings.evidence),
        "pairs": pairs_entry(fitted),
        "sites": sites_entry(fitted),
        "suggestions": suggestions(fitted),
        "troubled": [
            {"column": c.name, "reason": c.reason} for c in findings.columns if c.name in troubled
        ],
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


def identity(fitted: Fitted) -> dict[str, Any]:
    """What ties a report to one saved adapter and one model."""
    output, fingerprint = fitted.output, None
    if fitted.fingerprint is not None:
        fingerprint = sha256(fitted.fingerprint.astype("<f4").tobytes()).hexdigest()[:16]
    has_positive = output and output.link.has_positive and output.classes
    return {
        "checksum": checksum(fitted),
        "model_fingerprint": fingerprint,
        "positive": output.classes[output.positive] if output and has_positive else None,
    }


def verdict(fitted: Fitted) -> str:
    if fitted.sites:
        return _sites_verdict(fitted)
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
    if unfamiliar := unfamiliar_columns(fitted):
        holds = "holds" if len(unfamiliar) == 1 else "hold"
        concerns.append(f"{listed(unfamiliar, 3)} {holds} much that the source never did")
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
        and not (column.suggestion or column.troubled)
        and presence(column.target) < ABSENT_RATIO * presence(column.source)
        and presence(column.source) * fitted.findings.target_rows >= 20
        and presence(column.source) >= 0.05
    ]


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


def _worth_detail(fitted: Fitted) -> set[Name]:
    if fitted.sites or not fitted.findings.source_rows:  # There is no pair of curves to compare.
        return set()
    ranked = sorted(
        fitted.findings.columns, key=lambda c: not (c.adapted or c.suggestion or c.troubled)
    )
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


def _sites_verdict(fitted: Fitted) -> str:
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


def _next_steps(fitted: Fitted, evaluation: dict[str, Any] | None) -> list[str]:
    """What the reader of a report must do, most pressing first."""
    parts = list(fitted.by_site.values()) or [fitted]
    columns = [(part, column) for part in parts for column in part.findings.columns]
    suggested = _names(column.name for _, column in columns if column.suggestion)
    troubled = _names(name for part in parts for name in troubled_columns(part))
    found = _names(c.name for part, c in columns if c.adapted and _is_found(part.plan, c.name))
    evidence, steps = fitted.findings.evidence, []
    # Fresh labels outrank those of the fit.
    fresh = evaluation["overall"] if evaluation and evaluation["overall"]["interval"] else None
    interval = fresh["interval"] if fresh else evidence.interval
    if interval and interval[1] < 0:
        return ["Do not ship this adapter: the labels show a loss. Review what it changes."]
    groups = evaluation["groups"] if evaluation else ()
    if harmed := [group["name"] for group in groups if group["status"] == "worse"]:
        steps.append(f"Look into {listed(harmed, 3)}, for which fresh labels show a loss.")
    if worse := [n for n, site in fitted.by_site.items() if shows_a_loss(site)]:
        steps.append(f"Keep the frozen model at {listed(worse, 3)}, where the labels show a loss.")
    if suggested and fitted.output and fitted.output.score_column:
        steps.append(f"Have the feed of {suggested} checked where the scores are made.")
    elif suggested:
        steps.append(
            f"Ask someone who knows the feed about {suggested}. If a suggested repair is right, "
            "declare it and fit again."
        )
    if troubled:
        steps.append(
            f"Have the feed of {troubled} checked, since it looks broken and has no repair."
        )
    if unfamiliar := _names(name for part in parts for name in unfamiliar_columns(part)):
        steps.append(f"Check the model on rows whose {unfamiliar} it has not met before.")
    if agreement := fitted.findings.agreement:
        steps += filter(None, [advice(agreement)])
        if agreement.n_mispaired:
            steps.append(f"Check the join, since {agreement.n_mispaired:,} pairs look mispaired.")
    elif found and fitted.findings.strategy == "auto":
        steps.append(f"Confirm the repair of {found}, since a real change can look like a fault.")
    is_changed = bool(fitted.plan.score_steps) or any(part.plan.adapted for part in parts)
    is_measured, gains = bool(fresh) or evidence.gain is not None, interval and interval[0] > 0
    if is_changed and not is_measured:
        steps += [] if agreement else [_TO_MEASURE]
    elif is_changed and not gains:
        steps.append("The labels show no clear gain, so evaluate on more before you rely on it.")
    if fitted.plan.score_steps and gains:
        steps.append("Serve the adapter's predictions, and check any threshold on the new scores.")
    elif fitted.plan.score_steps:
        steps.append("If you do ship it, its scores are on a new scale, so check any threshold.")
    if not steps and not is_changed:
        return ["Keep the model as it is, and check new batches against this adapter."]
    return steps or ["Ship the adapter, and check new batches against it."]


def _is_found(plan: Plan, name: Name) -> bool:
    steps = plan.by_column.get(name, ())
    return name not in plan.declared and not all(
        getattr(s, "is_given", False) and s.stage == Stage.NAME for s in steps
    )


def _names(names: Iterable[Name]) -> str:
    return listed(dict.fromkeys(names), 3)
