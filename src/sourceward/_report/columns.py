"""The parts of the report that a whole target and a single site share.

Most of it is a column before and after its repair: as histograms, as flows between levels, and as
a few example values.
"""

import math
from typing import Any

import numpy as np

from sourceward._data.column_profile import LevelProfile, NumberProfile
from sourceward._data.privacy import is_counted_out
from sourceward._data.schema import Name
from sourceward._runtime.fitted import ColumnFinding, Evidence, Fitted
from sourceward._runtime.maps import LevelMap
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Run, Stage
from sourceward._runtime.steps.recode import Replace
from sourceward._runtime.steps.transport import MapLevels, MapNumbers
from sourceward._value import Floats

SHOWN_LEVELS = 12
RANKS = np.linspace(0.005, 0.995, 67)
# The share of cells that makes a column empty, out of range or full of unknown levels.
TROUBLED_SHARE = 0.25

BINS = 20
# The outer half percents are left out, so that a stray cell does not flatten a chart.
CHARTED_RANKS = np.linspace(0.005, 0.995, 1_980)
EXAMPLE_RANKS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
MOST_CODES = 3
# Two distributions share an axis only if each takes this much of it.
LEGIBLE = 0.25


def headline(changes: list[str], concerns: list[str]) -> str:
    sentence = " and ".join(changes) or "nothing is adapted"
    sentence += f", but {' and '.join(concerns)}" if concerns else ""
    return f"{sentence[0].upper()}{sentence[1:]}."


def evidence_entry(evidence: Evidence) -> dict[str, Any]:
    return {
        "statement": evidence.statement,
        "metric": evidence.metric,
        "n_labels": evidence.n_labels,
        "before": evidence.before,
        "after": evidence.after,
        "gain": evidence.gain,
        "interval": evidence.interval and list(evidence.interval),
        "repaired": evidence.repaired,
        "n_positives": evidence.n_positives,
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
    }


def shows_a_loss(fitted: Fitted) -> bool:
    interval = fitted.findings.evidence.interval
    return interval is not None and interval[1] < 0


def troubled_columns(fitted: Fitted) -> list[Name]:
    """Those that the judge names. One that it did not see, such as a declared one, is troubled if
    it is unfamiliar."""
    if fitted.sites:
        return list(dict.fromkeys(n for s in fitted.by_site.values() for n in troubled_columns(s)))
    unfamiliar = set(_unfamiliar(fitted))
    return [
        column.name
        for column in fitted.findings.columns
        if column.troubled or (column.broken is None and column.name in unfamiliar)
    ]


def unfamiliar_columns(fitted: Fitted) -> list[Name]:
    """Those that do not look broken, but often hold what the source never did."""
    troubled = set(troubled_columns(fitted))
    return [name for name in _unfamiliar(fitted) if name not in troubled]


def _unfamiliar(fitted: Fitted) -> list[Name]:
    """Those left empty, out of range or full of unknown levels, unless the model ignores them."""

    def is_troubled(source: Any, target: Any, has_known_gaps: bool) -> bool:
        if not source or source.n_distinct < 2:
            return False
        if target.missing_share > source.missing_share + TROUBLED_SHARE and not has_known_gaps:
            return True
        if isinstance(source, LevelProfile):
            unknown = target.shares.sum() - target.shares_of(source.names).sum()
            return bool(unknown > TROUBLED_SHARE + source.unlisted / source.total)
        if not target.n_distinct:
            return False
        below, reached = target.rank_interval_of(source.values[[0, -1]])
        return bool(below[0] + 1 - reached[1] > TROUBLED_SHARE)

    plan = fitted.plan
    changed = {s.column for s in plan.row_steps if s.changes_cells and s.stage != Stage.NAME}
    kept = {step.column for step in plan.row_steps if not step.changes_cells}
    # What the fit repairs it also checks against the source. A declared repair may be wrong.
    handled = {*changed.difference(plan.declared), *plan.maps, *kept}
    return [
        column.name
        for column in fitted.findings.columns
        if not (column.name in handled or column.suggestion or column.effect == 0)
        and fitted.schema.features[column.name] != "time"
        and is_troubled(column.source, column.target, column.name in changed)
    ]


def can_be_charted(column: ColumnFinding) -> bool:
    summaries = column.source, column.target
    return all(s and s.n_distinct and not is_counted_out(s) for s in summaries)


