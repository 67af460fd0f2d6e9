"""The log, read as one entry for each batch, for `history` and for the report."""

from collections.abc import Sequence
from typing import Any

from sourceward._deployment.folder import Folder
from sourceward._deployment.state import State, Step
from sourceward._deployment.stretches import columns_of
from sourceward._report.summary import identity
from sourceward._runtime.fitted import Fitted

COLUMNS = (
    "period", "rows", "labels", "action", "version", "forecast", "low", "high", "frozen", "served",
    "breaks", "mends", "changes", "alerts",
)  # fmt: skip


def steps(folder: Folder, state: State) -> list[Step]:
    return [folder.step(number) for number in range(1, state.n_steps + 1)]


def batches(log: Sequence[Step]) -> list[dict[str, Any]]:
    """A step's sentences go with the batch that was newest. A forecast is the first that was made,
    since later ones may know the batch's labels."""
    found: dict[int, dict[str, Any]] = {}
    starts = {}
    for step in log:
        for score in step.scores:
            lists: Any = {name: [] for name in COLUMNS[-4:]}
            own = found.setdefault(score.batch, dict.fromkeys(COLUMNS) | lists | {"action": "kept"})
            own |= {"period": score.period, "rows": score.n_rows, "labels": score.n_labels}
            own |= {"version": score.version, "frozen": score.frozen, "served": score.served}
            starts[score.batch] = score.start, score.batch
        for event in step.events:
            found[event.batch][f"{event.kind}s"].append(event.column)
        if own := found.get(step.newest or 0, {}):
            if own["forecast"] is None and step.n_rows:
                ends = step.outlook.interval or (None, None)
                own |= {"forecast": step.outlook.value, "low": ends[0], "high": ends[1]}
            own["action"] = own["action"] if step.action == "kept" else step.action
            own["changes"] += step.changes
            own["alerts"] += (alert for alert in step.alerts if alert not in own["alerts"])
    return [found[number] for number in sorted(found, key=starts.__getitem__)]


def as_frame(entries: Sequence[dict[str, Any]]) -> Any:
    import pandas as pd

    return pd.DataFrame(entries, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[5:10], float))


def summary(folder: Folder, state: State, served: Fitted) -> dict[str, Any]:
    log = steps(folder, state)
    entries, options = batches(log), state.options
    periods = {score.batch: score.period for step in log for score in step.scores}
    scored = [
        entry for entry in entries if entry["served"] is not None and entry["frozen"] is not None
    ]
    forecast = [entry for entry in scored if entry["low"] is not None]
    return {
        "format": "sourceward deployment",
        "version": 1,
        "name": folder.path.name,
        "in_service": state.in_service,
        "is_held": state.is_held,
        "is_bypassed": state.is_bypassed,
        **identity(served),
        "label": options.label or served.findings.label,
        "settings": {"key": options.key, "time": options.time, **options.settings},
        "last_step": log[-1].to_dict() if log else None,
        "overall": {
            "batches": len(scored),
            "labels": sum(entry["labels"] for entry in scored),
            "frozen": _mean(scored, "frozen"),
            "served": _mean(scored, "served"),
            "forecast_error": _mean(
                [{"gap": abs(e["forecast"] - e["served"])} for e in forecast], "gap"
            ),
        },
        "in_force": [
            {"column": name, "reason": own.reason, "is_repaired": not own.is_unrepaired}
            for name, own in columns_of(served).items()
            if own.chain or own.is_unrepaired
        ],
        "is_corrected": bool(served.plan.score_steps),
        "store": {
            "batches": len(state.batches),
            "rows": sum(batch.n_kept for batch in state.batches),
            "labels": sum(batch.n_labels for batch in state.batches),
            "keep_batches": options.keep_batches,
            "keep_days": options.keep_days,
        },
        "versions": [
            step.to_dict() | {"period": periods.get(step.newest or 0)}
            for step in log
            if step.changes
        ],
        "batches": entries,
    }


def _mean(entries: Sequence[dict[str, Any]], name: str) -> float | None:
    return sum(entry[name] for entry in entries) / len(entries) if entries else None
