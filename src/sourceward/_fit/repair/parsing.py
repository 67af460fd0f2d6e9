"""Fit each `Parse` to the target's texts, and say what it cannot read."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from sourceward._data.column_profile import (
    LevelProfile,
    NumberProfile,
    merge_levels,
    profile_levels,
)
from sourceward._data.domain import Domain
from sourceward._data.levels import Levels, level_name
from sourceward._data.schema import Name
from sourceward._fit.repair.declared import Declared
from sourceward._fit.repair.texts import Written
from sourceward._runtime.serving import unreadable_cells
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.convert import Apply, Convert
from sourceward._runtime.steps.parse import Parse
from sourceward._runtime.steps.piecewise import Cut, Interpolate
from sourceward._runtime.steps.recode import Missing, Recode


def with_parsers(declared: Declared, source: Domain, target: Domain, decimal: Any) -> Declared:
    """`decimal` is the mark that the target's file was said to have, if any."""
    parsers: dict[Name, dict[str | None, Any]] = {}
    notes = list(declared.notes)
    for site, variant in zip((None, *declared.at_sites), declared.variants, strict=True):
        for name, chain in (variant.chains if site is None else declared.at_sites[site]).items():
            if Parse() not in chain:
                continue
            at = chain.index(Parse())
            parse: Any = chain[at]
            parts = _rows_with(declared, target, name, site)
            texts = merge_levels(
                [texts_of(own, n) for own in parts for n in variant.inputs_of(name)]
            )
            is_reshaped = any(isinstance(repair, Cut | Interpolate) for repair in chain[at:])
            old = None if is_reshaped else source.profile[name]
            written = Written(
                name,
                variant.inputs_of(name)[0],
                _recoded(texts, chain[:at]),
                old if isinstance(old, NumberProfile) else None,
                _formula_of(name, chain[at + 1 :]),
            )
            step = written.settled(dataclasses.replace(parse, decimal=parse.decimal or decimal))
            parsers.setdefault(name, {})[site] = step
            if step.empties:
                counted = unreadable_cells(name, written.unreadable(step))
                notes.append(f"{counted} The model gets a missing cell for each.")
    return dataclasses.replace(declared, parsers=parsers, notes=tuple(notes))


def texts_of(domain: Domain, name: Name) -> LevelProfile:
    """A profile names only so many texts. Past that, those of the sample stand for all."""
    summary, sample = domain.profile[name], domain.sample
    if not summary.unlisted or sample is None:
        return summary
    weights = np.full(sample.n_rows, domain.profile.weight / sample.n_rows)
    return profile_levels(sample.levels(name), weights)


def _rows_with(declared: Declared, target: Domain, name: Name, site: str | None) -> list[Domain]:
    """The sites that get this site's chain, since each may write its numbers in its own way."""
    own = {n for n, chains in declared.at_sites.items() if name in chains}
    sites = [rows for n, rows in target.sites.items() if n == site or (not site and n not in own)]
    return sites if own and sites else [target]


def _recoded(texts: LevelProfile, earlier: Sequence[Repair]) -> LevelProfile:
    """Without the texts that are declared missing. Those that are recoded become bare numbers."""
    for repair in earlier:
        images: Mapping[Any, Any] = {}
        if isinstance(repair, Recode | Missing):
            images = repair.mapping if isinstance(repair, Recode) else dict.fromkeys(repair.values)
        images = {level_name(old): level_name(new) for old, new in images.items()}
        levels = Levels.of(np.arange(texts.n_distinct), [images.get(n, n) for n in texts.names])
        texts = profile_levels(levels, texts.weights)
    return texts


def _formula_of(name: Name, later: Sequence[Repair]) -> Any:
    steps: Any = [r._step(name, None) for r in later if isinstance(r, Convert | Apply)]  # type: ignore[arg-type]
    return (lambda cells: reduce(lambda x, step: step(x), steps, cells)) if steps else np.asarray
