"""What a release offered keeps working. Its fixtures are never made again."""

import inspect
import json
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import sourceward as sw
from sourceward._cli import commands, deploy, fitting

FIXTURES = Path(__file__).parent / "fixtures"


def signature_lines(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield name
    for at, parameter in enumerate(parameters):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else at
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{name}({place}: {parameter.name}{default})"


def member_lines(name, thing):
    ours = [c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("sourceward")]
    members = {member: value for c in reversed(ours) for member, value in vars(c).items()}
    for member, value in members.items():
        # Methods that only some models have are wrapped, by a property or by scikit-learn.
        getter = value.fget if isinstance(value, property) else getattr(value, "fn", value)
        function = getattr(getter, "__wrapped__", None) or getattr(value, "fn", value)
        if member.startswith("_"):
            continue
        if inspect.isfunction(function):
            yield from signature_lines(f"{name}.{member}", function)
        else:
            yield f"{name}.{member}"


def python_lines():
    things = {name: getattr(sw, name) for name in sw.__all__}
    things |= {f"baselines.{name}": getattr(sw.baselines, name) for name in sw.baselines.__all__}
    things |= {f"repairs.{name}": getattr(sw.repairs, name) for name in sw.repairs.__all__}
    things |= {f"datasets.{name}": getattr(sw.datasets, name) for name in sw.datasets.__all__}
    for name, thing in things.items():
        made_by_users = name not in ("Adapter", "Profile", "SourcewardError", "SourcewardWarning")
        yield from signature_lines(name, thing) if made_by_users else [name]
        yield from member_lines(name, thing)


def choices(hint):
    inner = typing.get_args(hint)
    return [hint] if isinstance(hint, str) else [word for part in inner for word in choices(part)]


def command_lines(group=None, module=commands, start="sourceward"):
    for word, command in (group or typer.main.get_command(commands.app)).commands.items():
        yield (name := f"{start} {word}")
        if word == "deploy":
            yield from command_lines(command, deploy, name)
            continue
        hints = typing.get_type_hints(getattr(fitting if word == "fit" else module, word))
        for option in command.params:
            flags = [*option.opts, *option.secondary_opts]
            default = "" if option.default is None else f" (default {option.default})"
            yield from (f"{name} {flag}{default}" for flag in flags)
            words = choices(hints[option.name])
            yield from (f"{name} {flags[0]} {word}" for word in words)


def key_lines(path, node):
    """The keys of JSON, with `[]` for a list's items."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield f"{path}.{key}"
            yield from key_lines(f"{path}.{key}", value)
    elif isinstance(node, list):
        for item in node:
            yield from key_lines(f"{path}[]", item)


def result_lines():
    """The attributes and keys of what the methods return."""
    rows = pd.read_csv(FIXTURES / "format_1" / "rows.csv")
    for path in FIXTURES.glob("format_1/saved_adapter_*.json"):
        adapted = sw.load(path)
        checked = adapted.check(rows.assign(temp=rows.temp * 9))
        results = {"evidence": adapted.evidence, "check()": checked}
        results["check().alerts[]"] = checked.alerts[0]
        if adapted.selection_path:
            results["selection_path[]"] = adapted.selection_path[0]
        for name, result in results.items():
            yield from (f"Adapter.{name}.{member}" for member in dir(result) if member[0] != "_")
        yield from key_lines("report.json", adapted.summary())
        yield from key_lines("check.json", checked.to_dict())
    adapted = sw.adapt(frozen_model, rows, rows)
    evaluated = adapted.evaluate(rows, rows.web, by="plan")
    yield from (f"Adapter.evaluate().{member}" for member in dir(evaluated) if member[0] != "_")
    yield from key_lines("evaluation.json", evaluated.to_dict())
    numbers, y = rows[["temp", "age"]], rows.web
    for kind in (sw.TransportMap, sw.FeatureAbsenceClassifier, sw.ImportanceWeightedClassifier):
        fitted = kind().fit(numbers, y, X_target=numbers)
        yield from (f"{kind.__name__}.{member}" for member in vars(fitted) if member[-1] == "_")


def public_surface():
    return sorted({*python_lines(), *command_lines(), *result_lines()})


def test_the_public_surface_is_the_pinned_one():
    assert public_surface() == (FIXTURES / "public_surface.txt").read_text().splitlines()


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
