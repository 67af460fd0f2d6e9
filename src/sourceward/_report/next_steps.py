"""What the reader of a report must do, most pressing first."""

from collections.abc import Iterable

from sourceward._data.schema import Name
from sourceward._errors import listed
from sourceward._report.columns import shows_a_loss, troubled_columns
from sourceward._runtime.fitted import Fitted


def next_steps(fitted: Fitted) -> list[str]:
    parts = list(fitted.by_site.values()) or [fitted]
    columns = [(part, column) for part in parts for column in part.findings.columns]
    suggested = _names(column.name for _, column in columns if column.suggestion)
    troubled = _names(name for part in parts for name in troubled_columns(part))
    found = _names(c.name for part, c in columns if c.adapted and c.name not in part.plan.declared)
    evidence, steps = fitted.findings.evidence, []
    if shows_a_loss(fitted):
        return ["Do not ship this adapter: the labels show a loss. Review what it changes."]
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
            f"Find out why cells of {troubled} are empty, out of range or unknown to the model."
        )
    if found and fitted.findings.strategy == "auto":
        steps.append(f"Confirm the repair of {found}, since a real change can look like a fault.")
    is_changed = bool(fitted.plan.score_steps) or any(part.plan.adapted for part in parts)
    if is_changed and evidence.gain is None:
        steps.append("To measure the gain, label a few hundred random rows and evaluate on them.")
    elif is_changed and not (evidence.interval and evidence.interval[0] > 0):
        steps.append("The labels show no clear gain, so evaluate on more before you rely on it.")
    if fitted.plan.score_steps:
        steps.append("Serve the adapter's predictions, and check any threshold on the new scores.")
    if not steps and not is_changed:
        return ["Keep the model as it is, and check new batches against this adapter."]
    return steps or ["Ship the adapter, and check new batches against it."]


def _names(names: Iterable[Name]) -> str:
    return listed(dict.fromkeys(names), 3)
