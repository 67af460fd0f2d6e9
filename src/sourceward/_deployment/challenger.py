"""Whether the adapter in service stays. A fit is costly, so the labels must first call for one.

The *champion* is the version in service. Labels that came after its fit are *fresh*, and test it
fairly. A *challenger* is fitted on the labels of any stretch, each read through its own repairs.
"""

import dataclasses
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.stats import chi2

from sourceward._data import concatenate
from sourceward._data.domain import Domain
from sourceward._deployment.context import Context, domain_of
from sourceward._deployment.keys import places_in
from sourceward._deployment.labels import joined, labelled_rows, latest_labels, served_scores
from sourceward._deployment.records import Labels
from sourceward._deployment.state import Action, Batch
from sourceward._deployment.stretches import (
    Column,
    columns_of,
    fitted_stretch,
    moved_columns,
    reading_of,
    searched,
)
from sourceward._errors import SourcewardError
from sourceward._fit.correct.additive import platt_scaled
from sourceward._fit.evidence import FEWEST_LABELS, Scored, Validation
from sourceward._fit.finishing import finish
from sourceward._fit.labelled import MAX_USED_LABELS, Labelled, unusable_because
from sourceward._fit.loss import Loss
from sourceward._fit.pipeline import correct
from sourceward._fit.repair.search import Repairs
from sourceward._fit.scorer import FEWEST_DESCRIBED
from sourceward._fit.splitters import ForwardInTime
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.steps import Stage
from sourceward._value import Floats

# The champion is challenged if an intercept and a slope fit the fresh labels better, at this risk.
MISFIT_RISK = 0.02
# Or once the labels have grown by this factor since the last trial, or so many updates brought any.
GROWTH, PATIENCE = 1.5, 8
# A challenger that is no better on the fresh labels takes over if it knows this many times more.
OUTGROWN = 2.0
# In standard errors: of the loss that a challenger must save, and of the harm that is not borne.
BETTER, HARMFUL = 1.0, 2.5
# A column that looks broken spoils its rows' labels from this distance from the source.
STILL_BROKEN = 0.7
# Two periods are alike if no column differs by this much, on the scale from 0 to 1.
ALIKE = 0.25
# A challenger learns from so many of the latest batches, or from more to reach so many labels. A
# longer memory would cost more, and lag behind a drift.
LEARNED_BATCHES, LEARNED_LABELS = 24, 4_000
FRESH_BATCHES, FRESH_LABELS, TARGET_ROWS = 12, 4_000, 6_000


class Decision(NamedTuple):
    """`fitted` is the next version, if there is one, and `why` what called for it."""

    action: Action = "kept"
    fitted: Fitted | None = None
    why: str = ""
    alert: str | None = None


