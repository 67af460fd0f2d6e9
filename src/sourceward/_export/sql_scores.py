"""The second query: from the model's rows and its scores to the adapter's predictions."""

import dataclasses
from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from sourceward._data.schema import ColumnType, Name
from sourceward._errors import InputError, InputTypeError
from sourceward._export.lowering import Lowered, check_one_call, class_of, lowered_scores
from sourceward._models.outputs import Output
from sourceward._runtime.expressions import Arriving, Constant, Expression, ScoreScope, choose
from sourceward._runtime.fitted import Fitted


def columns_before_maps(fitted: Fitted, rows: Lowered) -> dict[Name, ColumnType]:
    """The columns that a correction reads before a map, a fill or a rounding changes them, each
    with the column in which the first query passes that on."""
    plan, found = fitted.plan, {}
    for name in (name for step in plan.score_steps for name in step.prepared_columns):
        cell = rows.prepared[name]
        is_rounded = plan.schema.types[name].dtype == "float32" and not isinstance(cell, Arriving)
        if cell is not rows.repaired[name] or is_rounded:
            header = f"sourceward_before_{plan.schema.names.index(name)}"
            computed = ColumnType(header, "category", "text" if cell.type == "text" else "float64")
            found[name] = (
                replace(cell.column, name=header) if isinstance(cell, Arriving) else computed
            )
    return found


def prediction_cells(fitted: Fitted, rows: Lowered, score: Any) -> dict[str, Expression]:
    """Under the names that `predict_file` writes. A row with no score gets no prediction."""
    output = fitted.output
    if output is None:
        raise InputError("This adapter was fitted without a model, so it has no score to correct.")
    check_one_call(fitted.plan, output)
    given = [Arriving("number", ColumnType(n, "number", "float64")) for n in _names(score, output)]
    before = columns_before_maps(fitted, rows)

    @cache
    def as_written(name: Name) -> Expression:
        if name not in rows.repaired.cells:
            return rows.repaired[name]
        column, levels = fitted.schema.types[name], fitted.seen_levels.get(name, ())
        return Arriving(rows.repaired.type_of(name), column, levels)

    passed_on = {
        name: Arriving(rows.prepared[name].type, column, getattr(rows.prepared[name], "levels", ()))
        for name, column in before.items()
    }
    repaired = dataclasses.replace(rows.repaired, arriving=as_written, cells={})
    prepared = dataclasses.replace(repaired, cells=dict(passed_on))
    site = rows.site
    if isinstance(site, Arriving) and site.column.name in fitted.plan.adapted:
        raise InputError(
            f"Column {site.column.name!r} names the sites and is repaired too, so the second query "
            "could not tell them. Fit again with a copy of it for `by=`."
        )
    scope = ScoreScope(output, prepared, repaired, site)
    frozen: Sequence[Expression] = given
    if output.to_logit is not None:
        frozen = scope.from_links([given[0] * output.to_logit[1] + output.to_logit[0]])
    scores = lowered_scores(fitted.plan, frozen, scope)
    kinds: dict[str, Sequence[Expression]] = {}
    if output.scores_decide or not output.link.has_threshold:
        kinds["prediction"] = [class_of(code, output) for code in scope.decisions(scores)]
    if output.form != "value":
        offset = float(output.form == "probability")
        turned = scores if output.positive else [score * -1.0 + offset for score in scores]
        kinds["probability" if output.form == "probability" else "score"] = turned
    is_missing = given[0].is_missing()
    for other in given[1:]:
        is_missing = is_missing.combined("either", other.is_missing())
    suffixes = output.classes or range(output.width)
    return {
        kind if len(cells) == 1 else f"{kind}_{suffixes[at]}": choose(
            is_missing, Constant(found.type, None), found
        )
        for kind, cells in kinds.items()
        for at, found in enumerate(cells)
    }


def score_names(score: Any) -> list[str]:
    names = [score] if isinstance(score, str) else score
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InputTypeError(f"`score=` takes a column's name, or a list of them; got {score!r}.")
    return list(names)


def _names(score: Any, output: Output) -> list[str]:
    names = score_names(score)
    if len(names) != output.width:
        wanted = (
            f"one column, with the model's score for class {output.classes[-1]!r}"
            if output.link.has_positive
            else f"{output.width} columns, one for each of the model's scores, in its order"
        )
        raise InputError(f"`score=` must name {wanted}; got {len(names)}.")
    return names
