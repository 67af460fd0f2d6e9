"""Every field of the saved format is in a fixture, and every fixture answers as it did."""

import json
import typing

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward import _saved
from sourceward._api.loading import KINDS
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


def test_every_field_and_every_choice_is_in_some_fixture():
    values = [value for path in SAVED for value in _saved.values_in(_saved.load(path, KINDS))]
    uncovered = []
    for kind in _saved.Value.__subclasses__():
        for field in msgspec.structs.fields(kind):
            held = [getattr(value, field.name) for value in values if type(value) is kind]
            has_factory = callable(field.default_factory)
            default = field.default_factory() if has_factory else field.default
            if all(np.array_equal(cell, default) for cell in held):
                uncovered.append(f"{kind.__name__}.{field.name}")
            absent = [choice for choice in choices(field.type) if choice not in held]
            uncovered += [f"{kind.__name__}.{field.name} = {choice!r}" for choice in absent]
    assert uncovered == []


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_file_is_saved_again_whole_and_in_its_own_version(path, tmp_path):
    sw.load(path).save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(path.read_text())
