"""One case is a pair of populations, perhaps broken, as the product measures it, and the truth."""

import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from msgspec import structs

from sourceward._data.column_profile import NumberProfile, distance
from sourceward._data.domain import Domain
from sourceward._data.levels import factorize
from sourceward._data.schema import ColumnType, Schema
from sourceward._data.table import ColumnTable
from sourceward._data.table_profile import profile_table
from sourceward._fit.describing import KEPT_KNOTS
from sourceward._fit.repair.examination import Examination
from sourceward._fit.repair.judge import as_matrix
from sourceward._fit.repair.measures import Measures, taken
from training.faults import break_feed, state_other_units
from training.feeds import Feed
from training.headers import matching_case
from training.populations import populations
from training.tables import Table, as_text, dressed, fold_of, is_number, n_rows, pick, real_tables

FOLDS = 4
# Errors are mean distances in rank. A fault with less is too slight to be called one.
SLIGHTEST = 0.01
# A candidate is right if it leaves at most this error, and this part of the fault's, in the cells
# that it changes.
MOST_ERROR, MOST_LEFT = 0.27, 0.5
# What losing a cell costs, or keeping one that is lost.
LOSS = 0.3
# A sound column that has lost this share of its cells is as good as broken, so it teaches nothing.
EMPTIED = 0.2


@dataclass
class Examples:
    """`matrix` has a column for each of `names`. `about` says what each row is, and the truth."""

    names: tuple[str, ...]
    matrix: np.ndarray
    about: pd.DataFrame

    @staticmethod
    def of(measures: Measures, about: list[dict]) -> "Examples":
        names = tuple(sorted(measures))
        return Examples(names, as_matrix(measures, names).astype(np.float32), pd.DataFrame(about))

    @staticmethod
    def joined(parts: list["Examples"]) -> "Examples":
        about = pd.concat([part.about for part in parts], ignore_index=True)
        return Examples(parts[0].names, np.vstack([part.matrix for part in parts]), about)

    def where(self, rows: object) -> "Examples":
        rows = np.asarray(rows)
        return Examples(self.names, self.matrix[rows], self.about[rows].reset_index(drop=True))

    @property
    def measures(self) -> Measures:
        return dict(zip(self.names, self.matrix.T, strict=True))


def cases(seed: int, count: int, draw: Callable | None = None) -> dict[str, Examples]:
    """Each case has its own seed, so they are the same on any number of processes."""
    real_tables()  # Read once, where the workers can inherit them.
    with ProcessPoolExecutor() as pool:
        batches = [range(at, min(at + 50, count)) for at in range(0, count, 50)]
        return _joined(list(pool.map(partial(batch, draw or case, seed), batches)))


def batch(draw: Callable, seed: int, numbers: range) -> dict[str, list[Examples]]:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        found = _joined([draw(seed, number) for number in numbers])
    return {kind: [examples] for kind, examples in found.items()}


def _joined(found: list[dict[str, list[Examples]]]) -> dict[str, Examples]:
    kinds = sorted({kind for own in found for kind, parts in own.items() if parts})
    return {k: Examples.joined([part for own in found for part in own.get(k, ())]) for k in kinds}


def _drawn(random: np.random.Generator) -> tuple[str, str, Feed]:
    """A table's title, how it was split, and the two populations."""
    tables = real_tables()
    while True:
        title = pick(random, list(tables))
        if found := populations(dressed(tables[title], random), random):
            return title, found[0], Feed(*found[1:], random)


def renamed_case(seed: int, number: int) -> dict[str, list[Examples]]:
    random = np.random.default_rng([seed, number, 1])
    title, _, feed = _drawn(random)
    found = matching_case(feed, pick(random, ["rows"] * 8 + ["profiles"]), as_domain)
    about = {"case": number, "fold": fold_of(real_tables()[title], FOLDS)}
    return {"matches": [Examples.of(found[0], [about | own for own in found[1]])]} if found else {}


