"""What is known about a table before it is read."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from sourceward._tables.schema import ColumnType, Name

# The known levels of a model that takes any level as it comes, but no missing one. So a file's
# empty cell was an empty text in its training, and a file's True was a boolean.
ANY_LEVELS = ("",)
Purpose = Literal["describe", "fit", "serve"]


@dataclass(frozen=True)
class Expected:
    """`columns` are the ones to read, or None for all but `ignored`. `also` are read besides, such
    as labels and weights. Names are `mangled` if they come from a library that alters them.
    `codes` and `markers` are a model's; see its `Inputs`. Where the table is known from, `whole`
    columns held only whole numbers, and `gappy` ones had missing cells.
    """

    columns: Collection[Name] | None = None
    types: Mapping[Name, ColumnType] = field(default_factory=dict)
    levels: Mapping[Name, Collection[str]] = field(default_factory=dict)
    categorical: Collection[Name] = ()
    ignored: Collection[Name] = ()
    also: Collection[Name] = ()
    codes: Collection[int] = ()
    markers: Mapping[Name | None, float] = field(default_factory=dict)
    mangled: bool = False
    whole: Collection[Name] = ()
    gappy: Collection[Name] = ()
    purpose: Purpose = "describe"

    @property
    def known_names(self) -> list[Name]:
        return [*(self.columns or ()), *self.types, *self.categorical, *self.ignored, *self.also]

    def for_columns(self, present: Sequence[Name]) -> "Expected":
        """With the table's own names in place of mangled ones."""
        if not self.mangled or self.columns is None:
            return self
        own = dict(zip(self.columns, unmangled(self.columns, present), strict=True))
        return dataclasses.replace(
            self,
            columns=list(own.values()),
            types={own[n]: replace(column, name=own[n]) for n, column in self.types.items()},
            levels={own[name]: levels for name, levels in self.levels.items()},
        )


def unmangled(wanted: Iterable[Name], present: Sequence[Name]) -> list[Name]:
    """A model's columns as the table spells them. LightGBM and ONNX replace some characters."""
    exact = set(present)
    respelled = {re.sub(r"\W", "_", str(name)): name for name in present}
    respelled |= {f"_{text}": name for text, name in respelled.items() if text[:1].isdigit()}
    respelled |= {str(name).replace(" ", "_"): name for name in present}
    return [name if name in exact else respelled.get(str(name), name) for name in wanted]
