"""The repairs that a user declares: checked against each other, and against the model's columns."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise
from operator import is_
from typing import Any

from msgspec.structs import replace

from sourceward._data.levels import level_name
from sourceward._data.schema import ColumnType, Name, Schema, respelled_headers
from sourceward._errors import InputError, InputTypeError, listed, require_columns
from sourceward._runtime.steps import Fitting, Repair, RowStep, Stage
from sourceward._runtime.steps.parse import Parse
from sourceward._runtime.steps.piecewise import Cut
from sourceward._runtime.steps.recode import Missing, Recode
from sourceward._runtime.steps.rename import From, Keep, Rename
from sourceward._runtime.steps.transport import Transport

_KINDS = {"number": "numbers", "category": "levels", "time": "times", "other": "lists or objects"}
_ORDER = "From comes first, Transport or Relabel after the repairs of single cells, and Fill last"


@dataclass(frozen=True)
class Found:
    """Why a column is read as it is, where that was found before the search for faults.

    The search leaves a column that `is_settled`. `trouble` says what is still wrong with it. Unless
    all that was found `is_sure`, the fit is refused.
    """

    reason: str
    is_sure: bool = True
    is_settled: bool = False
    trouble: str | None = None
    # Its origin was chosen by neither its name nor its ties to other columns.
    rests_on_values: bool = False


@dataclass(frozen=True)
class Declared:
    """`chains` holds the repairs of each of the model's columns that has some, in order.

    They are the `given` ones, and what was `found` in reading the target. `at_sites` holds the
    chains that stand in place of these at some sites. `parsers` are the steps that each `Parse`
    came to, by column and then by site, where None is all others. If it `is_tested`, a parallel run
    will show whether each chain is right.
    """

    schema: Schema
    given: Mapping[Name, Sequence[Repair]]
    at_sites: Mapping[str, Mapping[Name, Sequence[Repair]]] = field(default_factory=dict)
    found: Mapping[Name, Found] = field(default_factory=dict)
    added: Mapping[Name, Sequence[Repair]] = field(default_factory=dict)
    parsers: Mapping[Name, Mapping[str | None, RowStep]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    is_tested: bool = False

    @cached_property
    def chains(self) -> dict[Name, Sequence[Repair]]:
        return {**self.given, **{name: own for name, own in self.added.items() if own}}

    @cached_property
    def closed(self) -> list[Name]:
        """The columns that the fit adds nothing to. A From alone only says where one comes from."""
        return [n for n, own in self.given.items() if not all(isinstance(r, From) for r in own)]

    def with_found(self, found: Mapping[Name, tuple[Sequence[Repair], Found]]) -> "Declared":
        """With the whole chain of each of these columns."""
        return dataclasses.replace(
            self,
            added={**self.added, **{name: chain for name, (chain, _) in found.items()}},
            found={**self.found, **{name: why for name, (_, why) in found.items()}},
        )

    @staticmethod
    def of(repairs: Any, schema: Schema, has_sites: bool = False) -> "Declared":
        if not isinstance(repairs, Mapping | None):
            raise InputTypeError(
                "`repairs=` must be a dict from the model's columns to their repairs, or the path "
                f"of a TOML file; got {type(repairs).__name__}."
            )
        given = dict(repairs or {})
        chains: dict[Name, Sequence[Repair]] = {}
        at_sites: dict[str, dict[Name, Sequence[Repair]]] = {}
        # In a file of repairs, an array's columns are known by their places as text.
        names: dict[Any, Name] = {str(name): name for name in schema.names if name not in given}
        names |= {old: new for new, old in respelled_headers(given, schema.features).items()}
        for key, value in given.items():
            name = key if key in schema.features else names.get(key, key)
            if isinstance(value, Mapping) and not has_sites:
                raise InputTypeError(
                    f"The repair of {name!r} is a dict, which gives one for each site and so needs "
                    "`by=`. To replace values, use Recode({...})."
                )
            for site, own in value.items() if isinstance(value, Mapping) else [(None, value)]:
                if chain := _checked_chain(name, own, schema):
                    known = None if site is None else str(level_name(site))
                    (chains if known is None else at_sites.setdefault(known, {}))[name] = chain
        return Declared(schema, chains, at_sites=at_sites)

    def at(self, site: str | None) -> "Declared":
        own = {} if site is None else self.at_sites.get(site, {})
        parsers: Any = {n: {None: by.get(site, by.get(None))} for n, by in self.parsers.items()}
        return dataclasses.replace(
            self,
            given={**self.given, **own},
            at_sites={},
            found={name: how for name, how in self.found.items() if name not in own},
            added={name: chain for name, chain in self.added.items() if name not in own},
            parsers=parsers,
            notes=self.notes * (site is None),
        )

    @property
    def variants(self) -> list["Declared"]:
        return [self.at(site) for site in (None, *self.at_sites)]

    def steps(self, fitting: Fitting, *stages: Stage) -> list[RowStep]:
        def step(name: Name, repair: Repair) -> RowStep:
            if isinstance(repair, Parse) and name in self.parsers:
                return self.parsers[name][None]
            made = repair._step(name, fitting)
            if isinstance(made, Rename):
                own = self._types.get(made.origin)
                copies = made.origin != name and own is not None and own.name == made.origin
                return replace(made, copies=copies, is_given=repair in self.given.get(name, ()))
            return made

        chains = self.chains.items()
        return [step(name, r) for name, chain in chains for r in chain if r._stage in stages]

    @property
    def transported(self) -> list[Name]:
        return [name for name, chain in self.chains.items() if Transport() in chain]

    @property
    def optional(self) -> list[Name]:
        """The columns that the target may lack."""
        elsewhere = list(self.at_sites.values())
        return [
            name
            for name, chain in self.chains.items()
            if all(own.get(name, chain)[0]._may_be_absent for own in (self.chains, *elsewhere))
        ]

    def arriving_types(self) -> dict[Name, ColumnType]:
        """For each of the model's columns, the one that arrives for it, if any does."""
        return self._types

    @cached_property
    def _types(self) -> dict[Name, ColumnType]:
        types = {
            name: reduce(
                lambda after, r: r._arriving(after), reversed(self.chains.get(name, ())), column
            )
            for name, column in self.schema.types.items()
        }
        heirs: dict[Name, list[Name]] = {}
        for name, column in types.items():
            heirs.setdefault(column.name, []).append(name)
        for origin, names in heirs.items():
            if len(names) > 1 and origin in names and origin in self.optional:
                names.remove(origin)
                del types[origin]
            if len(names) > 1:
                types |= dict.fromkeys(names, self._shared(origin, {n: types[n] for n in names}))
        return types

    def _shared(self, origin: Name, wanted: Mapping[Name, ColumnType]) -> ColumnType:
        """One column may feed several. But if another takes it as it is, while nothing is said of
        the one that bears its name, half of a swap has more likely been forgotten."""
        chains = {name: self.chains.get(name, ()) for name in wanted}
        plain = [n for n, own in chains.items() if all(isinstance(r, From | Keep) for r in own)]
        heirs = [name for name in plain if name != origin and name not in self.found]
        if heirs and origin in plain and From(origin) not in chains[origin]:
            raise InputError(
                f"The target's column {origin!r} would feed both {heirs[0]!r} and {origin!r}. Say "
                f"where {origin!r} comes from, or declare it to be filled."
            )
        if len({(wanted[n].dtype == "text", Parse() in own) for n, own in chains.items()}) > 1:
            raise InputError(
                f"The target's column {origin!r} would be read in one way for some of "
                f"{listed(wanted)}, and in another for the rest. Add a copy of it to the target."
            )
        return wanted.get(origin) or next(iter(wanted.values()))

    def inputs_of(self, name: Name) -> list[Name]:
        """The arriving columns behind one of the model's."""
        first = next(iter(self.chains.get(name, ())), None)
        return [first.column, *first.others] if isinstance(first, From) else [name]

    def arriving_schema(self) -> Schema:
        """The model's own, where nothing changes a column's name or type."""
        columns = tuple(self._arriving_anywhere().values())
        if len(columns) == len(self.schema.columns) and all(map(is_, columns, self.schema.columns)):
            return self.schema
        if self.schema.is_positional:  # Arrays are matched by place, whatever feeds what.
            columns = tuple(
                sorted(columns, key=lambda column: (isinstance(column.name, str), column.name))
            )
        return replace(self.schema, columns=columns, model_names=())

    def _arriving_anywhere(self) -> dict[Name, ColumnType]:
        found: dict[Name, ColumnType] = {}
        for variant in self.variants:
            for name, column in variant.arriving_types().items():
                first = found.setdefault(column.name, column)
                if (first.kind, first.dtype) != (column.kind, column.dtype):
                    raise InputError(
                        f"By the repairs of {name!r}, column {column.name!r} would be of one type "
                        "at some sites and of another at the rest. Declare one Recode for all "
                        "sites: it leaves alone the values that it does not name."
                    )
        for variant in self.variants:
            for name in (name for name in variant.chains if name in variant.arriving_types()):
                for other in variant.inputs_of(name)[1:]:
                    found.setdefault(other, replace(variant.arriving_types()[name], name=other))
        return found


