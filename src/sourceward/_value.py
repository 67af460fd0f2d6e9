"""The immutable base of everything that can be saved."""

from functools import partial
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Scalar = str | int | float | bool


class Value(
    msgspec.Struct, frozen=True, dict=True, eq=False, omit_defaults=True, forbid_unknown_fields=True
):
    """Its fields are those of the latest saved format. `__post_init__` checks what types cannot."""

    def __reduce__(self) -> Any:
        """msgspec knows a default by its identity, which a copy must keep to be saved alike."""
        names = self.__struct_fields__
        defaults = dict(zip(names[::-1], self.__struct_defaults__[::-1], strict=False))
        fields = ((name, getattr(self, name)) for name in names)
        given = {n: own for n, own in fields if own is not defaults.get(n, msgspec.NODEFAULT)}
        return partial(type(self), **given), ()


def plain(field: Any) -> Any:
    """An array or a level's name, as msgspec can encode it."""
    return str.__str__(field) if isinstance(field, str) else field.tolist()


def require(condition: object, problem: str) -> None:
    """An invariant of a `Value`; on loading, a breach refuses the file."""
    if not condition:
        raise ValueError(problem)
