"""From a fit to the adapter that users get: safe to save, and able to recognise its model.

Maps, tables and summaries are fitted without private values from the start. What is taken out here
are the levels that found repairs name, the levels of categorical dtypes, and those in sentences.
"""

import ast
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._data.column_profile import LevelProfile
from sourceward._data.domain import SAMPLE_ROWS, Domain, rows_of
from sourceward._data.levels import level_key, level_name, positions
from sourceward._data.privacy import FEW_ROWS, Privacy
from sourceward._data.schema import Name, Schema
from sourceward._data.table_profile import TableProfile
from sourceward._errors import listed
from sourceward._fit.scorer import Scorer
from sourceward._models.black_box import BlackBox
from sourceward._runtime.binding import with_fingerprint, with_the_models_levels
from sourceward._runtime.fitted import Findings, Fitted, Suggestion
from sourceward._runtime.plan import Plan
from sourceward._runtime.steps import Repair, RowStep
from sourceward._runtime.steps.fill import Impute
from sourceward._runtime.steps.piecewise import Bands
from sourceward._runtime.steps.recode import Missing, Recode, Replace, Respell, declared_levels
from sourceward._runtime.steps.transport import MapLevels
from sourceward._runtime.summaries import with_sound_cells_spared

TRIED_ROWS = 50
WITHHELD = "(withheld)"
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_NUMBER = re.compile(r"(?<![\d.])\d(?:,?\d){4,}(?!\d)")


def sealed(
    fitted: Fitted, source: Domain, target: Domain, scorer: Scorer | None, notes: Sequence[str]
) -> tuple[Fitted, str | None]:
    """With these last notes; and why it cannot be saved, if it cannot."""
    told = (*fitted.findings.notes, *(scorer.notes if scorer else ()), *notes)
    fitted = replace(fitted, findings=replace(fitted.findings, notes=told))
    fitted, obstacle = _public(fitted, source, target, scorer)
    if scorer is None:
        return fitted, obstacle
    findings = replace(fitted.findings, model_rows=scorer.close())
    size = scorer.model.caller.meter.batch_size
    return replace(fitted, findings=findings, batch_size=size), obstacle


def _public(
    fitted: Fitted, source: Domain, target: Domain, scorer: Scorer | None
) -> tuple[Fitted, str | None]:
    profiles, privacy = (source.profile, target.profile), _privacy(fitted, source, target)
    redacted = redaction(profiles, privacy, _sampled_levels(target))
    fitted = with_sound_cells_spared(_with_private_values_withheld(fitted, privacy, redacted))
    public = with_public_dtypes(fitted, profiles, privacy)
    if scorer is None or scorer.output.score_column:
        return public, None
    box = scorer.model
    as_loaded = dataclasses.replace(box, schema=with_the_models_levels(public.schema, box.caller))
    if needed := _needs_whole_dtypes(scorer, as_loaded, source):
        return fitted, (
            f"The model needs all the levels of {listed(needed)} in their order, but levels of "
            f"{FEW_ROWS} rows or fewer are never saved, since they may name a person. If they do "
            "not, declare them in `repairs=`, as Recode({level: level for level in levels})."
        )
    return with_fingerprint(public, as_loaded), None


def public_plan(fitted: Fitted, source: Domain, target: Domain) -> tuple[Plan, list[Name]]:
    """The plan that `sealed` will leave, and the columns that lose a part of their repairs."""
    return _public_plan(fitted.plan, _privacy(fitted, source, target))


def _privacy(fitted: Fitted, source: Domain, target: Domain) -> Privacy:
    routes = fitted.plan.routes
    declared = (step for r in routes for step in r.row_steps if step.column in r.declared)
    public = {*declared_levels(declared), *_summarised_levels(fitted)}
    return Privacy((source.profile, target.profile), public)


def _sampled_levels(domain: Domain) -> list[str]:
    """Where a profile could not list them all, sentences quote those of the sample."""
    sample, summaries = domain.sample, domain.profile.by_name.items()
    names = [name for name, own in summaries if isinstance(own, LevelProfile) and own.unlisted]
    held = [name for name in names if sample is not None and name in sample.names]
    return [level for name in held if sample for level in sample.levels(name).names]


def _summarised_levels(fitted: Fitted) -> set[str]:
    """Those that the fit found common, which a level may be only once its spellings are joined."""
    columns = (column for column in fitted.findings.columns if column.name in fitted.schema.types)
    return {level for column in columns for level in getattr(column.target, "names", ())}


