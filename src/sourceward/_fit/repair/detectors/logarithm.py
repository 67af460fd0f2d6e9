"""A column that arrives as its logarithm, or that the source held as one."""

import math
from collections.abc import Iterator

from sourceward._fit.repair.detectors.evidence import FAULT
from sourceward._fit.repair.detectors.explanations import Explainer, Explanation, Suspect
from sourceward._runtime.steps.convert import Function, FunctionName

# Each repair, and what the target then is of the source.
_CHANGES: dict[FunctionName, str] = {
    "expm1": "log(1 + x)",
    "exp": "log(x)",
    "exp10": "log10(x)",
    "log1p": "exp(x) - 1",
    "log": "exp(x)",
    "log10": "10 ** x",
}


class Logarithm(Explainer):
    def explain(self, suspect: Suspect) -> Iterator[Explanation]:
        pair = suspect.pair
        for function, change in _CHANGES.items():
            moves_zero = pair.keeps_zero and function not in ("expm1", "log1p")
            is_undefined = function in ("log", "log10") and pair.target.values[0] <= 0
            if not (moves_zero or is_undefined):
                step = Function(suspect.name, function, pair.source.whole, pair.codes)
                yield Explanation(
                    "logarithm",
                    FAULT + math.log(len(_CHANGES)),
                    step,
                    {"change": change},
                    needs_proof=True,
                )
