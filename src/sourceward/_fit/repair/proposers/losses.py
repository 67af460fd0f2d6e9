"""Cells whose value is lost: under a code, stuck at one number, or left blank."""

from collections.abc import Iterator

import numpy as np

from sourceward._data.column_profile import NumberProfile, merge_numbers
from sourceward._fit.repair.codes import looks_like_a_code, set_apart, share_of
from sourceward._fit.repair.measures.numbers import NumberColumn
from sourceward._fit.repair.proposers import Candidate, Proposer
from sourceward._value import Floats


class Losses(Proposer):
    def propose(self, column: NumberColumn) -> Iterator[Candidate]:
        source, target = column.whole
        if not target.total:
            return
        gone = _most_fallen(source, target)
        for codes in possible_codes(column):
            yield Candidate(column, "missing_code", replaced=dict.fromkeys(codes))
            if len(codes) == 1 and gone not in (None, codes[0]):
                yield Candidate(column, "other_code", replaced={codes[0]: gone}, rarity=1)
        if column.keeps_zero and share_of(target, 0) > share_of(source, 0):
            whole = NumberColumn(column.name, source, target, column.whole, column.rows)
            yield Candidate(whole, "missing_code", replaced={0.0: None})
        if gone is not None and target.missing_share > source.missing_share:
            blanks = NumberProfile(np.array([gone]), np.array([target.missing]), 0.0, gone % 1 == 0)
            merged = merge_numbers([target, blanks])
            filled = NumberProfile(merged.values, merged.weights, 0.0, merged.whole, merged.between)
            reading = NumberColumn.of(column.name, source, filled, column.rows)
            yield Candidate(reading, "blank", blank=gone)


def possible_codes(column: NumberColumn) -> list[tuple[float, ...]]:
    """The values that stand apart from the rest, and the one that has grown the most."""
    source, target = column.source, column.target
    if not target.n_distinct:
        return []
    repeated = target.values[target.weights > 1.5 * target.total / column.rows[1]]
    apart = tuple(
        value
        for value in set_apart(target).tolist()
        if (value in repeated or looks_like_a_code(value)) and not share_of(source, value)
    )
    values, shares = column.atoms
    usual = np.array([share_of(source, value) for value in values.tolist()])
    surprise = np.nan_to_num(shares * np.log(shares / (usual + 3 / min(column.rows))))
    spike = (float(values[surprise.argmax()]),) * bool(surprise.max() > 0)
    return [codes for codes in dict.fromkeys([apart, spike]) if codes]


def _most_fallen(source: NumberProfile, target: NumberProfile) -> float | None:
    """The source's value that has lost the largest share of the rows."""
    common = source.values[np.argsort(-source.weights, kind="stable")[:10]]

    def shares(profile: NumberProfile) -> Floats:
        return np.array([share_of(profile, v) for v in common]) * (1 - profile.missing_share)

    falls = shares(source) - 2 * shares(target)
    return float(common[falls.argmax()]) if falls.max() > 2 / source.total else None