def _needs_whole_dtypes(scorer: Scorer, as_loaded: BlackBox, source: Domain) -> list[Name]:
    """The columns that lose levels, if the model then answers otherwise, as by their codes."""
    pairs = zip(scorer.model.schema.columns, as_loaded.schema.columns, strict=True)
    shortened = [column for whole, column in pairs if whole.levels != column.levels]
    if not shortened:
        return []
    rows = rows_of(source, SAMPLE_ROWS)
    places = (rows.column(c).places(positions(c.levels or ()), -1, 0) for c in shortened)
    rare = [np.flatnonzero(own < 0)[:TRIED_ROWS] for own in places]
    rows = rows.take(np.unique(np.concatenate([np.arange(rows.n_rows)[:TRIED_ROWS], *rare])))
    quiet = dataclasses.replace(as_loaded.caller, refusals=set())
    found = dataclasses.replace(as_loaded, caller=quiet, accepted=None).scores_if_accepted(rows)
    is_same = found is not None and np.allclose(found, scorer.scores(rows), rtol=1e-6)
    return [] if is_same else [column.name for column in shortened]


def _public_plan(plan: Plan, privacy: Privacy) -> tuple[Plan, list[Name]]:
    dropped: dict[Name, None] = {}

    def public(route: Plan) -> Plan:
        steps = []
        for step in route.row_steps:
            kept: RowStep | None = step
            is_declared = step.column in route.declared and not isinstance(step, Respell)
            if (column := route.schema.types.get(step.column)) and not is_declared:
                kept = _without_tables_of_ids(step, route, privacy)
                kept = _public_step(kept, privacy) if kept and column.kind == "category" else kept
            is_whole = kept and len(kept.expected_levels) == len(step.expected_levels)
            if not is_whole or (isinstance(step, Bands) and kept is not step):
                dropped[step.column] = None
            steps += [] if kept is None else [kept]
        return replace(route, row_steps=tuple(steps))

    routes = [public(route) for route in plan.routes]
    sites = plan.sites and replace(plan.sites, routes=tuple(route.as_route for route in routes))
    return replace(plan, row_steps=routes[0].row_steps, sites=sites), list(dropped)


def _with_private_values_withheld(
    fitted: Fitted, privacy: Privacy, redacted: Callable[[str], str]
) -> Fitted:
    """The dtypes are left to `with_public_dtypes`."""
    plan, dropped = _public_plan(fitted.plan, privacy)

    def public(findings: Findings, plan: Plan) -> Findings:
        columns = tuple(
            replace(
                column,
                adapted=column.adapted and column.name in plan.adapted,
                reason=redacted(column.reason),
                suggestion=_public_suggestion(column.suggestion, privacy, redacted)
                if plan.schema.features[column.name] == "category"
                else column.suggestion
                and replace(column.suggestion, reason=redacted(column.suggestion.reason)),
            )
            for column in findings.columns
        )
        return replace(findings, columns=columns, notes=tuple(map(redacted, findings.notes)))

    findings = public(fitted.findings, plan)
    note = (
        f"Some levels of {listed(dropped)} are not repaired, since identifiers, and levels of "
        f"{FEW_ROWS} rows or fewer, are never saved. To repair them, name them in `repairs=`."
    )
    findings = replace(findings, notes=(*findings.notes, *[note] * bool(dropped)))
    by_site = {name: public(own, plan.route_of(name)) for name, own in (fitted.sites or {}).items()}
    return replace(fitted, plan=plan, findings=findings, sites=by_site or fitted.sites)


def with_public_dtypes(
    fitted: Fitted, profiles: Sequence[TableProfile], privacy: Privacy
) -> Fitted:
    held = {level for profile in profiles for level in _levels_in(profile)}

    def public(schema: Schema) -> Schema:
        return replace(schema, columns=tuple(privacy.dtype(c, held) for c in schema.columns))

    plan = fitted.plan
    sites = plan.sites and replace(plan.sites, column=privacy.dtype(plan.sites.column, held))
    arriving = plan.arriving_schema and public(plan.arriving_schema)
    plan = replace(plan, schema=public(plan.schema), arriving_schema=arriving, sites=sites)
    return replace(fitted, plan=plan)


def _levels_in(profile: TableProfile) -> list[str]:
    summaries = (s for s in profile.summaries if isinstance(s, LevelProfile))
    return [level for summary in summaries for level in summary.names]


