"""What a release offered keeps working. Its fixtures are never made again."""

import inspect
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import sourceward as sw
from sourceward._cli.commands import app

FIXTURES = Path(__file__).parent / "fixtures"


def signature_lines(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield name
    for at, parameter in enumerate(parameters):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else at
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{name}({place}: {parameter.name}{default})"


def public_surface():
    things = {name: getattr(sw, name) for name in sw.__all__}
    things |= {f"baselines.{name}": getattr(sw.baselines, name) for name in sw.baselines.__all__}
    for name, thing in things.items():
        made_by_users = name not in ("Adapter", "Profile", "SourcewardError", "SourcewardWarning")
        yield from signature_lines(name, thing) if made_by_users else [name]
        ours = [c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("sourceward")]
        for member, value in {m: v for c in reversed(ours) for m, v in vars(c).items()}.items():
            if inspect.isfunction(value) and not member.startswith("_"):
                yield from signature_lines(f"{name}.{member}", value)
            elif isinstance(value, property) and not member.startswith("_"):
                yield f"{name}.{member}"
    for name, command in typer.main.get_command(app).commands.items():
        yield f"sourceward {name}"
        yield from (
            f"sourceward {name} {flag}"
            for p in command.params
            for flag in [*p.opts, *p.secondary_opts]
        )


def test_the_public_surface_is_the_pinned_one():
    assert set(public_surface()) == set((FIXTURES / "public_surface.txt").read_text().splitlines())


def frozen_model(rows):
    return 1 / (
        1 + np.exp(0.3 * (20 - rows.temp) - (rows.plan == "pro") + rows.web - 0.01 * rows.age)
    )


def answers(path, rows):
    """Everything that a saved file is used for."""
    loaded = sw.load(path, model=frozen_model if "adapter" in path.name else None)
    if isinstance(loaded, sw.Profile):
        return {
            "mapped": sw.TransportMap().fit(loaded, X_target=loaded).transform(rows).temp,
            "rows": [loaded.n_rows],
        }
    found = {"chance": loaded.predict_proba(rows)[:, 1]}
    if isinstance(loaded, sw.Adapter):
        mapped = loaded.transform(rows)
        assert loaded.summary()["verdict"] in loaded.report()
        found |= {
            "temp": mapped.temp,
            "pro": mapped.plan == "pro",
            "alerts": [len(loaded.check(rows).alerts)],
        }
    return found


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format_*/saved_*.json")), ids=lambda path: path.name
)
def test_files_of_every_format_version_open_and_answer_as_they_did(path):
    expected = json.loads(path.with_name("answers.json").read_text())[path.name]
    found = answers(path, pd.read_csv(path.with_name("rows.csv")))
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(np.asarray(found[name], float), values, rtol=1e-9)
