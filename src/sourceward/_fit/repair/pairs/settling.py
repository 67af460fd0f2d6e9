"""From each column's rule to its repairs and its reason, with what no pair shows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sourceward._data.levels import Levels, level_name, level_value, names_a_number
from sourceward._data.privacy import Privacy
from sourceward._data.schema import Name
from sourceward._data.table import Table
from sourceward._errors import listed
from sourceward._fit.repair import reasons
from sourceward._fit.repair.declared import Found
from sourceward._fit.repair.findings import NOTABLY_LOST
from sourceward._fit.repair.judge import APPLIED
from sourceward._fit.repair.matching import Match
from sourceward._fit.repair.pairs.codes import Images, as_recoding, same_names, typed
from sourceward._fit.repair.pairs.rules import UNCHANGED, New, Old, Rule
from sourceward._fit.repair.parsing import texts_of
from sourceward._fit.repair.survey import Survey, best_pairings
from sourceward._runtime.steps import Repair
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.parse import Parse
from sourceward._runtime.steps.recode import Recode
from sourceward._runtime.steps.rename import From
from sourceward._runtime.steps.transport import Relabel
from sourceward._value import Integers

# A rule is applied if it hits the first of these shares of the held-out pairs that it speaks of.
# Unless it reproduces the second, its column is named.
USEFUL, REPRODUCED = 0.55, 0.85
# Above this p-value, a column's old and new numbers are taken to have no tie.
UNRELATED = 0.05
# Two shares are alike within this factor.
ALIKE = 3.0
# It must save at least this, which one that the pairs neither back nor contradict does.
LEAST_SAVING = -6.0
# Marks a code that the source has too, but in another meaning.
_UNSHOWN = "\0"


class Remark(NamedTuple):
    """What no pair shows, and any `trouble` that this leaves."""

    text: str
    trouble: str | None = None


class Fit(NamedTuple):
    """`chance` is that the `new` column is the right one. `held_out` is its rule's `Trial`."""

    old: Old
    new: New
    rule: Rule | None = None
    saving: float = -np.inf
    chance: float = 0.0
    held_out: Any = None

    def reproduced_share(self, rows: Integers) -> float:
        """Of the pairs that it was fitted on."""
        trial = self.rule.trial(rows) if self.rule else None
        return float(trial.reproduced.sum() / max(trial.known.sum(), 1)) if trial else 0.0

    def is_unrelated(self, rows: Integers) -> bool:
        """Whether the numbers vary on both sides, and neither goes up or down with the other."""
        from scipy.stats import spearmanr

        if self.new.numbers is None or not self.old.is_number:
            return False
        cells = np.c_[self.new.numbers[rows], self.old.cells[rows]]
        cells = cells[np.isfinite(cells).all(axis=1)]
        is_varied = len(cells) > len(rows) / 2 and np.ptp(cells, axis=0).all()
        return bool(is_varied and spearmanr(cells).pvalue > UNRELATED)

    def is_useful(self, rows: Integers) -> bool:
        known = rows[self.held_out.known[rows]]
        hits = self.held_out.hit[known].sum() + 1
        return bool(self.rule and self.saving > LEAST_SAVING and hits >= USEFUL * (len(known) + 1))


def settled(survey: Survey, fits: Mapping[Name, Fit], rows: Integers) -> dict[Name, Any]:
    """The chain of each column, and why. `rows` are the pairs that are taken to be right."""
    useful = {name: fit for name, fit in fits.items() if fit.is_useful(rows)}
    tables = {
        n: _of_known_levels(f, f.rule.images)
        for n, f in useful.items()
        if f.rule and f.rule.kind in ("table", "shuffled")
    }
    _pool(tables, useful, rows)
    remarks = _complete(survey, tables, useful, rows)
    return {
        name: _by_its_rule(survey, fit, rows, tables.get(name), remarks.get(name))
        if name in useful
        else _without_a_rule(survey, fit, rows)
        for name, fit in fits.items()
    }


def _of_known_levels(fit: Fit, images: Images) -> Images:
    """What only the pairs hold is never saved."""
    arriving = {*_shares(fit.new), None}
    known = {*fit.old.levels.names, None}
    return {new: old for new, old in images.items() if new in arriving and old in known}


def _without_a_rule(survey: Survey, fit: Fit, rows: Integers) -> tuple[list[Repair], Found]:
    """The search for faults may still find a repair, unless the pairs rule out every formula."""
    name, origin = fit.old.type.name, fit.new.origin
    match = Match(origin, fit.chance) if origin != survey.present.get(name) else None
    chain, how = survey.read_from(name, origin, match)
    trouble = "no repair reproduces its old values in the pairs"
    how = how or Found("arrives under its own name")
    return chain, replace(how, trouble=trouble, is_settled=fit.is_unrelated(rows))


