"""Let the labels of the newest stretch test the repairs that were only suggested for it."""

import warnings

import numpy as np

from sourceward._data import concatenate
from sourceward._deployment.context import Context, domain_of
from sourceward._deployment.labels import joined, labelled_rows, latest_labels
from sourceward._deployment.receiving import MOST_EXAMINED, Receiver
from sourceward._deployment.stretches import Column, columns_of, fitted_stretch, searched
from sourceward._fit.evidence import Validation, shortage
from sourceward._fit.labelled import Labelled
from sourceward._fit.repair.findings import Finding
from sourceward._fit.repair.suggestions import try_suggestions
from sourceward._runtime.steps.rename import From

MOST_BATCHES, MOST_LABELS = 12, 2_000


def settle_suggestions(context: Context, receiver: Receiver) -> None:
    """Each time that the labels have doubled, since every test is one more chance of a fluke."""
    name = context.state.stretch
    batches = [batch for batch in context.state.batches if batch.stretch == name]
    if not batches:
        return
    stretch = context.stretch(batches[-1])
    columns, schema = columns_of(stretch), stretch.plan.arriving
    if not any(own.suggestion for own in columns.values()):
        return
    parts = [own for own in latest_labels(context, MOST_BATCHES, MOST_LABELS) if own[0] in batches]
    steps = joined(parts, "steps") if parts else np.zeros(0)
    if len(steps).bit_length() == int(np.sum(steps < context.step)).bit_length():
        return
    outcomes = context.outcomes(joined(parts, "y"))
    if shortage(outcomes, context.output):
        return
    labelled = Labelled(
        concatenate([labelled_rows(context, *own) for own in parts], schema), outcomes
    )
    arrived = [rows for _, rows in context.latest_rows(batches, MOST_EXAMINED)]
    rows = domain_of(concatenate(arrived, schema), schema)
    repairs = searched(context, context.source, rows, columns)
    repairs.record(
        Finding(column, "suggested", own.reason, own.suggestion)
        for column, own in columns.items()
        if own.suggestion and not own.is_declared and not _moves(own)
    )
    tested, seed = set(repairs.suggested), context.settings.seed
    with warnings.catch_warnings(action="ignore"):
        try_suggestions(
            repairs, context.scorer, Validation(labelled, context.metric, context.output, seed)
        )
    plan = repairs.plan
    won = {
        column: Column(
            plan.repairs_of(column), f"{columns[column].reason}; the labels back that repair"
        )
        for column in tested
        if plan.repairs_of(column) != list(columns[column].chain)
    }
    if won:
        receiver.read_again(batches, fitted_stretch(context, rows, columns | won))


def _moves(column: Column) -> bool:
    """An exchange would need its partners."""
    return any(isinstance(repair, From) for repair in column.suggestion)
