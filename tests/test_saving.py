import hashlib
import json

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sourceward as sw
from tests.support import linear_model


@pytest.fixture
def saved(domains, tmp_path):
    sw.adapt(domains.model, domains.source, domains.target, strategy="all").save(
        tmp_path / "a.json"
    )
    return tmp_path / "a.json"


@pytest.mark.parametrize("strategy", ["all", "greedy", "auto"])
def test_a_round_trip_changes_nothing(domains, tmp_path, strategy):
    labeled = domains.target[:300], 1 - domains.y_target[:300]
    adapted = sw.adapt(
        domains.model,
        domains.source,
        domains.target,
        labeled=labeled,
        strategy=strategy,
        force=True,
    )
    adapted.save(tmp_path / "a.json")
    loaded = sw.load(tmp_path / "a.json", model=domains.model)
    assert_array_equal(loaded.predict_proba(domains.target), adapted.predict_proba(domains.target))
    pd.testing.assert_frame_equal(
        loaded.transform(domains.target), adapted.transform(domains.target)
    )
    assert str(loaded) == str(adapted)


def test_another_model_is_refused_unless_it_is_asked_for(saved, domains):
    other = linear_model(domains.source[:500], domains.y_source[:500])
    with pytest.raises(sw.SourcewardError, match=r"not the model.*`other_model=True`"):
        sw.load(saved, model=other)
    assert sw.load(saved, model=other, other_model=True).model is other


def test_without_a_model_it_transforms_but_does_not_predict(saved, domains):
    loaded = sw.load(saved)
    assert loaded.transform(domains.target).temp.mean() == pytest.approx(20, abs=0.5)
    with pytest.raises(sw.SourcewardError, match="no model"):
        loaded.predict_proba(domains.target)


def test_reindenting_is_not_damage(saved):
    saved.write_text(json.dumps(json.loads(saved.read_text()), indent=2))
    assert "temp" in sw.load(saved).adapted_columns


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"draws":8', '"draws":7'), "checksum"),
        (lambda text: text.replace('"version":3', '"version":99'), "newer sourceward"),
    ],
)
def test_damaged_and_newer_files_are_refused(saved, damage, message):
    saved.write_text(damage(saved.read_text()))
    with pytest.raises(sw.SourcewardError, match=message):
        sw.load(saved)


def edited(path, change):
    """Changes the envelope, and mends its checksum."""
    envelope = json.loads(path.read_text())
    change(envelope)
    body = json.dumps(envelope["content"], separators=(",", ":"), sort_keys=True)
    path.write_text(json.dumps(envelope | {"sha256": hashlib.sha256(body.encode()).hexdigest()}))
    return path


@pytest.mark.parametrize(
    "part",
    [
        lambda envelope: envelope,
        lambda envelope: envelope["content"],
        lambda envelope: envelope["content"]["plan"]["row_steps"][0]["map"],
    ],
)
def test_an_unknown_field_is_refused_at_any_depth(saved, part):
    with pytest.raises(sw.SourcewardError, match=r"does not know.*`later`.*Upgrade"):
        sw.load(edited(saved, lambda envelope: part(envelope).update(later=1)))


def test_a_name_as_long_as_the_system_allows_can_be_saved(saved):
    sw.load(saved).save(longest := saved.with_name("x" * 250 + ".json"))
    assert longest.read_text() == saved.read_text()
    with pytest.raises(sw.SourcewardError, match="Cannot write"):
        sw.load(saved).save(saved.with_name("x" * 300))
