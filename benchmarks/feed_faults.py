"""What `auto` finds and wins back, without labels, when a feed breaks on top of a real shift."""

import hashlib
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import arguments, cached, print_table
from benchmarks.shift_cases import NOTICEABLE, cases

NO_FAULT = "no fault"


@dataclass(frozen=True)
class Feed:
    """Each fault takes the rows, and gives the columns that it breaks.

    `numbers` and `codes` are ordered by their importance to the model. Every call draws the same
    constants, so the offered and the scored rows are broken alike.
    """

    numbers: list[str]
    codes: dict[str, list[str]]
    sizes: pd.Series
    seed: list[int]

    @property
    def random(self):
        return np.random.default_rng(self.seed)

    def some_rows(self, rows, least, most):
        random = self.random
        return random.uniform(least, most) > random.random(len(rows))

    def currency(self, rows):
        rate = np.exp(self.random.uniform(np.log(2.5), np.log(200)))
        quoted = (rows[self.numbers[:3]] * rate).map(lambda amount: float(f"{amount:.4g}"))
        return dict(quoted.items())

    def missing_code(self, rows):
        code, lost = self.random.choice([-999, -9999, 9999, 99999]), self.some_rows(rows, 0.05, 0.4)
        return {name: rows[name].mask(lost, code) for name in self.numbers[:2]}

    def emptied(self, rows):
        return dict.fromkeys(self.numbers[:1], np.nan)

    def zeroed(self, rows):
        return dict.fromkeys(self.numbers[:1], 0.0)

    def negated(self, rows):
        return {name: -rows[name] for name in self.numbers[:1]}

    def logarithm(self, rows):
        return {n: np.copysign(np.log1p(rows[n].abs()), rows[n]) for n in self.numbers[:1]}

    def two_units(self, rows):
        factor, other = self.random.choice([0.001, 0.01, 100, 1000]), self.some_rows(rows, 0.1, 0.9)
        return {name: rows[name] * np.where(other, factor, 1) for name in self.numbers[:1]}

    def swapped(self, rows):
        pair = self.numbers[:2] if len(self.numbers) > 1 else []
        return {name: rows[origin] for name, origin in zip(pair, pair[::-1], strict=True)}

    def recoded(self, rows):
        changed = {}
        for name, levels in islice(self.codes.items(), 1):
            cycle = self.random.permutation(levels)
            moved = rows[name].astype(object).replace(cycle.tolist(), np.roll(cycle, 1).tolist())
            changed[name] = moved.astype(rows[name].dtype)
        return changed

    def _first(self, change):
        return {name: change(name) for name in self.numbers[:1]}

    def as_a_clock(self, rows):
        """As minutes are in 13:45, which is written 1345."""
        return self._first(lambda name: rows[name] // 60 * 100 + rows[name] % 60)

    def without_its_point(self, rows):
        def joined(cell):
            return float(f"{cell:.3f}".rstrip("0").replace(".", ""))

        return self._first(lambda name: (rows[name] / 4).map(joined, "ignore"))

    def on_a_soft_logarithm(self, rows):
        return self._first(lambda name: np.arcsinh(rows[name] / 5).round(4))

    def divided_by_another(self, rows):
        return self._first(lambda name: rows[name] / (rows[self.numbers[-1]].abs() + 1))

    def one_row_late(self, rows):
        return self._first(lambda name: np.roll(rows[name], 1))

    def blank_when_large(self, rows):
        return self._first(lambda name: rows[name].where(rows[name].rank(pct=True) < 0.6))

    def with_a_prefix_digit(self, rows):
        """A type code that has run into the field."""
        return self._first(lambda name: rows[name] + 10 ** len(str(int(self.sizes[name]))))

    def hashed(self, rows):
        def digest(level):
            return hashlib.sha1(level.encode()).hexdigest()[:8]

        return {n: rows[n].cat.rename_categories(digest) for n in islice(self.codes, 1)}


# The judge's grammar holds none of these, and they took no part in developing it.
UNSEEN_FAULTS = {
    "minutes written as a clock time": Feed.as_a_clock,
    "a decimal point that was lost": Feed.without_its_point,
    "an inverse hyperbolic sine": Feed.on_a_soft_logarithm,
    "a digit put in front": Feed.with_a_prefix_digit,
    "levels replaced by hashes": Feed.hashed,
    "divided by another column": Feed.divided_by_another,
    "one row late": Feed.one_row_late,
    "large values left blank": Feed.blank_when_large,
}
FAULTS = {
    NO_FAULT: lambda feed, rows: {},
    "three columns in another currency": Feed.currency,
    "a missing code in two columns": Feed.missing_code,
    "a column emptied": Feed.emptied,
    "a column of zeros": Feed.zeroed,
    "a column negated": Feed.negated,
    "a column as its logarithm": Feed.logarithm,
    "two units in one column": Feed.two_units,
    "two columns swapped": Feed.swapped,
    "codes that changed meaning": Feed.recoded,
}


def feed_of(case, seed):
    X = case.source.X[case.ranked_columns]
    numbers = [name for name in X.select_dtypes(float) if X[name].nunique() > 10]
    levels = {name: sorted(X[name].dropna().unique()) for name in X.select_dtypes("category")}
    codes = {name: used for name, used in levels.items() if 2 <= len(used) <= 30}
    return Feed(numbers, codes, X[numbers].abs().max(), [seed, *case.name.encode()])


def run(clean, fault, seed):
    feed, model = feed_of(clean, seed), clean.frozen_trees
    change = (FAULTS | UNSEEN_FAULTS)[fault]
    broken = set(change(feed, clean.scored.X))
    if not broken and fault != NO_FAULT:
        return None
    case = clean.changed(lambda rows: change(feed, rows))
    adapted = sw.adapt(model, case.source.X, case.offered.X)
    sound, frozen, repaired = clean.score(model), case.score(model), case.score(adapted)
    applied = set(adapted.adapted_columns)
    named = {*applied, *adapted.suggestions, *adapted.troubled}
    return {
        "lost": sound - frozen,
        "gain": repaired - frozen,
        "named": broken <= named if broken else None,
        "worse": bool(repaired < min(sound, frozen) - NOTICEABLE),
        "others named": len(named - broken),
        "others changed": len(applied - broken),
    }


def summary(runs):
    means = runs.drop(columns="fault").astype(float).mean()
    is_fault = means["lost"] != 0
    return {
        "cases": len(runs),
        "lost": f"{means['lost']:.3f}",
        "recovered": f"{means['gain'] / means['lost']:.0%}" if is_fault else "",
        "named": f"{means['named']:.0%}" if is_fault else "",
        "worse": int(runs["worse"].sum()),
        **means[["others named", "others changed"]],
    }


def main():
    parser = arguments(__doc__)
    parser.add_argument("--pairs", choices=["listed", "reversed", "unlisted"], default="listed")
    parser.add_argument("--each", type=int, default=2, help="pairs of each table")
    parser.add_argument("--seed", type=int, default=0, help="of the faults' constants")
    parser.add_argument("--unseen", action="store_true", help="kinds that the judge never met")
    options = parser.parse_args()

    runs = []
    every = cases(options.data, options.pairs, "binary")
    for _, of_table in groupby(every, key=lambda case: case.name.split()[0]):
        for case in islice(of_table, options.each):
            for fault in UNSEEN_FAULTS if options.unseen else FAULTS:
                key = f"feed {options.pairs} {options.seed} {case.name} {fault}"
                if result := cached(options.cache, key, run, case, fault, options.seed):
                    runs.append({"fault": fault, **result})
    table = pd.DataFrame(runs)
    rows = {fault: summary(some) for fault, some in table.groupby("fault", sort=False)}
    rows["all faults"] = summary(table[table.fault != NO_FAULT])
    print_table(pd.DataFrame.from_dict(rows, orient="index"), 2)


if __name__ == "__main__":
    main()
