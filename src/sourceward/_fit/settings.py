"""What the user asked of an adapter, whether the model allows it, and what had no effect."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np

from sourceward._data.schema import Name, Schema
from sourceward._errors import InputError, InputTypeError, check_choice
from sourceward._models.outputs import Output
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.maps import Tails, Unseen
from sourceward._runtime.plan import MAX_CALLS
from sourceward._runtime.steps.transport import MapLevels, MapNumbers

FEWEST_MODEL_ROWS = 1_000

BlockOutput = Literal["draw", "mean"]
Columns = str | Sequence[Name] | None
Cost = Callable[[Any, Any], float] | Any


@dataclass(frozen=True)
class Settings:
    """`adapt` describes each. A `TransportMap` sets those from `columns` to `seed`.

    A fit that `is_saved` must hold no value that could name a person. `coded` are the arriving
    columns that hold many people's numbers over all sites, though one site may hold few. `traits`
    are those that describe a site, and so are constant at each with no fault.
    """

    strategy: str = "all"
    max_calls: int = 1
    inputs_only: bool = False
    align_scores: bool = False
    positive_share: Any = None
    columns: Columns = None
    p: int = 1
    tails: Tails = "clip"
    costs: Mapping[Name, Cost] = field(default_factory=dict)
    unseen: Unseen = "keep"
    block_output: BlockOutput = "draw"
    seed: int = 0
    time: str | None = None
    by: str | None = None
    score_column: str | None = None
    has_source: bool = True
    force: bool = False
    batch_size: int | None = None
    max_model_rows: int | None = None
    is_saved: bool = False
    coded: frozenset[Name] = frozenset()
    traits: Collection[Name] = ()

    def __post_init__(self) -> None:
        check_choice("strategy", self.strategy, ("auto", "all", "greedy"))
        check_choice("p", self.p, (1, 2))
        check_choice("tails", self.tails, get_args(Tails))
        check_choice("unseen", self.unseen, get_args(Unseen))
        check_choice("block_output", self.block_output, get_args(BlockOutput))
        for argument in ("inputs_only", "align_scores", "force"):
            check_choice(argument, getattr(self, argument), (False, True))
        if isinstance(self.columns, str) and self.columns not in ("all", "numeric", "categorical"):
            raise InputError(
                "columns must be 'all', 'numeric', 'categorical' or a list of names; "
                f"got {self.columns!r}. For one column, pass [{self.columns!r}]."
            )
        if isinstance(self.columns, Mapping):
            raise InputTypeError(
                "`columns=` lists the columns that may be mapped, and takes no dict. "
                "Say what to do with each in `repairs=`."
            )
        for argument, column in (("time", self.time), ("by", self.by)):
            if not isinstance(column, str | None):
                raise InputTypeError(
                    f"`{argument}=` takes the name of a column of the target and the labelled "
                    f"rows; got {type(column).__name__}."
                )
        calls, share = self.max_calls, self.positive_share
        if not (isinstance(calls, int | np.integer) and 1 <= calls <= MAX_CALLS):
            raise InputError(
                f"`max_calls=` must be an integer from 1 to {MAX_CALLS:,}; got {calls!r}."
            )
        for argument, least in (("batch_size", 1), ("max_model_rows", FEWEST_MODEL_ROWS)):
            given = getattr(self, argument)
            is_whole = isinstance(given, int | np.integer) and not isinstance(given, bool)
            if given is not None and not (is_whole and given >= least):
                raise InputError(
                    f"`{argument}=` must be an integer from {least:,} up; got {given!r}."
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

    def calls_for_a_row(self, schema: Schema) -> int:
        """The most that a fit scores one row: as it arrives, and for each draw of mapped levels."""
        has_draws = self.strategy != "auto" and "category" in schema.features.values()
        return 1 + (self.calls if has_draws else 1)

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
        if not self.align_scores and not output.gives_one_chance:
            raise InputError("`positive_share=` needs a binary model that gives probabilities.")


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if not isinstance(random_state, int | np.integer) or not 0 <= random_state < 2**32:
        raise InputError(
            f"`random_state=` must be an integer from 0 to 2**32 - 1; got {random_state!r}."
        )
    return int(random_state)


def idle_notes(changed: Mapping[str, Any], fitted: Fitted) -> list[str]:
    """`changed` holds the arguments that were not left at their defaults."""
    plan = fitted.plan
    steps = [step for route in plan.routes for step in route.row_steps]
    steps += [own for step in plan.score_steps for own in step.row_steps]
    levels = {step.column for step in steps if isinstance(step, MapLevels)}
    has_numbers = any(isinstance(step, MapNumbers) for step in steps)
    has_model, has_labels = fitted.output is not None, fitted.findings.evidence.metric is not None
    is_called = fitted.output is not None and not fitted.output.score_column
    has_draws = bool(plan.stochastic) and fitted.findings.strategy != "auto"
    reasons = {
        "there is no model": (
            has_model, "task classes pos_label threshold output_name metric max_calls inputs_only"
        ),
        "no model is called": (is_called, "batch_size max_model_rows"),
        "no labels were used": (has_labels, "metric groups sample_weight"),
        "every row costs one model call": (has_draws, "max_calls"),
        "every row costs one model call, and no score is changed": (
            has_labels or has_draws, "inputs_only"
        ),
        "no column of numbers is mapped": (has_numbers, "p tails"),
        "no column of levels is mapped": (bool(levels), "unseen"),
        "none of its columns is mapped": (bool(levels & set(changed.get("costs", ()))), "costs"),
        "no block is mapped": (bool(levels & set(plan.schema.block_columns)), "block_output"),
    }  # fmt: skip
    idle: dict[str, str] = {}
    for reason, (matters, names) in reasons.items():
        idle = {name: reason for name in names.split() if name in changed and not matters} | idle
    return [f"`{name}=` had no effect, since {idle[name]}." for name in changed if name in idle]
