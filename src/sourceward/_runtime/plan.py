"""The steps of an adapter, in order. Serving needs nothing else but the model.

With sites, a plan also holds a route for each distinct list of row steps.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from sourceward._compiled import kernels_for
from sourceward._data.levels import Codes, Levels, positions
from sourceward._data.schema import ColumnType, Name, Schema, as_numbers
from sourceward._data.table import LazyTable, Table, rows_by_code, scattered
from sourceward._models.outputs import Output
from sourceward._runtime.maps import RowHash
from sourceward._runtime.steps import Repair, RowStep, Run, ScoreStep, Stage
from sourceward._runtime.steps.parse import ParseNumbers
from sourceward._runtime.steps.piecewise import Bands
from sourceward._runtime.steps.recode import Respell
from sourceward._runtime.steps.rename import Rename
from sourceward._value import Floats, Integers, Value, plain, require

# Steps are decoded by their tags before the plan is, since a new kind may be defined anywhere.
if TYPE_CHECKING:
    AnyRowStep = RowStep
    AnyScoreStep = ScoreStep
else:
    AnyRowStep = AnyScoreStep = Any

MAX_CALLS = 1_000


class Route(Value, frozen=True):
    """The fields of a plan that differ from site to site."""

    row_hash: RowHash
    row_steps: tuple[AnyRowStep, ...] = ()
    declared: tuple[Name, ...] = ()


class Sites(Value, frozen=True):
    """Site `names[i]` takes `routes[taken[i]]`. The first route is the fallback, for all others."""

    column: ColumnType
    names: tuple[str, ...]
    taken: Integers
    routes: tuple[Route, ...]

    def __post_init__(self) -> None:
        require(len(self.position) == len(self.names) == len(self.taken), "sites do not match")
        is_known = (self.taken >= 0) & (self.taken < len(self.routes))
        require(self.routes and is_known.all(), "a route is unknown")

    @staticmethod
    def of(column: ColumnType, fallback: Route, routes: Mapping[str, Route]) -> "Sites":
        """Sites with equal steps share a route, so that their rows are served together."""
        distinct: dict[bytes, tuple[int, Route]] = {}
        keyed = ((msgspec.json.encode(r, enc_hook=plain), r) for r in (fallback, *routes.values()))
        taken = [distinct.setdefault(key, (len(distinct), route))[0] for key, route in keyed]
        kept = tuple(route for _, route in distinct.values())
        return Sites(column, tuple(routes), np.array(taken[1:], np.int64), kept)

    @cached_property
    def position(self) -> dict[str, int]:
        return positions(self.names)

    def routes_of(self, sites: Levels) -> Codes:
        return np.append(self.taken, 0)[sites.lookup(self.position, -1, -1)][sites.codes]


class Plan(Value, frozen=True):
    """`schema` is what the model takes, and `arriving_schema` what arrives, if that differs.

    Predictions average `draws` draws of any stochastic levels. The steps of `declared` columns are
    the user's. With `sites`, each row goes through its site's steps, and the plan's own are those
    of the fallback.
    """

    schema: Schema
    row_hash: RowHash
    row_steps: tuple[AnyRowStep, ...] = ()
    score_steps: tuple[AnyScoreStep, ...] = ()
    draws: int = 1
    arriving_schema: Schema | None = None
    declared: tuple[Name, ...] = ()
    sites: Sites | None = None

    def __post_init__(self) -> None:
        require(self.draws > 0 and self.calls <= MAX_CALLS, "the number of calls is out of range")
        cuts = {s.column: at for at, s in enumerate(self.row_steps) if isinstance(s, Bands)}
        for at, step in enumerate(self.row_steps):
            # Until it is cut, a column of levels holds numbers.
            is_uncut = step.stage == Stage.PREPARE and at < cuts.get(step.column, 0)
            step.check(Schema("pandas", (as_numbers(step.column),)) if is_uncut else self.schema)
        kinds = self.schema.features
        for key in self.row_hash.columns:
            fits = ("number", "time") if key.levels is None else ("category",)
            require(
                kinds.get(key.name) in fits, f"the hash of {key.name!r} does not fit its column"
            )
        if self.arriving_schema is not None or self.steps_at(Stage.NAME):
            read = {
                *self.origins.values(),
                *(n for s in self.renames.values() for n in s.fallbacks),
            }
            require(read <= {None, *self.arriving.names}, "a column is lost")
        if self.sites:
            require(
                self.sites.column.name in self.arriving.types and self.routes, "no site arrives"
            )

    # What it holds

    @property
    def arriving(self) -> Schema:
        return self.arriving_schema or self.schema

    @cached_property
    def origins(self) -> dict[Name, Name | None]:
        """The arriving column behind each of the model's, or None if there is none."""
        renamed = {name: step.origin for name, step in self.renames.items()}
        own = self.arriving.types.keys() - {s.origin for s in self.renames.values() if not s.copies}
        return {
            name: renamed.get(name, name if name in own else None) for name in self.schema.names
        }

    @cached_property
    def renames(self) -> dict[Name, Rename]:
        return {step.column: step for step in self.row_steps if isinstance(step, Rename)}

    @cached_property
    def told(self) -> list[Name]:
        """The columns of which the user declared anything, if only where they come from."""
        given = (name for name, step in self.renames.items() if step.is_given)
        return list(dict.fromkeys([*self.declared, *given]))

    @cached_property
    def readers(self) -> dict[Name, list[RowStep]]:
        """For the columns that arrive in text or in several parts, the steps after which they are
        *as read*: one cell of the right kind. Summaries of what arrives are of those cells."""
        found: dict[Name, list[RowStep]] = {n: [] for n, s in self.renames.items() if s.fallbacks}
        for step in (step for step in self.row_steps if isinstance(step, ParseNumbers)):
            own = [s for s in self.by_column[step.column] if s.stage == Stage.PREPARE]
            found[step.column] = own[: own.index(step) + 1]
        return found

    def steps_once_read(self, name: Name, *stages: Stage) -> list[RowStep]:
        steps = [step for step in self.by_column.get(name, ()) if step.stage in stages]
        return steps[len(self.readers.get(name, ())) :]

    @cached_property
    def absent(self) -> list[Name]:
        return (
            []
            if self.arriving_schema is None
            else [n for n, old in self.origins.items() if old is None]
        )

    @cached_property
    def takes_the_models_columns(self) -> bool:
        """Whether each arrives by itself, under its own name and type."""
        schema, arriving = self.schema, self.arriving.types
        kinds = {name: (column.kind, column.dtype) for name, column in arriving.items()}
        is_same = all(kinds.get(c.name) == (c.kind, c.dtype) for c in schema.columns)
        return is_same and not (schema.blocks or schema.model_names or self.steps_at(Stage.NAME))

    def steps_at(self, stage: Stage) -> list[RowStep]:
        return self._by_stage[stage]

    @cached_property
    def _by_stage(self) -> dict[Stage, list[RowStep]]:
        changing = [step for step in self.row_steps if step.changes_cells]
        return {stage: [step for step in changing if step.stage == stage] for stage in Stage}

    @cached_property
    def by_column(self) -> dict[Name, list[RowStep]]:
        found: dict[Name, list[RowStep]] = {}
        for step in sorted(self.row_steps, key=lambda step: step.stage):
            found.setdefault(step.column, []).append(step)
        return found

    def repairs_of(self, name: Name) -> list[Repair]:
        """The column's steps, as a user would declare them."""
        return [step.as_repair(self.schema) for step in self.by_column.get(name, ())]

    @cached_property
    def adapted(self) -> list[Name]:
        """The columns and blocks that some step changes."""
        steps = (step for route in self.routes for step in route.row_steps)
        return list(dict.fromkeys(step.column for step in steps if step.changes_cells))

    def members(self, names: Iterable[Name]) -> list[Name]:
        """With each block's columns in its place."""
        return [member for n in names for member in self.schema.block_columns.get(n, (n,))]

    @cached_property
    def maps(self) -> dict[Name, RowStep]:
        return {step.column: step for step in self.steps_at(Stage.MAP)}

    @cached_property
    def stochastic(self) -> list[Name]:
        maps = (item for route in self.routes for item in route.maps.items())
        return list(dict.fromkeys(name for name, step in maps if step.is_stochastic))

    @cached_property
    def spellings(self) -> dict[Name, Collection[str]]:
        """By arriving column, the other spellings of its levels that fitting met."""
        found: dict[Name, Collection[str]] = {}
        for route in self.routes:
            for step in (step for step in route.row_steps if isinstance(step, Respell)):
                origin = route.origins[step.column] or step.column
                found[origin] = {*found.get(origin, ()), *step.expected_levels}
        return found

    def expected_levels(self, origin: Name) -> set[str]:
        """The levels of an arriving column that some step was made for."""
        heirs = ((r, name) for r in self.routes for name in r._heirs.get(origin, [origin]))
        chains = (route.by_column.get(name, ()) for route, name in heirs)
        return {level for chain in chains for step in chain for level in step.expected_levels}

    @cached_property
    def _heirs(self) -> dict[Name | None, list[Name]]:
        found: dict[Name | None, list[Name]] = {}
        for name in self.origins:
            for origin in self.inputs_of(name):
                found.setdefault(origin, []).append(name)
        return found

    def inputs_of(self, name: Name) -> list[Name]:
        """The arriving columns behind one of the model's."""
        origin, step = self.origins[name], self.renames.get(name)
        return [] if origin is None else [origin, *(step.fallbacks if step else ())]

    @property
    def calls(self) -> int:
        """Model calls a row."""
        return self.draws + sum(step.model_calls for step in self.score_steps)

    @property
    def is_one_call(self) -> bool:
        """Whether the model's own answer to the mapped rows is the whole result."""
        return self.draws == 1 and not self.score_steps

    def with_steps(self, steps: Iterable[RowStep]) -> "Plan":
        return replace(self, row_steps=(*self.row_steps, *steps))

    def with_maps(self, maps: Mapping[Name, RowStep]) -> "Plan":
        others = (step for step in self.row_steps if step.stage != Stage.MAP)
        return replace(self, row_steps=(*others, *maps.values()))

    def only(self, names: Iterable[Name]) -> "Plan":
        return self.with_maps({name: self.maps[name] for name in names})

    def viewed(self, maps: Mapping[Name, RowStep], keeps_found: bool) -> "Plan":
        """With these maps too, or in place of those that the fit found."""
        kept = {n: step for n, step in self.maps.items() if keeps_found or n in self.declared}
        return self.with_maps(kept | dict(maps))

    # Its sites

    @cached_property
    def routes(self) -> Sequence["Plan"]:
        """The plans that rows go through, with the fallback first. None of them has sites."""
        if self.sites is None:
            return [self]
        bare = replace(self, sites=None, score_steps=())
        return [replace(bare, **asdict(route)) for route in self.sites.routes]

    @property
    def as_route(self) -> Route:
        return Route(self.row_hash, self.row_steps, self.declared)

    def route_of(self, site: str | None) -> "Plan":
        place = None if self.sites is None or site is None else self.sites.position.get(site)
        return self.routes[0 if self.sites is None or place is None else self.sites.taken[place]]

    def by_route(
        self, table: Table, run: Callable[["Plan", Table], Table], sites: Levels | None = None
    ) -> Table:
        """Each row as `run` leaves it under its route. Only changed columns are gathered."""
        if self.sites is None:
            return run(self, table)
        taken = self.sites.routes_of(sites or table.sites(self.sites.column))
        whole, named = LazyTable.of(table, self.arriving), self.named(table)
        pieces: dict[Name, list[tuple[Any, Any]]] = {}

        def cells(rows: Table, name: Name) -> Any:
            column = self.schema.types[name]
            return rows.microseconds(column) if column.kind == "time" else rows.column(column)

        for route, rows in zip(self.routes, rows_by_code(taken, len(self.routes)), strict=True):
            moved = (name for name, origin in route.origins.items() if origin != self.origins[name])
            if len(rows) and (changed := {*route._computed, *moved}):
                part = run(route, whole.take(rows))
                for name in changed:
                    pieces.setdefault(name, []).append((rows, cells(part, name)))
        # A column's type must not depend on which sites a batch holds.
        for name in {*pieces, *(name for route in self.routes for name in route._computed)}:
            if sum(len(rows) for rows, _ in pieces.setdefault(name, [])) < max(table.n_rows, 1):
                pieces[name].insert(0, (slice(None), cells(named, name)))
        return named.with_columns({n: scattered(own, table.n_rows) for n, own in pieces.items()})

    @cached_property
    def _computed(self) -> list[Name]:
        """The columns that are changed by more than their name."""
        steps = (step for step in self.row_steps if step.computes_cells)
        return self.members(dict.fromkeys(step.column for step in steps))

    # Running it, on a table that is matched to the arriving schema

    def apply(
        self, table: Table, draw: int = 0, draws: int = 1, sites: Levels | None = None
    ) -> Table:
        """The rows as the model should see them. `sites` are theirs, if those have been read."""
        return self.by_route(
            table, lambda plan, rows: plan.finish(plan.prepare(rows), draw, draws), sites
        )

    def named(self, table: Table) -> Table:
        """The model's columns, with their cells as they arrive."""
        table = self._through(Stage.NAME, table, Run(self.schema, self.row_hash))
        return table.renamed(dict.fromkeys(self.absent)) if self.absent else table

    def as_read(self, table: Table, but_last: bool = False) -> Table:
        table, run = self.named(table), Run(self.schema, self.row_hash)
        for step in (s for own in self.readers.values() for s in own[: len(own) - but_last]):
            table = table.with_columns(step.changes(table, run))
        return table

    def unreadable(self, table: Table) -> Iterator[tuple[ParseNumbers, dict[str, int]]]:
        """Each step that would empty cells, with the number that hold each such text."""
        if not self.parses:
            return
        parts: Any = [table]
        if self.sites:
            taken = self.sites.routes_of(table.sites(self.sites.column))
            parts = map(
                LazyTable.of(table, self.arriving).take, rows_by_code(taken, len(self.routes))
            )
        for route, rows in zip(self.routes, parts, strict=True):
            steps: Any = [own[-1] for own in route.readers.values() if own and rows.n_rows]
            texts = route.as_read(rows, but_last=True) if steps else rows
            yield from ((step, found) for step in steps if (found := step.unreadable(texts)))

    @cached_property
    def parses(self) -> bool:
        return any(own for route in self.routes for own in route.readers.values())

    def prepare(self, table: Table) -> Table:
        table = self._through(Stage.PREPARE, self.named(table), Run(self.schema, self.row_hash))
        names = {*self.readers, *(step.column for step in self.steps_at(Stage.PREPARE))}
        columns = (self.schema.types[name] for name in names)
        retyped = {
            c.name: table.column(c)
            for c in columns
            if c.kind != "number" or not table.holds_numbers(c.name)
        }
        return table.with_columns(retyped) if retyped else table

    def finish(self, prepared: Table, draw: int = 0, draws: int = 1) -> Table:
        """The later stages, on prepared rows."""
        kernels = kernels_for(prepared.n_rows, len(self.maps))
        keys = self.row_hash.keys(prepared, self.schema, kernels) if self.stochastic else None
        run = Run(self.schema, self.row_hash, keys, draw, draws, kernels)
        return self._through(Stage.COMPLETE, self._through(Stage.MAP, prepared, run), run)

    def _through(self, stage: Stage, table: Table, run: Run) -> Table:
        for kind, steps in self._runs[stage]:
            table = kind.apply_together(steps, table, run)
        return table

    @cached_property
    def _runs(self) -> dict[Stage, list[tuple[Any, Sequence[RowStep]]]]:
        # Maps do not depend on each other. Those of numbers go first, while a matrix is all floats.
        maps = sorted(self.steps_at(Stage.MAP), key=lambda step: "number" not in step.kinds)
        return {
            stage: [(kind, list(run)) for kind, run in groupby(steps, type)]
            for stage, steps in (self._by_stage | {Stage.MAP: maps}).items()
        }

    def scores(self, model: Callable[[Table], Floats], output: Output, table: Table) -> Floats:
        sites = table.sites(self.sites.column) if self.sites else None
        if sites:
            drawn = (self.apply(table, draw, self.draws, sites) for draw in range(self.draws))
            prepared = first = next(drawn)
        else:
            prepared = self.prepare(table)
            if self.calls > 1:
                prepared = prepared.compact(self.schema)
            drawn = (self.finish(prepared, draw, self.draws) for draw in range(self.draws))
            first = next(drawn)
        scores = sum(map(model, drawn), model(first)) / self.draws
        scoring = _Scoring(self, model, output, self.schema, prepared, self._as_given(first), sites)
        for step in self.score_steps:
            scores = step.apply(scores, scoring)
        return scores

    @cached_property
    def _narrow_changes(self) -> list[Name]:
        types = (self.schema.types[name] for name in self.members(self.adapted))
        return [c.name for c in types if (c.kind, c.dtype) == ("number", "float32")]

    def _as_given(self, repaired: Table) -> Table:
        """Rounded as the model's copy is, which is all that a later query can know of the rows."""
        narrow = self._narrow_changes
        if not (narrow and self.score_steps):
            return repaired
        with np.errstate(over="ignore"):
            return repaired.with_columns(
                {n: repaired.numbers(n).astype(np.float32) for n in narrow}
            )


@dataclass(frozen=True)
class _Scoring:
    plan: Plan
    model: Callable[[Table], Floats]
    output: Output
    schema: Schema
    prepared: Table
    repaired: Table
    sites: Levels | None

    def scores_with(self, maps: Mapping[Name, RowStep], keeps_found: bool) -> Floats:
        return self.model(self.plan.viewed(maps, keeps_found).finish(self.prepared))
