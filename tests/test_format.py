"""Every field of the saved format is in a fixture, and every fixture answers as it did."""

import json
import typing

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward._api.loading import kinds_for
from sourceward._deployment.folder import Folder
from sourceward._deployment.history import steps
from sourceward._deployment.state import State, Step
from sourceward._runtime import saving, version1
from sourceward._runtime.fitted import Fitted
from sourceward._runtime.steps import RowStep, ScoreStep
from sourceward._runtime.summaries import with_sound_cells_spared
from sourceward._value import Value
from tests.saved_cases import CASES, FIXTURES, answers

SAVED = sorted([*FIXTURES.glob("format_*/saved_*.json"), *FIXTURES.glob("format_*/cases/*.json")])


@pytest.mark.parametrize("name", CASES)
def test_each_case_answers_as_it_did(name):
    (path,) = FIXTURES.glob(f"format_*/cases/{name}.json")
    expected = json.loads(path.with_suffix(".answers").read_text())
    found = answers(sw.load(path, model=CASES[name].model), CASES[name].rows)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            assert_allclose(found[key], values, rtol=1e-9, err_msg=key)
        else:
            assert_array_equal(found[key], values, err_msg=key)


def choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [choice for part in typing.get_args(hint) for choice in choices(part)]


def structs_in(node):
    if isinstance(node, msgspec.Struct):
        yield node
        node = msgspec.structs.astuple(node)
    node = tuple(node.values()) if isinstance(node, dict) else node
    for child in node if isinstance(node, tuple) else ():
        yield from structs_in(child)


def kinds_of(base):
    """Those that can be saved: a base of steps has no tag of its own."""
    for kind in base.__subclasses__():
        if kind.__module__.startswith("sourceward") and kind not in (RowStep, ScoreStep):
            yield kind
        yield from kinds_of(kind)


def uncovered(base, structs):
    for kind in kinds_of(base):
        for field in msgspec.structs.fields(kind):
            held = [getattr(value, field.name) for value in structs if type(value) is kind]
            default = field.default_factory() if callable(field.default_factory) else field.default
            if all(np.array_equal(cell, default) for cell in held):
                yield f"{kind.__name__}.{field.name}"
            absent = [choice for choice in choices(field.type) if choice not in held]
            yield from (f"{kind.__name__}.{field.name} = {choice!r}" for choice in absent)


def test_every_field_and_choice_of_version_1_is_in_one_of_its_fixtures():
    envelopes = [json.loads(path.read_text()) for path in SAVED]
    contents = [
        msgspec.convert(envelope["content"], version1.KINDS[envelope["kind"]])
        for envelope in envelopes
        if envelope["version"] == 1
    ]
    assert [*uncovered(version1.Frozen, [*structs_in(tuple(contents))])] == []


def test_every_field_and_choice_of_the_latest_version_is_in_some_fixture():
    contents = tuple(saving.load(path, kinds_for(path)) for path in SAVED)
    folder = Folder(FIXTURES / "format_3" / "deployment" / "live")
    contents += (state := folder.state(), *steps(folder, state))
    kinds = {"deployment": State, "step": Step}
    contents += tuple(saving.load(path, kinds) for path in folder.path.parent.glob("other_*"))
    assert [*uncovered(Value, [*structs_in(contents)])] == []


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_file_is_saved_again_whole_in_the_latest_version(path, tmp_path):
    sw.load(path).save(again := tmp_path / "again.json")
    assert json.loads(again.read_text())["version"] == saving.FORMAT_VERSION
    contents = [saving.load(file, kinds_for(file)) for file in (again, path)]
    contents = [with_sound_cells_spared(c) if isinstance(c, Fitted) else c for c in contents]
    found, expected = (msgspec.json.encode(c, enc_hook=np.ndarray.tolist) for c in contents)
    assert found == expected
