"""The repairs that a user declares: checked against each other, and against the model's columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from operator import is_
from typing import Any

from msgspec.structs import replace

from sourceward._data.levels import level_name
from sourceward._data.schema import ColumnType, Name, Schema, respelled_headers
from sourceward._errors import InputError, InputTypeError, require_columns
from sourceward._runtime.steps import Fitting, Repair, RowStep, Stage
from sourceward._runtime.steps.rename import Keep
from sourceward._runtime.steps.transport import Transport

_KINDS = {"number": "numbers", "category": "levels", "time": "times", "other": "lists or objects"}
_ORDER = "From comes first, Transport or Relabel after the repairs of single cells, and Fill last"


@dataclass(frozen=True)
class Declared:
    """`chains` holds the repairs of each of the model's columns that has some, in order.

    Those of the columns in `found` are a `From` that the fit found, and not the user's.
    `at_sites` holds the chains that stand in place of these at some sites.
    """

    schema: Schema
    chains: Mapping[Name, Sequence[Repair]]
    found: Collection[Name] = ()
    at_sites: Mapping[str, Mapping[Name, Sequence[Repair]]] = field(default_factory=dict)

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
        return Declared(self.schema, {**self.chains, **own}, set(self.found).difference(own))

    @property
    def variants(self) -> list["Declared"]:
        return [self.at(site) for site in (None, *self.at_sites)]

    def steps(self, fitting: Fitting, *stages: Stage) -> list[RowStep]:
        chains = self.chains.items()
        return [
            r._step(name, fitting) for name, chain in chains for r in chain if r._stage in stages
        ]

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
        types = {
            name: reduce(
                lambda after, r: r._arriving(after), reversed(self.chains.get(name, ())), column
            )
            for name, column in self.schema.types.items()
        }
        taken = {column.name: name for name, column in types.items() if column.name != name}
        for name, column in list(types.items()):
            if (heir := taken.get(column.name, name)) != name:
                if name not in self.optional:
                    raise InputError(
                        f"The target's column {column.name!r} would feed both {heir!r} and "
                        f"{name!r}. "
                        f"Say where {name!r} comes from, or declare it to be filled."
                    )
                del types[name]
        return types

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
    for repair in chain:
        if not isinstance(repair, Repair):
            is_class = isinstance(repair, type) and issubclass(repair, Repair)
            fix = (
                f"Write {repair.__name__}(...)." if is_class else "Use those of sourceward.repairs."
            )
            raise InputTypeError(f"The repair of {name!r} is {repair!r}, which is not one. {fix}")
        kind, word = schema.features[name], type(repair).__name__
        whole_only = name in schema.block_columns and repair._stage != Stage.MAP and word != "Keep"
        if kind not in repair._kinds or whole_only:
            held = "a block" if whole_only else f"holds {_KINDS[kind]}"
            raise InputError(
                f"{word} does not apply to {name!r}, which {'is ' * whole_only}{held} in the "
                "source."
            )
    if len(chain) > 1 and Keep() in chain:
        raise InputError(f"Column {name!r} is both kept as it is and repaired. Choose one.")
    for first, second in pairwise(chain):
        if first._stage > second._stage or first._stage == second._stage != Stage.PREPARE:
            raise InputError(
                f"In the repairs of {name!r}, {second!r} cannot follow {first!r}. {_ORDER}, each "
                "once."
            )
    return chain