def _checked_chain(name: Name, given: Any, schema: Schema) -> list[Repair]:
    if name in schema.types and name not in schema.features:
        raise InputError(
            f"Column {name!r} is in a block, which can only be transported or kept as a whole."
        )
    require_columns(
        [name],
        schema.features,
        "the model's columns, by which `repairs=` goes",
        "Correct the name.",
    )
    chain = list(given) if isinstance(given, list | tuple) else [given]
    for at, repair in enumerate(chain):
        if not isinstance(repair, Repair):
            is_class = isinstance(repair, type) and issubclass(repair, Repair)
            fix = (
                f"Write {repair.__name__}(...)." if is_class else "Use those of sourceward.repairs."
            )
            raise InputTypeError(f"The repair of {name!r} is {repair!r}, which is not one. {fix}")
        kind, word = schema.features[name], type(repair).__name__
        if repair._stage == Stage.PREPARE and any(isinstance(r, Cut) for r in chain[at + 1 :]):
            kind = "number"
        whole_only = name in schema.block_columns and repair._stage != Stage.MAP and word != "Keep"
        if kind not in repair._kinds or whole_only:
            held = "a block" if whole_only else f"holds {_KINDS[kind]}"
            raise InputError(
                f"{word} does not apply to {name!r}, which {'is ' * whole_only}{held} in the "
                "source."
            )
        if isinstance(repair, From) and repair.others and kind not in ("number", "category"):
            raise InputError(f"From takes one column for {name!r}, which holds {_KINDS[kind]}.")
        earlier = [r for r in chain[:at] if not isinstance(r, From | Recode | Missing)]
        if isinstance(repair, Parse) and earlier:
            raise InputError(
                f"In the repairs of {name!r}, Parse cannot follow {earlier[0]!r}. Only From, "
                "Recode and Missing work on text."
            )
    if Keep() in chain and sum(not isinstance(repair, From) for repair in chain) > 1:
        raise InputError(f"Column {name!r} is both kept as it is and repaired. Choose one.")
    for first, second in pairwise(chain):
        if first._stage > second._stage or first._stage == second._stage != Stage.PREPARE:
            raise InputError(
                f"In the repairs of {name!r}, {second!r} cannot follow {first!r}. {_ORDER}, each "
                "once."
            )
    return chain
