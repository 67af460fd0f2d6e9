"""Say which of `adapt`'s settings had no effect on its result."""

from collections.abc import Mapping
from typing import Any

from sourceward._runtime.fitted import Fitted
from sourceward._runtime.steps.transport import MapLevels, MapNumbers


def idle_notes(changed: Mapping[str, Any], fitted: Fitted) -> list[str]:
    """`changed` holds the arguments that were not left at their defaults."""
    plan = fitted.plan
    steps = [step for route in plan.routes for step in route.row_steps]
    steps += [own for step in plan.score_steps for own in step.row_steps]
    levels = {step.column for step in steps if isinstance(step, MapLevels)}
    has_numbers = any(isinstance(step, MapNumbers) for step in steps)
    has_model, has_labels = fitted.output is not None, fitted.findings.evidence.metric is not None
    reasons = {
        "there is no model": (
            has_model, "task classes pos_label threshold output_name metric max_calls inputs_only"
        ),
        "no labels were used": (has_labels, "metric groups sample_weight"),
        "every row costs one model call, and no score is changed": (
            has_labels or bool(plan.stochastic), "max_calls inputs_only"
        ),
        "no column of numbers is mapped": (has_numbers, "p tails"),
        "no column of levels is mapped": (bool(levels), "unseen"),
        "none of its columns is mapped": (bool(levels & set(changed.get("costs", ()))), "costs"),
        "no block is mapped": (bool(levels & set(plan.schema.block_columns)), "block_output"),
    }  # fmt: skip
    idle: dict[str, str] = {}
    for reason, (matters, names) in reasons.items():
        idle = {name: reason for name in names.split() if name in changed and not matters} | idle
    return [f"`{name}=` had no effect, since {idle[name]}." for name in changed if name in idle]
