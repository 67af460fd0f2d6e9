"""What a fit with labels is judged by."""

from dataclasses import dataclass

from sourceward._evaluation.labelled import Labelled
from sourceward._evaluation.metrics import Metric
from sourceward._problem.scorer import Scorer
from sourceward._value import Floats


@dataclass(frozen=True)
class Supervision:
    """`labelled` holds prepared rows. `frozen` is the bare model's scores for them as they came."""

    scorer: Scorer
    labelled: Labelled
    metric: Metric
    frozen: Floats
