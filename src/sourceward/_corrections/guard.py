"""How much of a correction left-out rows back, and at what cost in model calls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sourceward._corrections.design import Features
from sourceward._corrections.learning import Extent, Learner, Lesson
from sourceward._corrections.losses import Loss
from sourceward._steps.correction import View

# The t statistics that left-out rows must reach: for a full correction, then for recalibration.
BARS_AFTER_A_SHIFT, BARS_WITHOUT_A_SHIFT = (0.0, 1.5), (2.5, 3.0)
# A map is the best of several tried. More calls are also paid for on every row served.
BAR_FOR_A_MAP, BAR_FOR_MORE_CALLS = 2.0, 3.0


@dataclass(frozen=True)
class Form:
    """A correction on top of the `adopted` view's maps, or blended with `views`, or neither.

    `advantage` is the t statistic by which it beat the form that is neither.
    """

    learner: Learner
    lesson: Lesson
    adopted: View | None = None
    views: Sequence[View] = ()
    advantage: float = 0.0


def forms(features: Features, views: Sequence[View], calls: int, loss: Loss) -> list[Form]:
    """The plain form, last, after any other that clearly beats it."""
    everything = np.arange(len(loss.y))

    def form_of(some: Features) -> Form:
        learner = Learner(some, loss)
        return Form(learner, learner.learn(everything, left_out=True))

    def against(form: Form, other: Form) -> Form:
        new, old = form.lesson.left_out["full"], other.lesson.left_out["full"]
        return replace(form, advantage=loss.advantage(new, old))

    def recalibrated_fit(at: int) -> float:
        bare = replace(features.on_view(at), terms=features.terms[:, :0])
        return Learner(bare, loss).learn(everything).log_evidence

    found = [form_of(features.with_views(0))]
    if mapping := [at for at, view in enumerate(views) if view.repaired]:
        best = max(mapping, key=recalibrated_fit)
        mapped = against(replace(form_of(features.on_view(best)), adopted=views[best]), found[0])
        found = [mapped, *found] if mapped.advantage > BAR_FOR_A_MAP else found
    if served := views[: calls - 1]:
        blended = replace(form_of(features.with_views(len(served))), views=served)
        blended = against(blended, found[0])
        found = [blended, *found] if blended.advantage > BAR_FOR_MORE_CALLS else found
    return found


def bars(is_shifted: bool, loss: Loss) -> tuple[float, float]:
    full, recalibration = BARS_AFTER_A_SHIFT if is_shifted else BARS_WITHOUT_A_SHIFT
    # A quantile is set on the left-out rows themselves, which flatters any correction a little.
    return recalibration if loss.quantile else full, recalibration


def backed_extents(lesson: Lesson, loss: Loss, is_shifted: bool) -> list[Extent]:
    """From the fullest down."""
    none, recalibrated, full = (lesson.left_out[e] for e in ("none", "recalibration", "full"))
    for_full, for_recalibration = bars(is_shifted, loss)
    extents: list[Extent] = []
    if min(loss.advantage(full, recalibrated), loss.advantage(full, none)) > for_full:
        extents.append("full")
    if loss.advantage(recalibrated, none) > for_recalibration:
        extents.append("recalibration")
    return [*extents, "none"]
