"""An adapter is an ordered list of steps:

    arriving rows -> row steps -> the model's rows -> model -> score steps -> predictions

Every module here is imported, and a class is a known kind of step or repair by being defined.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache
from typing import Any

from sourceward._runtime.steps.step import Repair, RowStep, ScoreStep


def step_kinds() -> dict[str, dict[str, Any]]:
    """For each of a plan's lists of steps, the classes that it may hold, by their tags."""
    return {
        field: {kind.__struct_config__.tag: kind for kind in _kinds_of(base)}
        for field, base in (("row_steps", RowStep), ("score_steps", ScoreStep))
    }


def repair_kinds() -> dict[str, type[Repair]]:
    """By the word that a file of repairs calls each."""
    return {kind.__name__.lower(): kind for kind in _kinds_of(Repair)}


@cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


def _kinds_of(base: type) -> Iterator[Any]:
    _import_all()
    unvisited: list[type] = base.__subclasses__()
    while unvisited:
        yield (kind := unvisited.pop())
        unvisited += kind.__subclasses__()
