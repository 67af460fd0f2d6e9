"""How much of a correction left-out rows back, and at what cost in model calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sourceward._fit.correct.additive import Features
from sourceward._fit.correct.learning import Extent, Learner, Lesson
from sourceward._fit.correct.losses import Loss
from sourceward._fit.correct.site_learning import SiteLearner
from sourceward._fit.labelled import Index
from sourceward._runtime.steps.correction import View
from sourceward._value import Floats

# The t statistics that left-out rows must reach: for a full correction, then for recalibration.
BARS_AFTER_A_SHIFT, BARS_WITHOUT_A_SHIFT = (0.0, 1.5), (2.5, 3.0)
# A map is the best of several tried. More calls are also paid for on every row served.
BAR_FOR_A_MAP, BAR_FOR_A_MAP_IF_MILD, BAR_FOR_MORE_CALLS = 1.5, 2.5, 3.0
# The mean shift of the most shifted columns, from where it is mild to where it is large.
MOST_SHIFTED, MILD_TO_LARGE = 3, (0.1, 0.4)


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


def mildness_of(shifts: Iterable[float]) -> float:
    """From 1 for domains that look much alike to 0 for ones that clearly differ."""
    return float(np.interp(np.mean(sorted(shifts)[-MOST_SHIFTED:]), MILD_TO_LARGE, (1, 0)))


def forms(
    features: Features,
    views: Sequence[View],
    calls: int,
    loss: Loss,
    mildness: float,
    forward: Sequence[tuple[Index, Index]],
) -> list[Form]:
    """The plain form, last, after any other that clearly beats it.

    It must do so on the later rows of the `forward` splits too, if there are any.
    """
    everything = np.arange(len(loss.y))

    def form_of(some: Features) -> Form:
        learner = (SiteLearner if some.sites else Learner)(some, loss, mildness)
        return Form(learner, learner.learn(everything, left_out=True))

    def against(form: Form, other: Form) -> Form:
        new, old = form.lesson.left_out["full"], other.lesson.left_out["full"]
        return replace(form, advantage=loss.advantage(new, old))

    def wins(form: Form, other: Form, bar: float) -> bool:
        if form.advantage <= bar or not forward:
            return form.advantage > bar
        tested = np.concatenate([later for _, later in forward])
        new, old = (_going_forward(each.learner, forward) for each in (form, other))
        return loss.advantage(new, old, tested) > bar

    def recalibrated_fit(at: int) -> float:
        bare = replace(features.on_view(at), terms=features.terms[:, :0])
        return Learner(bare, loss, mildness).learn(everything).log_evidence

    found = [form_of(features.with_views(0))]
    if mapping := [at for at, view in enumerate(views) if view.repaired]:
        best = max(mapping, key=recalibrated_fit)
        mapped = against(replace(form_of(features.on_view(best)), adopted=views[best]), found[0])
        bar = BAR_FOR_A_MAP + mildness * (BAR_FOR_A_MAP_IF_MILD - BAR_FOR_A_MAP)
        found = [mapped, *found] if wins(mapped, found[0], bar) else found
    if served := views[: calls - 1]:
        blended = replace(form_of(features.with_views(len(served))), views=served)
        blended = against(blended, found[0])
        found = [blended, *found] if wins(blended, found[0], BAR_FOR_MORE_CALLS) else found
    return found


def _going_forward(learner: Learner, splits: Sequence[tuple[Index, Index]]) -> Floats:
    links = learner.features.links.copy()
    for earlier, later in splits:
        links[later] = learner.learn(earlier).learned["full"].links(learner.features.take(later))
    return links


def bars(is_shifted: bool, loss: Loss) -> tuple[float, float]:
    full, recalibration = BARS_AFTER_A_SHIFT if is_shifted else BARS_WITHOUT_A_SHIFT
    # A quantile is set on the left-out rows themselves, which flatters any correction a little.
    return recalibration if loss.quantile else full, recalibration


def backed_extents(lesson: Lesson, loss: Loss, is_shifted: bool) -> list[Extent]:
    """From the fullest down."""
    none, recalibrated, full = (lesson.left_out[e] for e in ("none", "recalibration", "full"))
    for_full, for_recalibration = bars(is_shifted, loss)
    extents: list[Extent] = []
    # Each site weighs the full correction against the recalibration by its own rows.
    has_sites = len(lesson.learned["full"].departures) > 0
    is_left_to_sites = has_sites and loss.advantage(full, none) > for_recalibration
    if (
        is_left_to_sites
        or min(loss.advantage(full, recalibrated), loss.advantage(full, none)) > for_full
    ):
        extents.append("full")
    if loss.advantage(recalibrated, none) > for_recalibration:
        extents.append("recalibration")
    return [*extents, "none"]