def column_entry(fitted: Fitted, column: ColumnFinding, detailed: bool) -> dict[str, Any]:
    source, target, step = column.source, column.target, fitted.plan.maps.get(column.name)
    arriving: Any = (
        column.arriving
        if type(column.arriving) is type(target) and column.arriving and column.arriving.total
        else target
    )
    entry: dict[str, Any] = {
        "name": column.name,
        "kind": fitted.schema.features[column.name],
        "adapted": column.adapted,
        "suggested": bool(column.suggestion),
        "filled": any(
            s.stage == Stage.COMPLETE for s in fitted.plan.by_column.get(column.name, ())
        ),
        "declared": column.name in fitted.plan.told,
        "broken": column.broken,
        "reason": column.reason,
        "effect": column.effect,
        "shift": column.shift,
        "wasserstein": column.wasserstein,
        "missing_share": None,
    }
    if source and target:
        entry["missing_share"] = {"source": source.missing_share, "target": target.missing_share}
    if detailed and isinstance(source, NumberProfile) and isinstance(target, NumberProfile):

        def sides(ranks: Floats) -> tuple[Floats, Floats, Floats | None]:
            values = target.quantiles(ranks)
            adapted = step.map(values) if isinstance(step, MapNumbers) else values
            is_changed = step or arriving is not target
            return (
                source.quantiles(ranks),
                arriving.quantiles(ranks),
                adapted if is_changed else None,
            )

        quantiles = (None if side is None else side.tolist() for side in sides(RANKS))
        entry["quantiles"] = {"ranks": RANKS.tolist()}
        entry["quantiles"] |= zip(("source", "target", "adapted"), quantiles, strict=True)
        old, before, after = sides(CHARTED_RANKS)
        own = fitted.plan.by_column.get(column.name, ())
        if after is None and any(step.stage < Stage.MAP for step in own):
            # It came as text or under another name, and only its repaired cells were kept.
            entry["histograms"] = _histograms(old, None, before)
        else:
            entry["histograms"] = _histograms(old, before, after)
        is_numeric = column.arriving is None or arriving is column.arriving
        entry["examples"] = _examples(fitted.plan, column.name, arriving) if is_numeric else []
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


def _histograms(source: Floats, target: Any, adapted: Any) -> list[dict[str, Any]]:
    """Each entry is one chart, with its `edges` and the share in each bin for some of the sides.

    Either of `target` and `adapted` may be None.
    """
    seen = {"target": target} if adapted is None else {"adapted": adapted}
    charts = [] if adapted is None or target is None else [{"target": target}]
    compared = {"source": source, **seen}
    whole = np.ptp(np.concatenate(list(compared.values())))
    if all(np.ptp(cells) >= LEGIBLE * whole or not np.ptp(cells) for cells in compared.values()):
        charts.append(compared)
    else:
        charts += [seen, {"source": source}]
    return [_binned(sides) for sides in charts]


def _binned(sides: dict[str, Floats]) -> dict[str, Any]:
    cells = np.concatenate(list(sides.values()))
    low, high = cells.min(), cells.max()
    if (cells == np.rint(cells)).all() and max(-low, high) < 2**50:
        width = math.ceil((high - low + 1) / BINS)  # As many whole numbers in each bin.
        edges = np.arange(low - 0.5, high + width, width)
    else:
        margin = 0 if high - low > 1e-9 * abs(high) else abs(high) / 10
        edges = np.linspace(low - margin, high + margin, BINS + 1)
    shares = {side: np.histogram(own, edges)[0] / len(own) for side, own in sides.items()}
    return {"edges": edges.tolist()} | {side: own.tolist() for side, own in shares.items()}


def _examples(plan: Plan, name: Name, arriving: NumberProfile) -> list[dict[str, float | None]]:
    """Values from the target's summary, and what the model gets for each. None is a missing cell.

    Where the cells may not be saved, the summary holds round numbers near them.
    """
    steps = plan.steps_once_read(name, Stage.PREPARE, Stage.MAP)
    if not steps or plan.schema.features[name] != "number":
        return []
    at = np.minimum(
        arriving.rank_intervals()[1].searchsorted(EXAMPLE_RANKS), arriving.n_distinct - 1
    )
    replaced = [old for step in steps if isinstance(step, Replace) for old, _ in step.pairs]
    codes = [
        float(old) for old in replaced if isinstance(old, int | float) and old in arriving.values
    ]
    found, run = [], Run(plan.schema, plan.row_hash)
    for value in sorted({*arriving.values[at].tolist(), *codes[:MOST_CODES]}):
        cell: Any = value
        for step in steps:
            if (cell := step.on_cell(cell, run)) is NotImplemented:
                return []
        is_number = cell is not None and math.isfinite(cell := float(cell))
        found.append({"before": value, "after": cell if is_number else None})
    return found
