"""Levels that are the source's, spelled otherwise."""

import re
import unicodedata
from collections.abc import Iterator

from sourceward._data.column_profile import LevelProfile
from sourceward._data.levels import by_key, level_key
from sourceward._data.table_profile import is_identifier
from sourceward._fit.repair.detectors.detector import Detector, Finding, Inspection
from sourceward._runtime.steps.recode import Respell

_ANSWERS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}


class Spelling(Detector):
    """What reading a file forgave must be forgiven in frames and exports too, by any strategy.

    `auto` forgives more, and in any form of rows.
    """

    order, any_strategy = 10, True

    def find(self, inspection: Inspection) -> Iterator[Finding]:
        problem = inspection.problem
        source, target, plan = problem.source.profile, problem.target.profile, problem.plan
        for name, origin in plan.origins.items():
            is_declared = name in plan.declared
            if (
                origin is None
                or not (is_declared or name in problem.asked or name == problem.settings.by)
                or name not in plan.schema.features
                or is_identifier(name, source, target)
            ):
                continue
            levels = dict(problem.arriving.spellings.get(origin, {}))
            if (
                problem.settings.strategy == "auto"
                and plan.schema.features[name] == "category"
                and not is_declared
            ):
                levels |= _respelled(source[name], target[name])
            if levels:
                yield Finding(
                    name, "respelled", {"levels": levels}, Respell(name, tuple(levels.items()))
                )


def spelling_key(level: str) -> str:
    """`level_key`, and also the same across accents, punctuation and ways of saying yes or no.

    Signs such as A+ and A- count, and so does a gap between digits.
    """
    letters = unicodedata.normalize("NFKD", level_key(level))
    plain = "".join(char for char in letters if not unicodedata.combining(char))
    plain = _ANSWERS.get(plain, plain)
    plain = re.sub(r"(?<=\d)[\s_]+(?=\d)", "\0", plain)
    return re.sub(r"[\s_]+|(?<=[^\W\d])[-.'’](?=[^\W\d])|(?<=[^\W\d])\.$", "", plain)


def _respelled(source: LevelProfile, target: LevelProfile) -> dict[str, str]:
    new = [level for level in target.names if level not in source.position]
    known = by_key(source.names, spelling_key) if new else {}
    return {level: known[key] for level in new if (key := spelling_key(level)) in known}
