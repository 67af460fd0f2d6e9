"""What the user asked of an adapter, and whether the model allows it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sourceward._errors import InputError, check_choice
from sourceward._models.outputs import Output
from sourceward._results.fitted import MAX_CALLS


@dataclass(frozen=True)
class Wishes:
    strategy: str
    max_calls: int
    inputs_only: bool
    align_scores: bool
    positive_share: Any

    def __post_init__(self) -> None:
        check_choice("strategy", self.strategy, ("auto", "all", "greedy"))
        calls, share = self.max_calls, self.positive_share
        if not (isinstance(calls, int | np.integer) and 1 <= calls <= MAX_CALLS):
            raise InputError(
                f"`max_calls=` must be an integer from 1 to {MAX_CALLS:,}; got {calls!r}."
            )
        is_share = isinstance(share, float | np.floating) and 0 < share < 1
        if not (is_share or share in (None, "estimate")):
            raise InputError(
                f"`positive_share=` must be between 0 and 1, or 'estimate'; got {share!r}."
            )
        if self.align_scores and share is not None:
            raise InputError(
                "`align_scores=True` assumes that the share of positives is unchanged. "
                "Drop it or `positive_share=`."
            )

    @property
    def calls(self) -> int:
        return 1 if self.inputs_only else int(self.max_calls)

    @property
    def maps_scores(self) -> bool:
        return self.align_scores or self.positive_share is not None

    def check_fits(self, output: Output | None) -> None:
        if not self.maps_scores:
            return
        if self.inputs_only or output is None:
            asked = "`align_scores=True`" if self.align_scores else "`positive_share=`"
            raise InputError(
                f"{asked} changes the model's output, so it needs a model, "
                "and cannot go with `inputs_only=True`."
            )
        if self.align_scores and (output.width > 1 or output.form == "vote"):
            raise InputError(
                "`align_scores=True` needs a model that gives one score a row: binary or "
                "regression."
            )
        if not self.align_scores and (output.task, output.form) != ("binary", "probability"):
            raise InputError("`positive_share=` needs a binary model that gives probabilities.")