def _allows_pair(old: Any, new: Any, privacy: Privacy) -> bool:
    """Another spelling of a common level gives nothing away."""
    old, new = str(level_name(old)), level_name(new)
    is_new_public = new is None or privacy.allows(new)
    return is_new_public and (privacy.allows(old) or level_key(old) == level_key(new or ""))


def _without_tables_of_ids(step: RowStep, plan: Plan, privacy: Privacy) -> RowStep | None:
    """A long number that stands for a missing cell, or alone for another, is nobody's."""
    if not isinstance(step, Replace):
        return step
    names = step.column, *plan.inputs_of(step.column)
    hidden = {level_name(value) for name in names for value in privacy.hidden_numbers(name)}
    private = {
        pair for pair in step.pairs if pair[1] is not None and hidden & {*map(level_name, pair)}
    }
    if len(private) < 2:
        return step
    pairs = tuple(pair for pair in step.pairs if pair not in private)
    return replace(step, pairs=pairs) if pairs else None


def _public_step(step: RowStep, privacy: Privacy) -> RowStep | None:
    if isinstance(step, Bands):
        values = tuple(v if privacy.allows(level_name(v) or "") else None for v in step.values)
        return step if values == step.values else replace(step, values=values)
    if isinstance(step, Impute):
        return step if all(map(privacy.allows, step.levels)) else None
    if isinstance(step, Replace):
        pairs = tuple(pair for pair in step.pairs if _allows_pair(*pair, privacy))
        return replace(step, pairs=pairs) if pairs else None
    if not isinstance(step, MapLevels) or step.map.is_stochastic:
        return step
    levels = step.map
    if all(map(privacy.allows, (*levels.origins, *levels.images))):
        return step
    images = tuple(filter(privacy.allows, levels.images))
    pairs = tuple(
        (old, new)
        for old, at in zip(levels.origins, levels.destinations, strict=True)
        if _allows_pair(old, new := levels.images[at], privacy)
    )
    if not (pairs or levels.unseen == "missing"):
        return None
    place = positions(images)
    public = replace(
        levels,
        origins=tuple(str(old) for old, _ in pairs),
        images=images,
        starts=np.arange(len(pairs) + 1),
        destinations=np.array([place[str(new)] for _, new in pairs], np.int64),
        shares=np.ones(len(pairs)),
    )
    return replace(step, map=public)


def _public_suggestion(
    suggestion: Suggestion | None, privacy: Privacy, redacted: Callable[[str], str]
) -> Suggestion | None:
    if suggestion is None:
        return None
    repairs: list[Repair] = []
    for repair in suggestion.repairs:
        if isinstance(repair, Recode):
            kept = {k: v for k, v in repair.mapping.items() if _allows_pair(k, v, privacy)}
            repairs += [Recode(kept)] if kept else []
        elif isinstance(repair, Missing):
            values = [value for value in repair.values if _allows_pair(value, None, privacy)]
            repairs += [Missing(*values)] if values else []
        else:
            repairs.append(repair)
    return Suggestion.of(redacted(suggestion.reason), repairs) if repairs else None


def redaction(
    profiles: Sequence[TableProfile], privacy: Privacy, unlisted: Sequence[str] = ()
) -> Callable[[str], str]:
    """Sentences quote a level as `repr` does, and give a number in full or with commas."""
    names = {name for profile in profiles for name in profile.schema.features}
    levels = {*unlisted, *(level for profile in profiles for level in _levels_in(profile))}
    # A file's reader respells its cells, so a sentence may quote a spelling that no profile lists.
    keys = {level_key(level) for level in levels if not privacy.allows(level)}
    keys -= {level_key(level) for level in levels if keys and privacy.allows(level)}
    numbers = {abs(value) for name in names for value in privacy.hidden_numbers(name)}

    def withheld(found: re.Match[str]) -> str:
        text = _unquoted(found[0])
        is_private = text in levels or level_key(text) in keys
        return WITHHELD if is_private and not (privacy.allows(text) or text in names) else found[0]

    def rounded(found: re.Match[str]) -> str:
        number = float(found[0].replace(",", ""))
        return f"{float(f'{number:.3g}'):,.0f}" if number in numbers else found[0]

    def redacted(sentence: str) -> str:
        return _NUMBER.sub(rounded, _QUOTED.sub(withheld, sentence))

    return redacted


def _unquoted(quoted: str) -> str:
    try:
        return str(ast.literal_eval(quoted))
    except (SyntaxError, ValueError):  # Quotes that `repr` did not write.
        return quoted[1:-1]