def _by_its_rule(
    survey: Survey, fit: Fit, rows: Integers, table: Images | None, remark: Remark | None
) -> tuple[list[Repair], Found]:
    name, new, rule = fit.old.type.name, fit.new, fit.rule
    assert rule is not None
    chain, told = list(survey.declared.given.get(name, ())), []
    if new.origin != survey.present.get(name) or new.others:
        chain = [From(new.origin, *new.others)]
        sure = f" ({reasons.percent(fit.chance, 99)} sure)" * (fit.chance < 0.99)
        told.append(
            f"arrives as {', or else as '.join(map(repr, (new.origin, *new.others)))}{sure}"
        )
    chain += rule.chain if table is None else _of_table(survey, fit, table)
    if new.reading:
        told.append("numbers are read from its text")
    if rule.text != UNCHANGED or not told:
        told.append(rule.text)
    reproduced, tested = _count(fit, rows)
    told.append(f"{reproduced:,} of {tested:,} held-out pairs are reproduced")
    unshown, trouble = remark or Remark(rule.remark or _range_remark(fit, rows))
    told += filter(None, [unshown])
    is_reproduced = reproduced >= REPRODUCED * tested
    if not is_reproduced:
        trouble = "; ".join(filter(None, ["no repair reproduces all its old values", trouble]))
    # The pairs say too little of a column in which they hold one number, or miss many.
    is_varied = len(set(new.names[rows]) - {None}) > 1
    is_shown = is_varied and (is_reproduced or rule.is_loose or rule.kind != "same")
    is_settled = table is not None or is_shown or any(isinstance(r, Fill) for r in chain)
    return chain, Found("; ".join(told), fit.chance >= APPLIED, is_settled, trouble)


def _count(fit: Fit, rows: Integers) -> tuple[int, int]:
    """Of the held-out pairs that the rule speaks of."""
    return int(fit.held_out.reproduced[rows].sum()), int(fit.held_out.known[rows].sum())


def unshown_share(fit: Fit, rows: Integers) -> float:
    """Of the target's filled cells: those of levels, or beyond the numbers, that the pairs show."""
    if fit.rule is None or fit.rule.kind not in ("table", "shuffled"):
        cells = np.zeros(0) if fit.new.numbers is None else fit.new.numbers[rows]
        if fit.new.spread is None or not (fit.new.spread.total and np.isfinite(cells).any()):
            return 1.0
        below, reached = fit.new.spread.rank_interval_of(
            np.array([np.nanmin(cells), np.nanmax(cells)])
        )
        return float(below[0] + 1 - reached[1])
    shown = set(fit.new.names[rows])
    return sum(share for level, share in _shares(fit.new).items() if level not in shown)


def _shares(new: New) -> dict[str, float]:
    summary = new.summary
    names = getattr(summary, "names", None) or map(
        level_name, getattr(summary, "values", np.zeros(0)).tolist()
    )
    shares = zip(names, (summary.weights / (summary.total or 1)).tolist(), strict=True)
    return dict(sorted(shares, key=lambda pair: -pair[1]))


def _range_remark(fit: Fit, rows: Integers) -> str:
    share = unshown_share(fit, rows)
    if not 0.01 <= share < 1 or fit.new.numbers is None or not fit.rule:
        return ""
    cells = fit.new.numbers[rows]
    cells = cells[np.isfinite(cells) & ~pd.isna(fit.rule.trial(rows).cells)]
    if not len(cells) or not np.ptp(cells):
        return ""
    places = 1 - int(np.floor(np.log10(np.ptp(cells))))
    low, high = (f"{round(end, places) + 0.0:.12g}" for end in (cells.min(), cells.max()))
    told = f"the pairs span about {low} to {high}, and {reasons.percent(share)} of cells lie beyond"
    return told + ", where the distributions give the curve" * (fit.rule.kind == "curve")


def _pool(tables: Mapping[Name, Images], fits: Mapping[Name, Fit], rows: Integers) -> None:
    """Columns with one list of codes, such as an origin and a destination, share what is shown."""
    long = [name for name in tables if fits[name].old.levels.n_distinct > 5]
    shown = {
        n: {k: v for k, v in tables[n].items() if k and v and k in set(fits[n].new.names[rows])}
        for n in long
    }
    for name, other in permutations(
        [n for n in long if any(k != v for k, v in shown[n].items())], 2
    ):
        agreeing = [
            image == shown[other][level]
            for level, image in shown[name].items()
            if level in shown[other]
        ]
        if len(agreeing) > 2 and np.mean(agreeing) >= REPRODUCED:
            known = fits[name].old.levels.position
            more = {k: v for k, v in shown[other].items() if k not in shown[name] and v in known}
            tables[name].update(more)


