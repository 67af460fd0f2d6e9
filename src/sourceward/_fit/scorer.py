"""The one way in which a fit gets the model's scores. It remembers, batches and counts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sourceward._data.domain import Domain, rows_of
from sourceward._data.levels import MISSING, Levels, positions
from sourceward._data.matrices import MatrixTable
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import Table
from sourceward._data.table_profile import TableProfile
from sourceward._errors import InputError
from sourceward._fit.evidence import FEWEST_LABELS
from sourceward._fit.labelled import Labelled
from sourceward._fit.settings import Settings
from sourceward._models.black_box import BlackBox, open_black_box, refuse_unless_faithful
from sourceward._models.caller import Caller, Meter, RowLimitError
from sourceward._models.inference import Hints
from sourceward._models.outputs import Output
from sourceward._runtime.fitted import ROWS_TO_DESCRIBE
from sourceward._value import Floats

Keys = NDArray[np.uint64]
# Scores past this many are not remembered, which bounds the memory at about 100 MB.
REMEMBERED_SCORES = 4_000_000
# So many cells stay in the processor's cache.
HASHED_AT_ONCE = 2**14
FEWEST_DESCRIBED, PERMUTED_ROWS, FAITHFUL_ROWS = 1_000, 200, 100
# Under any limit, so many rows of each domain are scored, and so many are kept for the last checks.
FEWEST_SCORED, SEALING_ROWS = 50, 200
# A model that has refused some rows will waste more.
REFUSED_ROWS = 400


class Scorer:
    """`reserved` holds the rows that are kept back, under any limit, for work that must be done."""

    def __init__(self, model: BlackBox, source: TableProfile) -> None:
        self.model, self._source, self._meter = model, source, model.caller.meter
        self.reserved: dict[str, int] = {}
        self._curtailed: dict[str, None] = {}
        self._keys, self._scores = np.zeros(0, np.uint64), np.zeros((0, model.output.width))

    @property
    def output(self) -> Output:
        return self.model.output

    @output.setter
    def output(self, output: Output) -> None:
        self.model = dataclasses.replace(self.model, output=output)

    def scores(self, rows: Table) -> Floats:
        """Shaped (rows, scores). A row that the model has answered is not sent again."""
        scores: Floats = self._recalled(rows, self.model.scores)
        return scores

    def scores_if_accepted(self, rows: Table) -> Floats | None:
        """For rows that are only tried, such as unrepaired ones. None if the model refuses them."""
        # A refusal is confirmed by a second call. Under a limit, small parts keep that cheap.
        step = rows.n_rows if self._meter.limit is None else FEWEST_SCORED
        parts = [np.zeros((0, self.output.width))]
        for start in range(0, rows.n_rows, max(step, 1)):
            part = rows if step >= rows.n_rows else rows.take(slice(start, start + step))
            try:
                scores = self._recalled(part, self.model.scores_if_accepted)
            except InputError:  # The source's types cannot hold these rows.
                return None
            if scores is None:
                self.reserved["refusals"] = REFUSED_ROWS
                return None
            parts.append(scores)
        return np.vstack(parts)

    def nearest_scores(self, rows: Table) -> Floats:
        """A strict model refuses rows that are yet to be mapped, and gets the nearest it takes."""
        scores = None if self.model.caller.refusals else self.scores_if_accepted(rows)
        return (
            self.scores(_within_the_sources_types(rows, self._source)) if scores is None else scores
        )

    def reads(self, rows: Table, name: Name) -> bool | None:
        """Whether scores change when the column is shuffled. None if the limit forbids a trial."""
        column = self.model.schema.types.get(name)
        if column is None:  # A block.
            return True
        some = _spread(rows, PERMUTED_ROWS)
        if not self.affords(2 * some.n_rows, "the test of which columns the model reads"):
            return None
        shuffled = some.column(column)[np.random.default_rng(0).permutation(some.n_rows)]
        before, after = map(self.nearest_scores, (some, some.with_columns({name: shuffled})))
        return not np.array_equal(before, after)

    def unscored(self, rows: Table) -> int:
        """How many of these rows the model would be sent."""
        return len(np.setdiff1d(row_keys(rows, self.model.schema), self._keys))

    def remember(self, rows: Table, scores: Floats) -> None:
        keys, first = np.unique(row_keys(rows, self.model.schema), return_index=True)
        self._store(keys, scores[first])

    def _recalled(self, rows: Table, ask: Callable[[Table], Floats | None]) -> Any:
        keys, first, back = np.unique(row_keys(rows, self.model.schema), True, True)
        places = np.searchsorted(self._keys, keys)
        is_known = np.searchsorted(self._keys, keys, "right") > places
        found = np.empty((len(keys), self.output.width))
        found[is_known] = self._scores[places[is_known]]
        if len(new := np.flatnonzero(~is_known)):
            in_order = new[np.argsort(first[new])]
            fresh = ask(rows if len(new) == rows.n_rows else rows.take(first[in_order]))
            if fresh is None:
                return None
            found[in_order] = fresh
            self._store(keys[new], found[new])
        return found[back]

    def _store(self, keys: Keys, scores: Floats) -> None:
        if self._scores.size < REMEMBERED_SCORES:
            places = np.searchsorted(self._keys, keys)
            self._keys = np.insert(self._keys, places, keys)
            self._scores = np.insert(self._scores, places, scores, axis=0)

    # The limit on rows

    def allowance(self, wanted: int, work: str | None = None, cost: int = 1) -> int:
        """How many of the `wanted` rows the limit leaves for some `work`, at `cost` rows each."""
        if self._meter.limit is None:
            return wanted
        spare = max(self._meter.limit - self._meter.sent - sum(self.reserved.values()), 0) // cost
        if spare < wanted and work:
            self._curtailed[work] = None
        return min(wanted, spare)

    def affords(self, n_rows: int, work: str | None = None) -> bool:
        return self.allowance(n_rows, work) == n_rows

    def affordable(self, labelled: Labelled, settings: Settings) -> Labelled:
        """As many of these rows as the limit allows. Their scores are then provided for."""
        n_rows, cost = labelled.rows.n_rows, settings.calls_for_a_row(self.model.schema)
        allowed = self.allowance(n_rows, "the labelled rows that it learned from", cost)
        if allowed < min(n_rows, FEWEST_LABELS):
            raise RowLimitError(
                f"Each labelled row costs {cost} of the model's, so only {allowed} could be used. "
                "Raise `max_model_rows=`."
            )
        self.reserved["labels"] = allowed * cost
        return labelled if allowed == n_rows else labelled.take(spread_places(n_rows, allowed))

    def close(self) -> int:
        """The rows that the fit sent. Serving has no limit."""
        self._meter.limit = None
        return 0 if self.output.score_column else self._meter.sent

    @property
    def notes(self) -> list[str]:
        """What the limit and the model's refusals have cost."""
        notes, refusals = [], self.model.caller.refusals
        if self._curtailed:
            notes.append(
                f"To keep to `max_model_rows={self._meter.limit}`, the fit cut down or left out "
                f"{'; '.join(self._curtailed)}."
            )
        if refusals:
            notes.append(
                f"The model raised {' and '.join(sorted(refusals))} on some rows that the fit "
                "only tried, such as unrepaired or made-up ones, though it takes the source's. "
                "Figures that need those rows are left out, or are for the nearest rows that it "
                "takes."
            )
        return notes


