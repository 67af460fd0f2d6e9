"""What you know about the target's columns, to pass to `adapt` as `repairs=`.

>>> import pandas as pd, sourceward as sw
>>> from sourceward.repairs import Convert, From, Missing
>>> source = pd.DataFrame({"weight": range(50, 110)})
>>> target = pd.DataFrame({"WT_LB": [-999, *range(120, 240, 2)]})
>>> repairs = {"weight": [From("WT_LB"), Missing(-999), Convert(scale=0.5)]}
>>> sw.adapt(None, source, target, repairs=repairs).transform(target).weight[:3].tolist()
[nan, 60.0, 61.0]
"""

from sourceward._runtime.steps.convert import Apply, Convert
from sourceward._runtime.steps.fill import Fill
from sourceward._runtime.steps.parse import Parse
from sourceward._runtime.steps.piecewise import Cut, Interpolate
from sourceward._runtime.steps.recode import Missing, Recode
from sourceward._runtime.steps.rename import From, Keep
from sourceward._runtime.steps.transport import Relabel, Transport

__all__ = [
    "Apply",
    "Convert",
    "Cut",
    "Fill",
    "From",
    "Interpolate",
    "Keep",
    "Missing",
    "Parse",
    "Recode",
    "Relabel",
    "Transport",
]
