"""Levels that arrive under new names, though a few rows may keep the old ones."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sourceward._data.column_profile import LevelProfile
from sourceward._data.schema import Name
from sourceward._data.table_profile import effective_rows
from sourceward._fit.optimal_transport import renaming_map
from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._fit.repair.detectors.evidence import (
    FEW_VALUES,
    FEWEST_CELLS,
    HINT,
    MANY,
    SURE,
    TRACE,
)
from sourceward._fit.repair.detectors.level_names import abbreviations, shape_of, style_of
from sourceward._fit.repair.detectors.matching import DRIFTS, Pairs, pairing, summed, supports
from sourceward._runtime.steps.transport import MapLevels

MAX_MATCHED_LEVELS = 300
# The evidence in the names: that one abbreviates another, or that words have become codes. Really
# new members of a list are named as the old ones were.
NAMES = SURE + HINT


class Renaming(Detector):
    order = 60

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        for name in inspection.of_kind("category"):
            new, old = _come_and_gone(inspection, name)
            if new and old:
                yield from _verdict(inspection, name, new, old)


def _come_and_gone(inspection: Inspection, name: Name) -> tuple[list[str], list[str]]:
    """A level of a few rows is left out: it has no traits, and its share is like any other such."""
    source, target = (
        inspection.problem.source.profile[name],
        inspection.problem.target.profile[name],
    )
    is_new = np.array([level not in source.position for level in target.names], bool)
    if target.shares[is_new].sum() < TRACE:
        return [], []
    # Stragglers may keep an old name.
    is_gone = target.shares_of(source.names) < MANY * source.shares
    least = FEWEST_CELLS / effective_rows(inspection.problem.target.profile, name)
    return _commonest(target, is_new, least), _commonest(source, is_gone, least)


def _commonest(profile: LevelProfile, among: Any, least: float) -> list[str]:
    order = np.argsort(-profile.shares, kind="stable")
    order = order[(among & (profile.shares >= least))[order]]
    return [profile.names[at] for at in order[:MAX_MATCHED_LEVELS]]


def _is_restyled(new: list[str], old: Sequence[str]) -> bool:
    """Whether words have become codes or the reverse, or the new names are their own series."""
    # A series has one running number. Makers' model names have several.
    stems = {re.sub(r"[0-9]+", "0", level, count=1) for level in new}
    is_a_series = len(new) > 1 and len(stems) == 1 and re.fullmatch(r"\D*0\D*", min(stems))
    if is_a_series and {*map(shape_of, new)}.isdisjoint(map(shape_of, old)):
        return True
    return {*map(style_of, new)}.isdisjoint(map(style_of, old))


def _verdict(
    inspection: Inspection, name: Name, new: list[str], old: list[str]
) -> Iterator[Finding]:
    problem = inspection.problem
    source, target = problem.source.profile[name], problem.target.profile[name]
    staying = target.shares_of(source.names)
    is_whole = staying.sum() < MANY
    is_one_for_one = is_whole and len(new) == len(old)
    # A list with many new levels, and many that stay, is of things that come and go.
    has_turnover = min(len(new), int((staying >= MANY * source.shares).sum())) >= FEW_VALUES
    names = NAMES * abbreviations(new, old)
    # Among many new names, one is bound to be some word's initial or stem.
    names *= not (is_whole or has_turnover) or names.any(axis=1).mean() >= 0.5
    is_restyled = not names.any() and _is_restyled(new, source.names)
    if has_turnover and not (is_restyled or names.any()):
        return
    tried = [
        (s, *pairing(s.total - s.family + names)) for s in supports(inspection, name, new, old)
    ]
    support, evidence, pairs, chances = max(tried, key=lambda found: found[1])
    evidence += HINT * is_one_for_one + NAMES * (is_restyled and is_whole) - math.log(len(DRIFTS))

    def share_of(found: Pairs) -> float:
        return float(target.shares_of([new[i] for i in found]).sum())

    def finding(found: Pairs) -> tuple[dict[str, Any], MapLevels]:
        levels = {new[i]: old[j] for i, j in found.items()}
        bases = {"names": names, "shares": support.shares, "relations": support.traits}
        by = [basis for basis, part in bases.items() if summed(part, found) > 0]
        step = MapLevels(name, renaming_map(source, levels, problem.settings.unseen))
        return {"levels": levels, "share": share_of(found), "by": by}, step

    # Other states, or the next year's quarters, can be as like the old ones as any renamed level.
    is_backed = is_restyled or summed(names, pairs) > 0
    # Shares alone pair any parts of lists that happen to be cut alike.
    is_backed &= is_whole or summed(support.traits + names, pairs) > 0
    if not is_whole:
        pairs = {i: j for i, j in pairs.items() if (support.total + names)[i, j] > 0}
    likely = {i: j for i, j in pairs.items() if chances[i, j] > 0.5}
    # If most of a list finds no partner, the few that seem to are chance.
    if is_whole and not (is_one_for_one or is_restyled) and share_of(likely) < 0.5:
        return
    sure = {
        i: j
        for i, j in likely.items()
        if evidence > SURE and is_backed and (is_whole or (support.total + names)[i, j] > SURE / 2)
    }
    if sure:
        yield Finding(name, "renamed", *finding(sure))
    rest = {i: j for i, j in pairs.items() if i not in sure}
    if share_of(rest) >= TRACE and (evidence > 0 or is_one_for_one or (is_restyled and is_whole)):
        facts, step = finding(rest)
        facts["doubt"] = "guessed" if is_restyled or sure else "new_levels"
        yield Finding(name, "renamed", facts, suggested=[step.as_repair(problem.plan.schema)])