def open_scorer(
    caller: Caller, source: Domain, as_given: Any, hints: Hints, settings: Settings
) -> Scorer:
    """Try the model on rows of the source, which is `as_given` by the user."""
    limit = settings.max_model_rows
    caller.meter = Meter(settings.batch_size and int(settings.batch_size), limit)
    rows = spread(source, FEWEST_DESCRIBED if limit is None else min(FEWEST_DESCRIBED, limit // 20))
    schema = source.profile.schema
    _, first, back = np.unique(row_keys(rows, schema), True, True)
    distinct = np.sort(first)
    repeats = np.searchsorted(distinct, first)[back]
    model, scores = open_black_box(caller, schema, rows.take(distinct), hints, repeats)
    scorer = Scorer(model, source.profile)
    scorer.remember(rows, scores)
    refuse_unless_faithful(model, as_given, min(FAITHFUL_ROWS, rows.n_rows), scorer.scores)
    # A map of the scores is served, so its rows are not optional.
    scored = (limit or 0) // 2 * settings.maps_scores or FEWEST_SCORED * settings.calls_for_a_row(
        schema
    )
    scorer.reserved = {"sealing": SEALING_ROWS, "target": scored}
    return scorer


def described_rows(domain: Domain) -> int:
    """How many of a domain's rows are scored to describe it: a third, within bounds."""
    return int(np.clip(domain.profile.n_rows // 3, FEWEST_DESCRIBED, ROWS_TO_DESCRIBE))


def spread(domain: Domain, most: int) -> Table:
    """As `rows_of`, but a smaller sample is a subset of a larger one, so it is not scored anew."""
    sample = domain.sample
    return _spread(sample, most) if sample is not None and sample.n_rows else rows_of(domain, most)


def spread_places(n_rows: int, most: int) -> NDArray[np.intp]:
    """The multiples of the golden ratio cover a range evenly, however many are taken."""
    return np.sort(np.argsort(np.arange(n_rows) * (5**0.5 - 1) / 2 % 1)[:most])


def _spread(rows: Table, most: int) -> Table:
    return rows if rows.n_rows <= most else rows.take(spread_places(rows.n_rows, most))


def row_keys(rows: Table, schema: Schema) -> Keys:
    """A 64-bit hash of each row's cells. Any collision among 4 million rows has odds of 4e-7."""
    salts = _mixed(np.arange(1, 1 + len(schema.columns), dtype=np.uint64))
    matrix = rows.matrix if isinstance(rows, MatrixTable) and rows.names == schema.names else None
    if matrix is None or matrix.dtype.kind not in "biuf":
        cells = (_bits(_cells(rows, column)) for column in schema.columns)
        return sum(map(_mixed, map(np.bitwise_xor, cells, salts)), np.zeros(rows.n_rows, np.uint64))
    if isinstance(matrix, np.ndarray):
        blocks = np.array_split(matrix, matrix.size // HASHED_AT_ONCE + 1)
        return np.concatenate([_mixed(_bits(block) ^ salts).sum(axis=1) for block in blocks])
    stored = matrix.tocsr()
    running = np.cumsum(np.r_[np.uint64(0), _mixed(_bits(stored.data) ^ salts[stored.indices])])
    return np.diff(running[stored.indptr])


def _cells(rows: Table, column: ColumnType) -> NDArray[Any]:
    cells = rows.column(column)
    if isinstance(cells, Levels):
        return np.array([*(hash((name,)) for name in cells.names), 0])[cells.codes]
    if isinstance(cells, np.ndarray):
        return cells
    cells = cells.cast("string") if column.kind == "time" else cells  # Far quicker than objects.
    return np.array([hash(repr(cell)) for cell in cells.to_pylist()], np.int64)


def _bits(cells: NDArray[Any]) -> Keys:
    """Equal numbers have equal bits whatever their type, unless a float cannot hold them."""
    floats = cells.astype(np.float64)
    if cells.dtype.kind not in "iu":
        return floats.view(np.uint64)
    return np.where(np.abs(floats) < 2**53, floats.view(np.uint64), _mixed(cells.astype(np.uint64)))


def _mixed(bits: Keys) -> Keys:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> 31), np.uint64)


def _within_the_sources_types(rows: Table, source: TableProfile) -> Table:
    """With whole numbers in integer columns, and the commonest level in place of new ones."""
    changes: dict[Name, Any] = {}
    for name, kind in source.schema.features.items():
        column, summary = source.schema.types.get(name), source[name]
        if column and kind == "number" and column.is_integer:
            changes[name] = np.rint(rows.floats(name))
        elif column and kind == "category" and summary.names:
            levels, known = rows.column(column), column.levels or summary.names
            places = positions(known)
            usual = places.get(summary.names[summary.weights.argmax()], 0)
            changes[name] = Levels(levels.places(places, usual, MISSING), known)
    return rows.with_columns(changes)
