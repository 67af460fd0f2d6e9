"""Join a saved adapter to a model again."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from sourceward._adapter.recipe import Recipe
from sourceward._errors import ModelError, warn
from sourceward._files.expected import Expected
from sourceward._models.black_box import BlackBox, open_black_box
from sourceward._models.callers import Caller, caller_of
from sourceward._profiles.request import Request
from sourceward._saved import Floats


def expected_by(caller: Caller | None, **rest: Any) -> Expected:
    if caller is None:
        return Expected(**rest)
    return Expected(
        caller.columns, caller.types, caller.levels, mangled=caller.mangles_names, **rest
    )


def fingerprint_of(recipe: Recipe, box: BlackBox) -> Floats | None:
    try:
        return box.scores(recipe.probe_rows()).ravel()
    except ModelError:  # Made-up rows can break a rule that the model enforces.
        return None


def bind(recipe: Recipe, model: Any) -> BlackBox:
    """The model, ready to call; with a warning if it is not the one that was adapted."""
    caller, saved, probe = caller_of(model), recipe.output, recipe.probe_rows()
    if saved is None:
        schema = Request("adapter", expected_by(caller)).schema_for(recipe.schema, from_file=True)
        return open_black_box(caller, schema, probe, None, None)
    box = BlackBox(caller, recipe.schema, saved)
    if recipe.fingerprint is None:
        return box
    if saved.form != "vote":
        # The same model in another wrapper, such as a booster, shapes its answers its own way.
        try:
            found = open_black_box(caller, recipe.schema, probe, saved.task, None).output
            if found.width == saved.width:
                shape = {"own_width": found.own_width, "predicts_labels": found.predicts_labels}
                box = BlackBox(caller, recipe.schema, replace(saved, **shape))
        except ValueError:
            pass  # Reported below, as a model that answers differently.
    answers = fingerprint_of(recipe, box)
    same_size = answers is not None and answers.shape == recipe.fingerprint.shape
    if not (same_size and np.allclose(answers, recipe.fingerprint, rtol=1e-4, atol=1e-5)):  # type: ignore[arg-type]
        warn(
            "This is not the model that the adapter was fitted with: it scores test rows "
            "differently. Use the original model, or fit a new adapter for this one."
        )
    return box