def case(seed: int, number: int) -> dict[str, list[Examples]]:
    """By the kind of example: numbers, levels, candidates and pairings."""
    random, tables = np.random.default_rng([seed, number]), real_tables()
    title, split, feed = _drawn(random)
    # Populations that lie far apart are mainly there to show what is sound.
    is_far = split in ("two ends", "whole and part")
    break_feed(feed, pick(random, [0, 0, 0, 1, 1, 2] if is_far else [0, 1, 1, 1, 2, 2, 3, 3, 4]))
    state_other_units(feed)
    feed.hide_units()
    shown = pick(random, ["rows"] * 8 + ["profiles", "summaries"])
    examination = Examination(*(as_domain(t, shown) for t in feed.sides), stated=feed.stated)
    truths = {name: Truth(feed, name) for name in feed.families}
    about = {
        name: {
            "case": number, "table": title, "fold": fold_of(tables[title], FOLDS), "split": split,
            "shown": shown, "column": name, "broken": name in truths, "weight": 1.0,
            "width": len(feed.source),
            "families": "+".join(sorted(feed.families.get(name, ()))),
        }
        for name in feed.source
        if (truths[name].fault >= SLIGHTEST if name in truths else not _is_emptied(feed, name))
    }  # fmt: skip
    for name in _traceless(examination, feed):
        about.pop(name, None)
    examples: dict[str, list[Examples]] = {}
    if names := [name for name in examination.numbers if name in about]:
        measures = examination.of_numbers(names)
        examples["numbers"] = [Examples.of(measures, [about[name] for name in names])]
        tried = _tried(measures, [about[name] for name in names], random)
        examples["candidates"] = _candidates(examination, feed, tried, truths)
    if names := [name for name in examination.levels if name in about]:
        measures = examination.of_levels(names)
        examples["levels"] = [Examples.of(measures, [about[name] for name in names])]
        tried = _tried(measures, [about[name] for name in names], random)
        examples["pairings"] = [
            e for own in tried.values() for e in _pairings(examination, feed, own)
        ]
    return examples


def as_domain(table: Table, shown: str) -> Domain:
    kinds = {True: ("number", "float64"), False: ("category", "text")}
    schema = Schema("pandas", tuple(ColumnType(n, *kinds[is_number(c)]) for n, c in table.items()))
    cells = {name: own if is_number(own) else factorize(own) for name, own in table.items()}
    rows = ColumnTable(schema, cells, n_rows(table))
    domain = Domain(profile := profile_table(rows, schema), rows)
    if shown == "summaries":
        summaries = tuple(
            s.compressed(KEPT_KNOTS, refinements=0) if isinstance(s, NumberProfile) else s
            for s in profile.summaries
        )
        domain = Domain(structs.replace(profile, summaries=summaries), None)
    return domain if shown == "rows" else replace(domain, sample=None)


def _traceless(examination: Examination, feed: Feed) -> list[str]:
    """Faults that leave the values as they were, in a column that no other predicts. To learn from
    them would only be to suspect every such column a little."""
    names = [name for name in feed.families if name in examination.numbers | examination.levels]
    predictability = examination.relations.measures(names)["predictability"]
    found = []
    for name, expected in zip(names, predictability, strict=True):
        if not expected > 0.15:
            arrived, truth = (
                as_domain({name: table[name]}, "profiles").profile[name]
                for table in (feed.target, feed.truth)
            )
            is_same = distance(arrived, truth) < 0.05 and arrived.missing == truth.missing
            found += [name] * (is_same and name not in feed.lost)
    return found


def _is_emptied(feed: Feed, name: str) -> bool:
    old, new = (pd.isna(table[name]).mean() for table in feed.sides)
    return bool(new > old + EMPTIED)


def _tried(measures: Measures, about: list[dict], random: np.random.Generator) -> dict[str, dict]:
    """Every broken column, and a sample of the sound ones that is weighted to stand for all."""
    odd = measures["shift"] ** 2 + np.minimum(measures["rewritten"], 1) ** 2 / 2
    odd += measures["outside"] + 2 * np.nan_to_num(measures["agreement_lost"]).clip(0) ** 2
    chances = (0.02 + np.nan_to_num(odd + measures["spike_growth"].clip(0), nan=1) * 0.4).clip(
        max=1
    )
    return {
        own["column"]: own | {"weight": 1.0 if own["broken"] else 1 / chance}
        for own, chance in zip(about, chances, strict=True)
        if own["broken"] or random.random() < chance
    }


