"""`adapt` for a model that is known only as a column of scores."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._api.labels import GivenLabels
from sourceward._data.column_profile import NumberProfile, profile_numbers
from sourceward._data.domain import Domain
from sourceward._data.levels import factorize
from sourceward._data.request import Request
from sourceward._data.schema import ColumnType, Name, Schema
from sourceward._data.table import ColumnTable, Table
from sourceward._data.table_profile import conform
from sourceward._errors import InputError, listed, require_columns
from sourceward._fit.correct.ridge import Prior, Regression
from sourceward._fit.labelled import encode_outcomes, unusable_because
from sourceward._fit.repair.codes import as_written, lone_codes
from sourceward._fit.settings import Settings
from sourceward._io.inputs import read_domain
from sourceward._models.black_box import BlackBox, open_black_box
from sourceward._models.caller import column_caller, given_scores, no_score
from sourceward._models.inference import Hints
from sourceward._models.outputs import Output, are_probabilities

# Of the intercept, and of the slope for each deviation of the points: wide enough to say nothing.
LOGIT_DEVIATIONS = np.array([10.0, 5.0])

# Under this share of the cells are strays.
STRAY_SHARE = 0.02


def check_options(settings: Settings, repairs: Any, ignored: Collection[Name]) -> None:
    if settings.score_column in (settings.by, settings.time, *ignored):
        raise InputError(
            f"Column {settings.score_column!r} holds the scores, so it cannot also be named in "
            "`by=`, `time=` or `ignore=`."
        )
    if settings.strategy != "auto" or settings.inputs_only or repairs:
        raise InputError(
            "A column of scores was made from the rows as they came, so no repair can change it. "
            "Leave out `repairs=`, `strategy=` and `inputs_only=`, and mend the feed upstream."
        )


def with_score_column(source: Domain, column: str) -> Domain:
    """The source's rows need not have been scored. The column is then empty there."""
    profile, sample = source.profile, source.sample
    if profile.schema.is_positional:
        raise InputError("A column of scores needs columns with names. Give dataframes or files.")
    if column in profile.schema.types:
        return source
    added = ColumnType(column, "number", "float64")
    schema = replace(profile.schema, columns=(*profile.schema.columns, added))
    summaries = profile.by_name | {column: profile_numbers(np.full(1, np.nan))}
    if sample is not None:
        cells = {own.name: sample.column(own) for own in profile.schema.columns}
        sample = ColumnTable(
            schema, cells | {column: np.full(sample.n_rows, np.nan)}, sample.n_rows
        )
    profile = replace(profile, schema=schema, summaries=tuple(map(summaries.get, schema.features)))
    return dataclasses.replace(source, profile=profile, sample=sample)


def read_lone_target(data: Any, request: Request, column: str) -> tuple[Domain, Domain]:
    """With no source, the target says what the columns are, and stands in for it."""
    target = read_domain(data, request)
    schema = target.profile.schema
    require_columns([column], schema.types, request.where, "Name the column of scores.")
    own = schema.select([name for name in schema.names if name != request.by], request.where)
    return Domain(conform(target.profile, own, request.where), target.sample), target


def scores_as_a_model(
    column: str,
    schema: Schema,
    target: Domain,
    rows: Table,
    hints: Hints,
    labels: GivenLabels | None,
) -> BlackBox:
    """Points are first turned into probabilities, by a line that is fitted to the labels."""
    if schema.types[column].kind != "number":
        raise InputError(f"Column {column!r} must hold scores, as numbers. Correct its cells.")
    _check_scores(column, target.profile[column])
    scores = given_scores(rows, column)
    if hints.task is None and labels is not None:
        _refuse_stray_labels(labels.y)
    is_binary = hints.task == "binary" or (
        hints.task is None and labels is not None and len(factorize(labels.y.ravel()).names) <= 2
    )
    if hints.task not in (None, "binary", "regression"):
        raise InputError(f"One column of scores cannot be {hints.task}. Leave `task=` out.")
    is_chance = are_probabilities(scores) and (is_binary or (labels is None and not hints.task))
    caller = column_caller(column)
    caller.task = "binary" if is_binary or is_chance else "regression"
    caller.form = "probability" if is_chance else "margin" if is_binary else "value"
    box = open_black_box(caller, schema, rows, dataclasses.replace(hints, task=caller.task))[0]
    output = replace(box.output, score_column=column)
    if is_chance or not is_binary or labels is None:
        return dataclasses.replace(box, output=output)
    _check_labels_for_points(column, target.profile[column], labels, output)
    y = encode_outcomes(labels.y, output).astype(float)
    centre, spread = float(scores.mean()), float(scores.std()) or 1.0
    design = np.c_[np.ones(len(y)), (given_scores(labels.rows, column) - centre) / spread]
    weights = labels.outcomes(output).weights
    line = Regression(design, np.zeros(len(y)), y, weights / weights.mean(), logistic=True)
    intercept, slope = line.fit(Prior(LOGIT_DEVIATIONS), tolerance=1e-3).theta.tolist()
    to_logit = intercept - slope * centre / spread, slope / spread
    caller = column_caller(column, to_logit)
    caller.notes.append(
        f"Column {column!r} holds points and no probabilities. By the labels, the chance of "
        f"{output.classes[-1]!r} {'rises' if slope > 0 else 'falls'} with them, and the frozen "
        "model's figures are for that chance."
    )
    return BlackBox(caller, schema, replace(output, form="probability", to_logit=to_logit))


def _check_scores(column: str, scores: NumberProfile) -> None:
    if scores.missing:
        raise no_score(column, round(scores.missing), round(scores.missing + scores.total))
    if codes := lone_codes(scores):
        raise InputError(
            f"In column {column!r}, {listed(map(as_written, codes))} looks like a code for a row "
            "that has no score. Drop those rows."
        )


def _refuse_stray_labels(y: Any) -> None:
    """One mistyped label would otherwise turn a binary outcome into an amount."""
    levels = factorize(y.ravel())
    counts = np.bincount(levels.codes[levels.codes >= 0], minlength=len(levels.names))
    strays = np.argsort(-counts, kind="stable")[2:]
    if 0 < counts[strays].sum() < STRAY_SHARE * counts.sum():
        raise InputError(
            f"The labels have two values, and {listed(levels.names[at] for at in strays)} in "
            f"{counts[strays].sum():,} rows. Correct those, or pass `task='regression'`."
        )


def _check_labels_for_points(
    column: str, scores: NumberProfile, labels: GivenLabels, output: Output
) -> None:
    """Points mean nothing without their line, so labels that cannot be used are an error."""
    own, (low, high) = given_scores(labels.rows, column), scores.values[[0, -1]]
    obstacle = unusable_because(labels.outcomes(output), output)
    if np.mean((own < low) | (own > high)) > 0.5:
        obstacle = "Most labelled rows have scores outside the target's range, as in other units."
    if obstacle:
        raise InputError(
            f"Column {column!r} holds points, which only labels can turn into probabilities. "
            f"{obstacle}"
        )
