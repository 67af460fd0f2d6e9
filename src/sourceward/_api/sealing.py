"""From a fit to the adapter that users get: fit to be saved, recognised and served."""

import dataclasses
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from msgspec.structs import replace

from sourceward import __version__
from sourceward._data.domain import SAMPLE_ROWS, Domain, rows_of
from sourceward._data.levels import positions
from sourceward._data.privacy import FEW_ROWS, Privacy
from sourceward._data.schema import Name
from sourceward._errors import listed
from sourceward._fit.withholding import with_private_values_withheld, with_public_dtypes
from sourceward._models.black_box import BlackBox
from sourceward._runtime.binding import with_fingerprint, with_the_models_levels
from sourceward._runtime.fitted import Fitted, Stamp
from sourceward._runtime.steps.recode import declared_levels
from sourceward._runtime.summaries import with_sound_cells_spared

TRIED_ROWS = 50


def sealed(
    fitted: Fitted, source: Domain, target: Domain, box: BlackBox | None, notes: Sequence[str]
) -> tuple[Fitted, str | None]:
    """With these last notes; and why it cannot be saved, if it cannot."""
    stamp = Stamp(datetime.now(UTC).date().isoformat(), __version__)
    findings = replace(fitted.findings, notes=(*fitted.findings.notes, *notes))
    fitted = replace(fitted, findings=findings, stamp=stamp)

    profiles, routes = (source.profile, target.profile), fitted.plan.routes
    declared = (step for r in routes for step in r.row_steps if step.column in r.declared)
    privacy = Privacy(profiles, {*declared_levels(declared), *_summarised_levels(fitted)})
    fitted = with_sound_cells_spared(with_private_values_withheld(fitted, profiles, privacy))
    public = with_public_dtypes(fitted, profiles, privacy)
    if box is None or box.output.score_column:
        return public, None
    as_loaded = dataclasses.replace(box, schema=with_the_models_levels(public.schema, box.caller))
    if needed := _needs_whole_dtypes(box, as_loaded, source):
        return fitted, (
            f"The model needs all the levels of {listed(needed)} in their order, but levels of "
            f"{FEW_ROWS} rows or fewer are never saved, since they may name a person. If they do "
            "not, declare them in `repairs=`, as Recode({level: level for level in levels})."
        )
    return with_fingerprint(public, as_loaded), None


def _summarised_levels(fitted: Fitted) -> set[str]:
    """Those that the fit found common, which a level may be only once its spellings are joined."""
    columns = (column for column in fitted.findings.columns if column.name in fitted.schema.types)
    return {level for column in columns for level in getattr(column.target, "names", ())}


def _needs_whole_dtypes(box: BlackBox, as_loaded: BlackBox, source: Domain) -> list[Name]:
    """The columns that lose levels, if the model then answers otherwise, as by their codes."""
    pairs = zip(box.schema.columns, as_loaded.schema.columns, strict=True)
    shortened = [column for whole, column in pairs if whole.levels != column.levels]
    if not shortened:
        return []
    rows = rows_of(source, SAMPLE_ROWS)
    places = (rows.column(c).places(positions(c.levels or ()), -1, 0) for c in shortened)
    rare = [np.flatnonzero(own < 0)[:TRIED_ROWS] for own in places]
    rows = rows.take(np.unique(np.concatenate([np.arange(rows.n_rows)[:TRIED_ROWS], *rare])))
    quiet = dataclasses.replace(box.caller, refusals=set())
    found = dataclasses.replace(as_loaded, caller=quiet, accepted=None).scores_if_accepted(rows)
    is_same = found is not None and np.allclose(found, box.scores(rows), rtol=1e-6)
    return [] if is_same else [column.name for column in shortened]
