"""What differs between two adapters, in a few sentences."""

import textwrap
from collections.abc import Sequence

import numpy as np

from sourceward._deployment.stretches import Column, columns_of
from sourceward._errors import listed
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.steps import Repair
from sourceward._value import Floats

TOLD_COLUMNS, LONGEST = 5, 220


def column_changes(old: Fitted, new: Fitted) -> list[str]:
    before, after = columns_of(old), columns_of(new)
    changed = [name for name, own in after.items() if not own.is_like(before[name])]
    told = [
        f"Column {name!r} {_change(before[name], after[name])}." for name in changed[:TOLD_COLUMNS]
    ]
    others = changed[TOLD_COLUMNS:]
    return told + [f"So have {len(others):,} more columns changed: {listed(others)}."] * bool(
        others
    )


def _change(old: Column, new: Column) -> str:
    reason = textwrap.shorten(new.reason, LONGEST, placeholder=" ...")
    if list(new.chain) == list(old.chain):
        return (
            f"looks broken, and has no repair: {reason}"
            if new.is_unrepaired
            else "looks sound again"
        )
    if new.is_declared:
        return f"now has the declared {_in_brief(new.chain)}"
    if new.chain:
        return f"is now repaired{' otherwise' * bool(old.chain)}: {reason}"
    dropped = f"no longer has its {'declared ' * old.is_declared}repair"
    return f"{dropped}, and looks broken: {reason}" if new.is_unrepaired else dropped


def _in_brief(chain: Sequence[Repair]) -> str:
    return " and ".join(type(repair).__name__ for repair in chain)


def correction_change(old: Fitted, new: Fitted, before: Floats, after: Floats) -> list[str]:
    """`before` and `after` are the newest rows' scores under each correction."""
    had_one, has_one = bool(old.plan.score_steps), bool(new.plan.score_steps)
    if not (had_one or has_one):
        return []
    what = "fitted again" if had_one and has_one else "added" if has_one else "dropped"
    labels = f", on {new.findings.evidence.n_labels:,} labels" * (
        has_one and bool(new.findings.evidence.n_labels)
    )
    size = np.abs(after - before).mean()
    return [
        f"The correction was {what}{labels}. That moves the newest scores by {size:.2g} on average."
    ]