def _complete(
    survey: Survey, tables: Mapping[Name, Images], fits: Mapping[Name, Fit], rows: Integers
) -> dict[Name, Remark]:
    """Add to each table the levels that the judge is sure of."""
    left = {name: _shares(fits[name].new).keys() - table.keys() for name, table in tables.items()}
    if survey.target.sample is not None and any(left.values()):
        examination = survey.examination(_cells(survey.target.sample, tables, fits), list(tables))
        for name in (name for name in tables if left[name] and name in examination.levels):
            for marked, (image, chance) in best_pairings(examination, name).items():
                level = marked and marked.removesuffix(_UNSHOWN)
                if level in left[name] and image and chance >= APPLIED:
                    tables[name][level] = image
    for name, table in tables.items():
        table |= _by_elimination(table, fits[name])
    return {name: _closed(table, fits[name], rows) for name, table in tables.items()}


def _by_elimination(table: Images, fit: Fit) -> Images:
    """In a one-to-one table, the last code takes the last level if it is about as common."""
    images, levels = [image for image in table.values() if image], fit.old.levels
    shares = dict(zip(levels.names, levels.shares.tolist(), strict=True))
    codes = [own for own in _shares(fit.new).items() if own[0] not in table]
    unused = [own for own in shares.items() if own[0] not in images]
    if len(set(images)) < len(images) or not len(codes) == len(unused) == 1:
        return {}
    (code, share), (image, usual) = codes[0], unused[0]
    return {code: image} if usual / ALIKE < share < usual * ALIKE else {}


def _cells(sample: Table, tables: Mapping[Name, Images], fits: Mapping[Name, Fit]) -> Any:
    """The target's sample under the model's names, with the codes that the pairs have shown."""
    cells: dict[Name, Any] = {}
    for name, fit in fits.items():
        if name in tables:
            levels, known = sample.levels(fit.new.origin), fit.old.levels.position
            names = [tables[name].get(n, n + _UNSHOWN * (n in known)) for n in levels.names]
            codes = np.arange(len(names) + 1)[levels.codes]
            cells[name] = Levels.of(codes, [*names, tables[name].get(None)])
        elif fit.old.is_number and not fit.new.reading and fit.rule and fit.rule.kind != "cut":
            cells[name] = sample.floats(fit.new.origin)
    return cells


def _closed(table: Images, fit: Fit, rows: Integers) -> Remark:
    """Empty the unknown codes that would pass for the source's levels of those names."""
    shares, shown = _shares(fit.new), set(fit.new.names[rows])
    unshown = [level for level in shares if level not in shown]
    unknown = [level for level in shares if level not in table]
    if None not in table:
        table |= dict.fromkeys(same_names(fit.old, fit.new).keys() & set(unknown))
    lost, is_changed = sum(shares[n] for n in unknown), any(k != v for k, v in table.items())
    trouble = reasons.unpaired(unknown, lost) if lost >= NOTABLY_LOST and is_changed else None
    if not unshown:
        return Remark("", trouble)
    settled = "none of those" if len(unknown) >= len(unshown) else "those"
    settled += f", but for {listed(unknown, 3)}" * (0 < len(unknown) < len(unshown))
    share = reasons.percent(sum(shares[level] for level in unshown))
    text = f"no pair shows {listed(unshown, 3)}, in {share} of the target's cells"
    return Remark(f"{text}, and the names and distributions settle {settled}", trouble)


def _of_table(survey: Survey, fit: Fit, table: Images) -> list[Repair]:
    old, origin = fit.old, fit.new.origin
    pairs, dtype = as_recoding(old, table), "float64" if old.is_number else old.type.dtype
    is_text = survey.target.profile.schema.types[origin].dtype == "text"
    blank = [Fill(typed(old, table[None]))] if table.get(None) is not None else []
    if not is_text or dtype == "text":
        numbers = {_as_code(level, is_text): image for level, image in pairs.items()}
        return [Recode(numbers), *blank] if pairs else [*blank]
    # A rare level is never saved, so it must not stop a column that cannot hold it as it is.
    privacy = Privacy([survey.source.profile, survey.target.profile])
    pairs = {level: image for level, image in pairs.items() if privacy.allows(level)}
    left = [n for n in texts_of(survey.target, origin).names if n not in pairs]
    if all(level_value(level, dtype) is not None for level in left):
        return [Recode(pairs), *blank] if pairs else [*blank]
    if old.is_number:
        return [*([Recode(pairs)] if pairs else []), Parse(decimal="point", units={"": 1}), *blank]
    return [Relabel({level: image for level, image in pairs.items() if image is not None}), *blank]


def _as_code(level: str, is_text: bool) -> Any:
    if is_text or not names_a_number(level) or level in ("True", "False"):
        return level
    return level_value(level, "int64" if level.lstrip("-").isdigit() else "float64")