@dataclass
class Trial:
    context: Context

    def decide(self, has_new_labels: bool) -> Decision:
        state = self.context.state
        if state.stretch is None or not any(b.stretch == state.stretch for b in state.batches):
            return Decision()
        is_misfit = has_new_labels and self._is_misfit
        if not (state.is_outdated or is_misfit or (has_new_labels and self._is_due)):
            return Decision()
        decision = self._after_a_trial(is_misfit)
        self.context.change(tried_at=self.context.step, tried_labels=self._n_labels)
        return decision

    def _after_a_trial(self, is_misfit: bool) -> Decision:
        state = self.context.state
        try:
            challenger, scored = self._challenger()
        except SourcewardError as error:
            if not self._all:
                raise
            alert = f"The labels could not be learned from. {error}"
            if state.is_outdated:
                return self._instead(self._stretch, "", alert)
            return self._bypass() if self._is_harmed else Decision(alert=alert)
        if self._does_harm(scored) if scored else self._is_harmed and not state.is_outdated:
            return self._bypass()
        if state.is_bypassed and not state.is_outdated:
            is_back = scored and self._saving(scored.frozen, scored.adapted, scored) > BETTER
            told = "The labels now show the adapter to be better than the frozen model."
            return self._instead(challenger, told) if is_back else Decision()
        why = "" if state.is_outdated else self._reason_to_change(challenger, scored, is_misfit)
        return Decision() if why is None else self._instead(challenger, why)

    def _instead(self, challenger: Fitted, why: str, alert: str | None = None) -> Decision:
        plan, state = challenger.plan, self.context.state
        self.context.change(is_outdated=False, is_bypassed=False)
        does_nothing = not (plan.row_steps or plan.score_steps)
        was_idle = not (self._champion.plan.row_steps or self._champion.plan.score_steps)
        # The first rows make a version in any case, by which `check` knows the target.
        if (
            does_nothing
            and was_idle
            and state.in_service
            and _flags(challenger) == _flags(self._champion)
        ):
            return Decision(alert=alert)
        self.context.change(fitted_at=self.context.step, fitted_labels=self._n_labels)
        is_dropped = does_nothing and not was_idle and not state.is_outdated
        return Decision("bypassed" if is_dropped else "refitted", challenger, why, alert)

    def _reason_to_change(self, new: Fitted, scored: Scored | None, is_misfit: bool) -> str | None:
        had_one, has_one = (bool(own.plan.score_steps) for own in (self._champion, new))
        if scored is None or not (had_one or has_one):
            return None
        if not had_one:
            return "Held-out labels now back a correction of the scores."
        if is_misfit:
            return (
                f"The {len(self._fresh_y):,} labels since the last fit show its scores to be off."
            )
        rows = np.intersect1d(
            scored.tested, np.flatnonzero(self._steps > self.context.state.fitted_at)
        )
        if len(rows) >= FEWEST_LABELS:
            old = np.vstack([self._champions_scores(*own) for own in self._all])[self._used]
            if self._saving(old, scored.adapted, scored, rows) > BETTER:
                return f"A new fit does better on the {len(rows):,} labels since the last."
        if has_one and self._n_labels >= OUTGROWN * (known := self.context.state.fitted_labels):
            return f"The labels have grown from {known:,} to {self._n_labels:,}."
        return None

    # What calls for a trial

    @cached_property
    def _champion(self) -> Fitted:
        return self.context.folder.version(self.context.state.in_service)

    @cached_property
    def _stretch(self) -> Fitted:
        return self.context.folder.adapter(str(self.context.state.stretch))

    @cached_property
    def _n_labels(self) -> int:
        return sum(batch.n_labels for batch in self.context.state.batches)

    @cached_property
    def _fresh(self) -> list[tuple[Batch, Labels]]:
        since = self.context.state.fitted_at
        parts = latest_labels(self.context, FRESH_BATCHES, FRESH_LABELS)
        fresh = ((batch, own.take(np.flatnonzero(own.steps > since))) for batch, own in parts)
        return [(batch, own) for batch, own in fresh if len(own)]

    @cached_property
    def _fresh_y(self) -> Floats:
        return joined(self._fresh, "y") if self._fresh else np.zeros((0, 1))

    @property
    def _is_due(self) -> bool:
        state = self.context.state
        steps = joined(self._fresh, "steps") if self._fresh else np.zeros(0)
        untried = steps[steps > state.tried_at]
        has_grown = self._n_labels >= GROWTH * state.tried_labels
        return len(untried) >= FEWEST_LABELS and (has_grown or len(set(untried)) >= PATIENCE)

    @cached_property
    def _untried(self) -> tuple[Loss, Floats, Floats] | None:
        """Of the labels since the last trial: the loss, and the champion's and the frozen links."""
        context, since = self.context, self.context.state.tried_at
        parts = [(b, own.take(np.flatnonzero(own.steps > since))) for b, own in self._fresh]
        parts = [(batch, own) for batch, own in parts if len(own)]
        if sum(len(own) for _, own in parts) < FEWEST_LABELS:
            return None
        outcomes, output = context.outcomes(joined(parts, "y")), context.output
        if unusable_because(outcomes, output):
            return None
        scores = np.vstack([self._champions_scores(*own) for own in parts])
        return (
            Loss.of(outcomes, output),
            output.links(scores),
            output.links(joined(parts, "frozen")),
        )

    @cached_property
    def _is_harmed(self) -> bool:
        if self._untried is None:
            return False
        loss, links, frozen = self._untried
        rows = np.arange(len(links))
        return loss.z_score(loss.each(links, rows) - loss.each(frozen, rows), rows) > HARMFUL

    @property
    def _is_misfit(self) -> bool:
        """By a likelihood ratio test."""
        if self._untried is None:
            return False
        loss, links, _ = self._untried
        scaled, rows = links if loss.quantile else platt_scaled(links, loss), np.arange(len(links))
        best = loss.log_likelihood(scaled + loss.best_offset(scaled, rows), rows)
        ratio = 2 * (best - loss.log_likelihood(links, rows))
        return self._is_harmed or bool(ratio > chi2.isf(MISFIT_RISK, 2 * links.shape[1]))

    def _champions_scores(self, batch: Batch, labels: Labels) -> Floats:
        context, state = self.context, self.context.state
        if state.is_bypassed:
            return labels.frozen
        if batch.version == state.in_service:
            return labels.served
        return served_scores(
            context, batch, labelled_rows(context, batch, labels), state.in_service
        )

    # The challenger

    @cached_property
    def _all(self) -> list[tuple[Batch, Labels]]:
        """Rows with an unrepaired fault that has since gone would teach what is no longer so."""
        context, now = self.context, _flags(self._stretch)
        counts = np.cumsum([b.n_labels for b in context.state.batches[::-1] if b.labels])
        n_batches = max(LEARNED_BATCHES, int(np.searchsorted(counts, LEARNED_LABELS)) + 1)
        parts = latest_labels(context, n_batches, MAX_USED_LABELS)
        return [(b, own) for b, own in parts if not _flags(context.stretch(b), STILL_BROKEN) - now]

    @cached_property
    def _labelled(self) -> Labelled:
        context = self.context
        tables, times = [], []
        for batch, labels in self._all:
            stored = context.rows(batch)
            own = stored.take(places_in(stored.hashes, labels.hashes))
            tables.append(context.repaired([(batch, own.table)]))
            times.append(own.times if context.state.options.time else own.times + batch.number)
        rows = concatenate(tables, context.state.schema)
        return Labelled(rows, context.outcomes(joined(self._all, "y")), np.concatenate(times))

    @cached_property
    def _used(self) -> Any:
        """Those of the labelled rows that any limit on the model's rows leaves."""
        n_rows = self._labelled.rows.n_rows
        allowed = self.context.scorer.allowance(n_rows, "the labelled rows that it learned from", 2)
        return np.arange(n_rows)[n_rows - allowed :]

    @property
    def _steps(self) -> Any:
        return joined(self._all, "steps")[self._used]

    def _challenger(self) -> tuple[Fitted, Scored | None]:
        context, stretch = self.context, self._stretch
        if not self._all or unusable_because(
            self._labelled.take(self._used).outcomes, context.output
        ):
            return stretch, None
        target, repairs = self._of_repaired_rows()
        output, seed = context.scorer.output, context.settings.seed
        names_classes = "classes" in context.state.options.settings
        validation = Validation(
            self._labelled.take(self._used), context.metric, output, seed, names_classes
        )
        if not (
            isinstance(validation.splitter, ForwardInTime) or self._are_like_the_newest(validation)
        ):
            return stretch, None
        is_shifted = repairs.is_shifted or bool(stretch.plan.adapted)
        with warnings.catch_warnings(action="ignore"):
            plan, scored = correct(repairs.plan, repairs, context.scorer, validation, is_shifted)
            frozen = joined(self._all, "frozen")[self._used]
            scored = dataclasses.replace(scored, frozen=frozen)
            fitted = context.sealed(finish(plan, repairs, context.scorer, scored), target)
        return _after(stretch, fitted), scored

    def _are_like_the_newest(self, validation: Validation) -> bool:
        """The labels of one period cannot tell whether what they teach lasts into another."""
        context, schema = self.context, self.context.state.schema
        newest = context.repaired(context.latest_rows(context.state.batches, FEWEST_DESCRIBED))
        then, now = (domain_of(rows, schema) for rows in (validation.labelled.rows, newest))
        return not moved_columns(then, now, ALIKE) - {context.state.options.time}

    def _of_repaired_rows(self) -> tuple[Domain, Repairs]:
        """A correction's tables read columns before any map or fill, so they leave those out."""
        context, plan = self.context, self._stretch.plan
        own = [
            batch for batch in context.state.batches if batch.is_examined
        ] or context.state.batches
        target = domain_of(
            context.repaired(context.latest_rows(own, TARGET_ROWS)), context.state.schema
        )
        repairs = searched(
            context, context.source, target, dict.fromkeys(plan.schema.features, Column())
        )
        barred = {s.column for s in plan.row_steps if s.stage >= Stage.MAP and s.changes_cells}
        usable = [n for n in plan.schema.features if n in repairs.problem.asked - barred]
        if barred:
            settings = dataclasses.replace(context.settings, columns=usable)
            repairs.problem = dataclasses.replace(repairs.problem, settings=settings)
        return target, repairs

    def _saving(self, old: Floats, new: Floats, scored: Scored, rows: Any = None) -> float:
        """The z-score of the loss that is saved on these rows, or else on the newest stretch's."""
        output, outcomes = self.context.output, scored.validation.labelled.outcomes
        if rows is None:
            is_now = [
                np.full(len(own), b.stretch == self.context.state.stretch) for b, own in self._all
            ]
            rows = scored.tested[np.concatenate(is_now)[self._used][scored.tested]]
        if len(rows) < FEWEST_LABELS:
            return 0.0
        loss, metric, some = Loss.of(outcomes, output), self.context.metric, outcomes.take(rows)
        before, after = (loss.each(output.links(own[rows]), rows) for own in (old, new))
        found = loss.z_score(before - after, rows)
        # The loss is the steadier, but the metric is what the user asked for.
        return found if found * (metric(new[rows], some) - metric(old[rows], some)) >= 0 else 0.0

    def _does_harm(self, scored: Scored) -> bool:
        return self._saving(scored.frozen, scored.adapted, scored) < -HARMFUL

    def _bypass(self) -> Decision:
        context, state, plan = self.context, self.context.state, self._stretch.plan
        if state.is_bypassed and not state.is_outdated:
            return Decision()
        batches = [batch for batch in state.batches if batch.stretch == state.stretch]
        rows = concatenate(
            [own for _, own in context.latest_rows(batches, TARGET_ROWS)], plan.arriving
        )
        columns = {
            name: own if own.is_declared else Column(reading_of(plan, name), "it is bypassed")
            for name, own in columns_of(self._stretch).items()
        }
        fitted = fitted_stretch(context, domain_of(rows, plan.arriving), columns)
        context.change(is_bypassed=True, is_outdated=False, fitted_at=context.step)
        alert = (
            "The labels show the adapter to be worse than the frozen model, so all but the "
            "declared repairs are bypassed. Check the repairs, and the labels."
        )
        return Decision("bypassed", fitted, "Held-out labels show that it did harm.", alert)


def _flags(fitted: Fitted, least_shift: float = 0.0) -> set[Any]:
    columns = fitted.findings.columns
    return {c.name for c in columns if (c.troubled or c.suggestion) and c.shift >= least_shift}


def _after(stretch: Fitted, corrected: Fitted) -> Fitted:
    """The stretch's repairs, and then the correction that was fitted on repaired rows."""
    fresh = {column.name: column for column in corrected.findings.columns}
    columns = tuple(
        own
        if own.name in stretch.plan.by_column
        else replace(own, target=fresh[own.name].target, shift=fresh[own.name].shift)
        for own in stretch.findings.columns
    )
    findings = replace(corrected.findings, columns=columns)
    plan = replace(stretch.plan, score_steps=corrected.plan.score_steps)
    return replace(corrected, plan=plan, findings=findings)
