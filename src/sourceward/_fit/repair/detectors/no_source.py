"""What can be said of a column when there is no source to compare it with."""

from collections.abc import Iterator

from sourceward._data.column_profile import NumberProfile
from sourceward._fit.problem import Problem
from sourceward._fit.repair.detectors.codes import as_written, lone_codes, share_of
from sourceward._fit.repair.detectors.detector import Finding
from sourceward._fit.repair.detectors.evidence import NEARLY_ALL
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.recode import Missing


def without_a_source(problem: Problem) -> Iterator[Finding]:
    profile = problem.target.profile
    for name, summary in profile.by_name.items():
        yield Finding(name, "no_source")
        if summary is None or name not in problem.asked:
            continue
        if summary.missing_share >= NEARLY_ALL:
            facts = {"share": summary.missing_share, "doubt": "scored"}
            yield Finding(name, "lone_gaps", facts, suggested=[Fill()])
        elif isinstance(summary, NumberProfile):
            codes = lone_codes(summary)
            if plain := list(map(as_written, codes)):
                share = sum(share_of(summary, code) for code in codes)
                found = {"codes": plain, "share": share, "doubt": "scored"}
                yield Finding(name, "lone_code", found, suggested=[Missing(*plain)])
