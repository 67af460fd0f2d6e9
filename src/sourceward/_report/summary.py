"""The report's content, as plain data. The text and HTML forms only lay it out."""

from typing import Any, cast

import numpy as np

from sourceward._errors import listed
from sourceward._profiles.levels import LevelProfile
from sourceward._profiles.numbers import NumberProfile
from sourceward._results.findings import ColumnFinding
from sourceward._results.fitted import Fitted
from sourceward._results.thresholds import Thresholds
from sourceward._steps.correction import Correction
from sourceward._steps.recode import Replace
from sourceward._steps.step import Stage
from sourceward._steps.transport import MapLevels, MapNumbers
from sourceward._tables.schema import Name
from sourceward._transport.levels import LevelMap

REPORT_VERSION = 1
DETAILED_COLUMNS = 40
SHOWN_LEVELS = 12
RANKS = np.linspace(0.005, 0.995, 67)
# A column has gone absent if it is filled this much less often than in the source.
ABSENT_RATIO = 0.2
# The share of cells that makes a column empty, out of range or full of unknown levels.
TROUBLED_SHARE = 0.25


def summarise(fitted: Fitted) -> dict[str, Any]:
    findings, evidence = fitted.findings, fitted.findings.evidence
    detailed = _worth_detail(fitted)
    return {
        "format": "sourceward report",
        "version": REPORT_VERSION,
        "verdict": verdict(fitted),
        "strategy": findings.strategy,
        "task": fitted.output and fitted.output.task,
        "source_rows": round(findings.source_rows),
        "target_rows": round(findings.target_rows),
        "model_calls": fitted.plan.calls,
        "changes_output": bool(fitted.plan.score_steps),
        "evidence": {
            "statement": evidence.statement,
            "metric": evidence.metric,
            "n_labels": evidence.n_labels,
            "before": evidence.before,
            "after": evidence.after,
            "gain": evidence.gain,
            "interval": evidence.interval and list(evidence.interval),
            "periods": [
                {
                    "period": p.period,
                    "n_labels": p.n_labels,
                    "before": p.before,
                    "after": p.after,
                    "gain": p.gain,
                }
                for p in evidence.periods
            ],
        },
        "suggestions": suggestions(fitted),
        "notes": notes(fitted),
        "absent_columns": absent_columns(fitted),
        "columns": [_column(fitted, c, c.name in detailed) for c in findings.columns],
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
    mapped, total = len(fitted.plan.adapted), len(fitted.findings.columns)
    changes = []
    if mapped:
        changes.append(f"{mapped:,} of {total:,} columns {'is' if mapped == 1 else 'are'} adapted")
    changes += [step.describe() for step in fitted.plan.score_steps]
    suggested = sum(bool(column.suggestion) for column in fitted.findings.columns)
    concerns = []
    if suggested:
        concerns.append(
            f"{suggested:,} {'repair is' if suggested == 1 else 'repairs are'} suggested"
        )
    if troubled := troubled_columns(fitted):
        concerns.append(f"{listed(troubled, 3)} {'needs' if len(troubled) == 1 else 'need'} a look")
    if not (changes or concerns):
        return "Nothing to adapt: the model is left as it is."
    sentence = " and ".join(changes) or "nothing is adapted"
    sentence += f", but {' and '.join(concerns)}" if concerns else ""
    return f"{sentence[0].upper()}{sentence[1:]}."


def suggestions(fitted: Fitted) -> list[dict[str, Any]]:
    chains = fitted.suggestions
    return [
        {
            "column": c.name,
            "repairs": list(map(repr, chains[c.name])),
            "reason": c.suggestion.reason,
        }
        for c in fitted.findings.columns
        if c.suggestion
    ]


def troubled_columns(fitted: Fitted) -> list[Name]:
    """Those left empty, out of range or full of unknown levels, unless the model ignores them."""

    def is_troubled(source: Any, target: Any) -> bool:
        if not source or not source.n_distinct:
            return False
        if target.missing_share > source.missing_share + TROUBLED_SHARE:
            return True
        if isinstance(source, LevelProfile):
            unknown = target.shares.sum() - target.shares_of(source.names).sum()
            return bool(unknown > TROUBLED_SHARE and not source.unlisted)
        if not target.n_distinct:
            return False
        below, reached = target.rank_interval_of(source.values[[0, -1]])
        return bool(below[0] + 1 - reached[1] > TROUBLED_SHARE)

    handled = {*fitted.plan.adapted, *fitted.plan.declared}
    return [
        column.name
        for column in fitted.findings.columns
        if not (column.name in handled or column.suggestion or column.effect == 0)
        and fitted.schema.features[column.name] != "time"
        and is_troubled(column.source, column.target)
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
    ranked = sorted(fitted.findings.columns, key=lambda column: not column.adapted)
    usable = [
        c.name
        for c in ranked
        if c.source and c.target and c.source.n_distinct and c.target.n_distinct
    ]
    return set(usable[:DETAILED_COLUMNS])


def _column(fitted: Fitted, column: ColumnFinding, detailed: bool) -> dict[str, Any]:
    source, target, step = column.source, column.target, fitted.plan.maps.get(column.name)
    arriving = (
        column.arriving
        if type(column.arriving) is type(target) and column.arriving and column.arriving.total
        else target
    )
    entry: dict[str, Any] = {
        "name": column.name,
        "kind": fitted.schema.features[column.name],
        "adapted": column.adapted,
        "suggested": bool(column.suggestion),
        "declared": column.name in fitted.plan.declared,
        "reason": column.reason,
        "effect": column.effect,
        "shift": column.shift,
        "wasserstein": column.wasserstein,
        "missing_share": None,
    }
    if source and target:
        entry["missing_share"] = {"source": source.missing_share, "target": target.missing_share}
    if detailed and isinstance(source, NumberProfile) and isinstance(target, NumberProfile):
        values = target.quantiles(RANKS)
        adapted = step.map(values) if isinstance(step, MapNumbers) else values
        entry["quantiles"] = {
            "ranks": RANKS.tolist(),
            "source": source.quantiles(RANKS).tolist(),
            "target": cast(Any, arriving).quantiles(RANKS).tolist(),
            "adapted": adapted.tolist() if step or arriving is not target else None,
        }
    if detailed and isinstance(source, LevelProfile) and isinstance(target, LevelProfile):
        names = sorted({*source.names, *target.names})
        shares = np.c_[source.shares_of(names), target.shares_of(names)]
        entry["levels"] = [
            {"level": names[at], "source": float(shares[at, 0]), "target": float(shares[at, 1])}
            for at in np.argsort(-shares.max(axis=1), kind="stable")[:SHOWN_LEVELS]
        ]
        entry["flows"] = _flows(step.map, target) if isinstance(step, MapLevels) else []
        entry["flows"] = [*_recodings(fitted, column), *entry["flows"]][:SHOWN_LEVELS]
    return entry


def _recodings(fitted: Fitted, column: ColumnFinding) -> list[dict[str, Any]]:
    """Levels that are replaced whole. Their share of rows is None where it was not kept."""
    arriving = column.arriving if isinstance(column.arriving, LevelProfile) else None
    return [
        {
            "from": old,
            "to": new,
            "share_of_level": 1.0,
            "share_of_rows": arriving and float(arriving.shares_of([old])[0]),
        }
        for step in fitted.plan.by_column.get(column.name, ())
        if isinstance(step, Replace)
        for old, new in step.names.items()
    ]


def _flows(level_map: LevelMap, target: LevelProfile) -> list[dict[str, Any]]:
    """The largest moves between levels, by the share of all target rows that each takes."""
    mass = target.shares_of(level_map.origins)[level_map.owners] * level_map.shares
    flows: list[dict[str, Any]] = []
    for at in np.argsort(-mass, kind="stable"):
        origin, image = (
            level_map.origins[level_map.owners[at]],
            level_map.images[level_map.destinations[at]],
        )
        if origin != image:
            share = float(level_map.shares[at])
            flows.append(
                {
                    "from": origin,
                    "to": image,
                    "share_of_level": share,
                    "share_of_rows": float(mass[at]),
                }
            )
        if len(flows) == SHOWN_LEVELS:
            break
    return flows


def _thresholds(fitted: Fitted) -> list[dict[str, float]]:
    kept, output = Thresholds.of_charts(fitted.findings.charts), fitted.output
    if not (kept and output and output.link.has_positive and fitted.plan.score_steps):
        return []
    return [
        {"alert_rate": kept.rates(old)[0], "frozen": old, "adapted": kept.matching(old)}
        for old in (kept.usual() if output.form != "vote" else ())
    ]


def _correction(fitted: Fitted) -> dict[str, Any] | None:
    correction = next((s for s in fitted.plan.score_steps if isinstance(s, Correction)), None)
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
