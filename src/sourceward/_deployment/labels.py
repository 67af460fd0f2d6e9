"""Join labels to their rows whenever either comes, and score what was served."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from sourceward._data.table import Table
from sourceward._deployment.context import Context
from sourceward._deployment.folder import new_name
from sourceward._deployment.keys import places_in
from sourceward._deployment.records import HASH, Labels
from sourceward._deployment.state import Batch
from sourceward._errors import InputError
from sourceward._fit.baseline import unadapted_scores
from sourceward._fit.evidence import shortage
from sourceward._runtime.serving import Predictor
from sourceward._value import Floats

MOST_WAITING = 1_000_000


def join_labels(context: Context, new: Labels | None, has_new_rows: bool) -> tuple[int, int]:
    """Returns how many labels are new or corrected, and how many of the given ones have no row."""
    state = context.state
    if new is None and not (state.waiting and has_new_rows):
        return 0, 0
    waiting = context.labels(state.waiting) if state.waiting else None
    offered: Any = waiting.then(new) if waiting and new else waiting or new
    is_left, n_changed = np.ones(len(offered), bool), 0
    for batch in state.batches:
        places = places_in(
            offered.hashes, context.folder.table(batch.rows, [HASH])[HASH].to_numpy()
        )
        if len(at := places[places >= 0]):
            is_left[at] = False
            n_changed += _add(context, batch, offered.take(at))
    left = offered.take(np.flatnonzero(is_left))
    n_unjoined = int(np.sum(left.steps == context.step))
    if waiting is None or not _are_the_same(waiting, left):
        keep_waiting(context, left)
    return n_changed, n_unjoined


def keep_waiting(context: Context, labels: Labels) -> None:
    """The latest, and of those the ones whose rows a sample would keep."""
    kept = labels.take(np.sort(np.argsort(-labels.steps, kind="stable")[:MOST_WAITING]))
    name = new_name("labels", 0)
    context.change(waiting=context.folder.put_table(name, kept.to_arrow()) if len(kept) else None)


def _are_the_same(first: Labels, second: Labels) -> bool:
    return np.array_equal(first.hashes, second.hashes) and np.array_equal(first.y, second.y)


def _add(context: Context, batch: Batch, new: Labels) -> int:
    old = context.labels(batch.labels) if batch.labels else None
    if old is not None:
        places = places_in(old.hashes, new.hashes)
        new = new.take(np.flatnonzero((places < 0) | (old.y[places] != new.y).any(axis=1)))
    if not len(new):
        return 0
    rows = labelled_rows(context, batch, new)
    frozen = unadapted_scores(context.stretch(batch).plan, context.box, rows)[0]
    served = served_scores(context, batch, rows)
    new = replace(new, steps=np.full(len(new), context.step), frozen=frozen, served=served)
    keep_labels(context, batch, old.then(new) if old else new)
    return len(new)


def keep_labels(context: Context, batch: Batch, labels: Labels) -> None:
    name = new_name("labels", batch.number)
    stored = context.folder.put_table(name, labels.to_arrow()) if len(labels) else None
    context.change_batch(batch, labels=stored, n_labels=len(labels), **realised(context, labels))


def realised(context: Context, labels: Labels) -> dict[str, float | None]:
    outcomes, found = context.outcomes(labels.y), dict.fromkeys(("frozen", "served"))
    if not shortage(outcomes, context.output):
        scores = {name: context.metric(getattr(labels, name), outcomes) for name in found}
        found |= {name: own for name, own in scores.items() if np.isfinite(own)}
    return found


def labelled_rows(context: Context, batch: Batch, labels: Labels) -> Table:
    rows = context.rows(batch)
    return rows.table.take(places_in(rows.hashes, labels.hashes))


def served_scores(
    context: Context, batch: Batch, rows: Table, version: int | None = None
) -> Floats:
    """By the version that served the batch, or else by the one in service, which never met it.

    That one's correction follows the batch's own repairs, as the next version's will.
    """
    number = next(n for n in (version, batch.version, context.state.in_service) if n is not None)
    plan, own = context.folder.version(number).plan, context.stretch(batch).plan
    if version is None and batch.version is not None and plan.arriving.names == own.arriving.names:
        try:
            return Predictor(plan, context.box).scores(rows)
        except InputError:  # A version that was held could not read the feed as it had become.
            pass
    return Predictor(structs.replace(own, score_steps=plan.score_steps), context.box).scores(rows)


def latest_labels(context: Context, most_batches: int, most: int) -> Sequence[tuple[Batch, Labels]]:
    """With the oldest first. A batch's labels are in the order of their hashes, which is random."""
    labelled = [batch for batch in context.state.batches if batch.labels][-most_batches:]
    sizes = np.sort([batch.n_labels for batch in labelled])
    # The most that each may give, so that small batches give all they have.
    even = (most - np.cumsum(sizes) + sizes) // np.arange(len(sizes), 0, -1)
    each = int(next((own for own, size in zip(even, sizes, strict=True) if own < size), most))
    return [(batch, context.labels(str(batch.labels)).take(slice(each))) for batch in labelled]


def joined(parts: Sequence[tuple[Batch, Labels]], field: str) -> Any:
    return np.concatenate([getattr(labels, field) for _, labels in parts])
