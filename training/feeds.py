"""A pair of populations while faults are staged in it, with the truth behind each."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from sourceward._fit.repair.stated_units import Stated
from sourceward._fit.repair.units import UNITS, Conversion
from training.populations import other_shares, written_like
from training.tables import (
    UNITS_MARK,
    Table,
    is_number,
    measurements,
    n_distinct,
    pick,
)

CODES = (-999, -9999, -99, -9, -1, 0, 0, 99, 999, 9999, 99999, 999999, -200, 32767, 1e9, -99.9, 888)


@dataclass
class Feed:
    """`target` is what arrives, and `truth` what the model should get.

    For broken columns, `exact` holds both before any rounding, `lost` marks the cells that are best
    taken for missing, and `families` says what broke them. `relabelled` ones can be undone level by
    level.
    """

    source: Table
    target: Table
    random: np.random.Generator
    truth: Table = field(init=False)
    exact: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    lost: dict[str, np.ndarray] = field(default_factory=dict)
    families: dict[str, set[str]] = field(default_factory=dict)
    relabelled: set[str] = field(default_factory=set)
    stated: dict[str, Stated] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.truth = dict(self.target)

    def sound(self, kind: str, most: int = 1) -> list[str]:
        """Some columns that are not broken yet: of numbers, measurements, levels or codes."""
        long, short = measurements(self.source), []
        for name, cells in self.source.items():
            if is_number(cells) and name not in long and not np.nan_to_num(cells % 1).any():
                short.append(name)
        texts = [name for name, cells in self.source.items() if not is_number(cells)]
        numbers = long if long and self.random.random() < 0.85 else long + short
        names = {"numbers": numbers, "measurements": long, "levels": texts, "codes": texts + short}
        usable = [
            name
            for name in names[kind]
            if name not in self.families and min(n_distinct(t[name][:300]) for t in self.sides) > 1
        ]
        return self.random.permutation(usable)[:most].tolist() if usable else []

    def kin(self, most: int) -> list[str]:
        """A measurement, and those that go with it most closely."""
        names = self.sound("measurements", 12)
        if most == 1 or len(names) < 2:
            return names[:1]
        ties = pd.DataFrame({name: self.source[name][:500] for name in names}).corr()
        return ties[names[0]].abs().fillna(0).nlargest(most).index.tolist()

    def reweigh(self, name: str) -> None:
        """A new system often comes with a new era, in which the levels have other shares."""
        kept = other_shares(self.target[name], self.random)
        for table in (self.target, self.truth, self.lost):
            table.update({column: cells[kept] for column, cells in table.items()})
        self.exact = {column: (a[kept], b[kept]) for column, (a, b) in self.exact.items()}

    @property
    def sides(self) -> tuple[Table, Table]:
        return self.source, self.target

    def hide_units(self) -> None:
        """They stand in the columns' names for the grammar alone."""
        for own in (*self.sides, self.truth, self.exact, self.lost, self.families, self.stated):
            for name in list(own):
                own[name.partition(UNITS_MARK)[0]] = own.pop(name)
        self.relabelled = {name.partition(UNITS_MARK)[0] for name in self.relabelled}

    def some(self, low: float, high: float) -> np.ndarray:
        """A mask of rows, at random or in one stretch."""
        n, share = len(next(iter(self.target.values()))), self.random.uniform(low, high)
        return (self.random.random(n) if self.random.random() < 0.8 else np.arange(n) / n) < share

    def put(self, family: str, name: str, cells: np.ndarray) -> None:
        self.target[name] = cells
        if is_number(cells) and n_distinct(cells) == 1 < n_distinct(self.truth[name]) - 1:
            self.lost[name] = ~np.isnan(cells)  # However it came to be constant.
        self.families.setdefault(name, set()).add(family)

    def convert(self, family: str, name: str, change: Callable, style: int | None = None) -> None:
        """Either side may be the one that holds the values as they were first written."""
        style, model = self.random.integers(6) if style is None else style, self.source[name]
        cells = self.target[name]
        if np.isfinite(change(cells)[~np.isnan(cells)]).mean() < 0.8:
            return
        if self.random.random() < 0.15 and np.isfinite(change(model)[~np.isnan(model)]).all():
            both = self._written(change(np.r_[model, cells]), model, style)
            self.source[name], self.truth[name] = both[: len(model)], both[len(model) :]
            self.exact[name] = cells, change(cells)
        else:
            self.exact[name] = change(cells), cells
            # The logarithm or the reciprocal of zero is left blank.
            is_undefined = ~np.isfinite(change(cells))
            self.truth[name] = np.where(is_undefined, np.nan, cells)
            cells = self._written(np.where(is_undefined, np.nan, change(cells)), model, style)
        self.put(family, name, cells)
        self.relabelled.add(name)
        if self.random.random() < 0.14:
            self.lose("codes", name, pick(self.random, (*CODES, 0, 0, 0)), self.some(0.02, 0.3))

    def change_units(
        self, family: str, name: str, to: Conversion, style: int, sides: tuple[bool, bool]
    ) -> None:
        before = self.source[name]
        self.convert(family, name, to, style)
        if name in self.families and any(sides) and UNITS.keys() >= set(to.units):
            units = to.units[::-1] if self.source[name] is before else to.units
            self.stated[name] = Stated(*((u,) * s for u, s in zip(units, sides, strict=True)))

    def lose(self, family: str, name: str, value: object, rows: np.ndarray) -> None:
        self.lost[name] = rows
        self.put(family, name, np.where(rows, value, self.target[name]))

    def _written(self, cells: np.ndarray, model: np.ndarray, style: int) -> np.ndarray:
        if style < 2:
            return cells
        power = np.floor(np.log10(np.abs(cells).clip(1e-300)))
        step = 10 ** (power - self.random.integers(2, 6))
        found = (
            (cells / step).round() * step,
            cells.round(self.random.integers(0, 5)),
            written_like(cells, model),
            written_like(cells, model),
        )[min(style, 5) - 2]
        # Nobody rounds a column away.
        return found if n_distinct(found) >= min(n_distinct(cells) / 2, 20) else cells

    def relabel(self, family: str, name: str, names: dict, rows: np.ndarray | bool = True) -> None:
        """Either side may be the one with the other names."""
        turned = (
            rows is True and None not in (*names, *names.values()) and self.random.random() < 0.3
        )
        if turned and not is_number(self.source[name]):
            self.source[name], self.truth[name] = (mapped(t[name], names) for t in self.sides)
            cells = self.target[name]
        else:
            cells = np.where(rows, mapped(self.target[name], names), self.target[name])
        self.put(family, name, cells)
        self.relabelled.add(name)

    def levels(self, name: str) -> list:
        cells = np.concatenate([table[name] for table in self.sides])
        return sorted(pd.unique(cells[~pd.isna(cells)]))


def mapped(cells: np.ndarray, names: dict) -> np.ndarray:
    codes, levels = pd.factorize(cells)
    return np.array([names.get(level, level) for level in (*levels, None)], cells.dtype)[codes]