class Truth:
    """What a broken column should hold, in some of its rows."""

    def __init__(self, feed: Feed, name: str) -> None:
        self.rows = slice(None, None, len(feed.truth[name]) // 700 + 1)
        self._cells, self._arrived = feed.truth[name][self.rows], feed.target[name][self.rows]
        self._lost = feed.lost.get(name, np.zeros(len(feed.truth[name]), bool))[self.rows]
        if is_number(self._cells):
            known = np.r_[feed.source[name][self.rows], self._cells]
            self._values, counts = np.unique(known[np.isfinite(known)], return_counts=True)
            self._ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
            self._places = self._placed(self._cells)
            self.fault = self.error(self._arrived)
        else:
            self.fault = LOSS * float(np.mean((self._arrived != self._cells) | self._lost))

    def error(self, cells: np.ndarray) -> float:
        """The mean distance from the truth, in ranks among the source's and the true cells.

        Cells that are rightly zero or missing, and were so as they came, do not count.
        """
        counted = np.nan_to_num([self._cells, self._arrived, cells]).any(axis=0) | self._lost
        return float(self._errors(cells)[counted].mean()) if counted.any() else 0.0

    def is_right(self, cells: np.ndarray) -> bool:
        """Whether the cells that were changed, and those that were emptied, are far better so."""
        before, after = self._as_they_came, self._errors(cells)
        is_changed = (cells != self._arrived) & ~(np.isnan(cells) & np.isnan(self._arrived))
        parts = is_changed & np.isnan(cells), is_changed & ~np.isnan(cells)
        return self.error(cells) < self.fault - SLIGHTEST / 2 and all(
            after[part].mean() <= min(MOST_ERROR, MOST_LEFT * before[part].mean())
            for part in parts
            if part.mean() > SLIGHTEST
        )

    @cached_property
    def _as_they_came(self) -> np.ndarray:
        return self._errors(self._arrived)

    def _errors(self, cells: np.ndarray) -> np.ndarray:
        gaps = np.minimum(np.abs(self._placed(cells) - self._places), 1)
        gaps = np.where(np.isnan(gaps), LOSS * (np.isnan(cells) != np.isnan(self._cells)), gaps)
        gaps = np.where(self._lost, np.fmax(gaps, LOSS), gaps)
        gaps[self._lost & np.isnan(cells) & ~np.isnan(self._arrived)] = 0
        return gaps

    def _placed(self, cells: np.ndarray) -> np.ndarray:
        values = self._values
        past = (cells - cells.clip(values[0], values[-1])) / (np.ptp(values) or 1.0)
        nearest = np.searchsorted(values[:-1] / 2 + values[1:] / 2, cells)
        return self._ranks[nearest] + 0.3 * np.sign(past) * np.log1p(np.abs(past))


def _candidates(examination: Examination, feed: Feed, tried: dict, truths: dict) -> list[Examples]:
    candidates, measures = examination.candidates(list(tried)) if tried else ([], {})
    about = []
    for candidate in candidates:
        name, left, is_right, is_exact = candidate.column.name, np.nan, False, False
        if truth := truths.get(name):
            arriving = feed.target[candidate.origin or name][truth.rows]
            images = candidate.of_rows(arriving)
            left, is_right = truth.error(images), truth.is_right(images)
        if is_right and name in feed.exact and not candidate.n_fitted:
            given, wanted = (cells[truth.rows] for cells in feed.exact[name])
            gaps = np.abs(candidate(given) - wanted) / (np.abs(wanted) + np.nanstd(wanted))
            is_exact = bool(np.mean(gaps[np.isfinite(gaps)] < 1e-6) > 0.9)
        found = {"right": is_right, "exact": is_exact, "error": left, "code": candidate.code}
        about.append(tried[name] | found)
    return [Examples.of(measures, about)] if about else []


def _pairings(examination: Examination, feed: Feed, about: dict) -> list[Examples]:
    name = about["column"]
    pairings, measures = examination.pairings(name)
    if not pairings:
        return []
    rights = np.zeros(len(pairings))
    if name in feed.relabelled:
        spellings = examination.levels[name].spellings
        truth = np.where(feed.lost.get(name, False), None, as_text(feed.truth[name]))
        arrived = [spellings.get(level, level) or "" for level in as_text(feed.target[name])]
        counts = pd.Series(zip(arrived, truth, strict=True)).value_counts().to_dict()
        totals = pd.Series(arrived).value_counts().to_dict()
        rights = np.array(
            [counts.get((n or "", o), 0) / totals.get(n or "", 1) for n, o in pairings]
        )
    # Or one long list would outweigh many short ones.
    kept = np.argsort(
        -measures["pair_share"] * (1 + np.sin(np.arange(len(rights)))), kind="stable"
    )[:40]
    rows = [about | {"right": rights[at], "share": measures["pair_share"][at]} for at in kept]
    return [Examples.of(taken(measures, kept), rows)]
