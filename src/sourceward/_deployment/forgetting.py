"""Remove keys from the store. The figures that they took part in stay as they were."""

import numpy as np
from msgspec.structs import replace

from sourceward._deployment.folder import Folder, new_name
from sourceward._deployment.keys import Hashes
from sourceward._deployment.records import HASH
from sourceward._deployment.state import State


def forget(folder: Folder, state: State, hashes: Hashes) -> int:
    """Returns how many rows were removed."""

    def without(name: str | None, number: int) -> tuple[str | None, int]:
        """The file that takes its place, if any is needed, and how many rows it holds."""
        if name is None:
            return None, 0
        is_kept = ~np.isin(folder.table(name, [HASH])[HASH].to_numpy(), hashes)
        if is_kept.any() and not is_kept.all():
            kept = folder.table(name).filter(is_kept)
            name = folder.put_table(new_name(name.partition("/")[0], number), kept)
        return name if is_kept.any() else None, int(is_kept.sum())

    batches = []
    for batch in state.batches:
        (rows, n_kept), (labels, n_labels) = (
            without(n, batch.number) for n in (batch.rows, batch.labels)
        )
        if rows:
            batches.append(
                replace(batch, rows=rows, n_kept=n_kept, labels=labels, n_labels=n_labels)
            )
    changed = replace(state, batches=tuple(batches), waiting=without(state.waiting, 0)[0])
    if (changed.batches, changed.waiting) != (state.batches, state.waiting):
        folder.commit(changed, None)
    return sum(batch.n_kept for batch in state.batches) - sum(batch.n_kept for batch in batches)
