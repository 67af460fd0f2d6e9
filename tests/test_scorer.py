"""A fit sends the model no row twice, in batches of a given size, and up to a given count."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from scipy.special import expit

import sourceward as sw
from sourceward._data import as_table
from sourceward._fit.scorer import row_keys
from tests.support import outcomes


def rows_of(n, seed, centre=0.0):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(centre, 1, (n, 4)), columns=list("abcd"))
    return rows.assign(
        plan=random.choice(["x", "y", "z"], n, p=[0.5 - centre / 2, 0.3, 0.2 + centre / 2])
    )


def chances(rows):
    return expit(rows.a + rows.b * rows.c + (rows.plan == "x")).to_numpy()


class Recorded:
    def __init__(self):
        self.calls = []

    def __call__(self, rows):
        self.calls.append(rows)
        return chances(rows)

    @property
    def sizes(self):
        return [len(rows) for rows in self.calls]


SOURCE, SOUND = rows_of(3000, 0), rows_of(3000, 1, centre=0.5)
TARGET = SOUND.assign(a=SOUND.a * 100, site=np.arange(3000) % 3)
Y = outcomes(SOUND.a + SOUND.b * SOUND.c - 2 * SOUND.d)
LABELED = TARGET[:1000], Y[:1000]
FITS = {
    "no labels": {},
    "labels": {"labeled": LABELED},
    "sites": {"labeled": LABELED, "by": "site"},
    "all": {"labeled": LABELED, "strategy": "all"},
    "greedy": {"labeled": LABELED, "strategy": "greedy"},
    "inputs only": {"labeled": LABELED, "inputs_only": True},
    "aligned": {"align_scores": True},
}


@pytest.mark.parametrize("fit", FITS)
def test_no_row_is_sent_twice_and_all_are_counted(fit, tmp_path):
    adapted = sw.adapt(model := Recorded(), SOURCE, TARGET, **FITS[fit])
    sent = pd.concat(model.calls)
    assert not sent.duplicated().any()
    adapted.save(tmp_path / "a.json")
    assert adapted.model_rows == sw.load(tmp_path / "a.json").summary()["model_rows"] == len(sent)


@pytest.mark.parametrize(("fit", "most"), [("no labels", 4000), ("labels", 9000)])
def test_a_usual_fit_sends_few_rows(fit, most):
    assert sw.adapt(chances, SOURCE, TARGET, **FITS[fit]).model_rows <= most


@pytest.mark.filterwarnings("ignore::sourceward.SourcewardWarning")
@pytest.mark.parametrize("limit", [1000, 2600])
@pytest.mark.parametrize("fit", FITS)
def test_a_limit_is_kept_and_what_it_cost_is_said(fit, limit):
    adapted = sw.adapt(model := Recorded(), SOURCE, TARGET, max_model_rows=limit, **FITS[fit])
    assert adapted.model_rows == sum(model.sizes) <= limit
    assert any(f"To keep to `max_model_rows={limit}`" in note for note in adapted.notes)
    assert len(adapted.predict(TARGET)) == 3000  # Serving has no limit.


def test_optional_work_goes_before_any_label():
    free = sw.adapt(chances, SOURCE, TARGET, labeled=LABELED)
    limited = sw.adapt(chances, SOURCE, TARGET, labeled=LABELED, max_model_rows=2600)
    assert limited.evidence.n_labels == 1000
    assert limited.evidence.gain == pytest.approx(free.evidence.gain, abs=0.01)
    ample = sw.adapt(chances, SOURCE, TARGET, labeled=LABELED, max_model_rows=20_000)
    assert ample.notes == free.notes
    assert_array_equal(ample.predict(TARGET), free.predict(TARGET))


def test_batches_keep_their_size_in_the_fit_and_wherever_the_adapter_serves(tmp_path):
    adapted = sw.adapt(model := Recorded(), SOURCE, TARGET, labeled=LABELED, batch_size=25)
    expected = sw.adapt(chances, SOURCE, TARGET, labeled=LABELED).predict(TARGET)
    adapted.save(tmp_path / "a.json")
    for copy in (adapted, sw.load(tmp_path / "a.json", model), pickle.loads(pickle.dumps(adapted))):
        assert_array_equal(copy.predict(TARGET), expected)
        assert max(copy.model.sizes) == 25


@pytest.mark.parametrize(
    "given", [{"batch_size": 0}, {"batch_size": 2.5}, {"batch_size": True}, {"max_model_rows": 999}]
)
def test_a_size_that_cannot_be_kept_is_refused_before_any_call(given):
    with pytest.raises(sw.SourcewardError, match=f"`{next(iter(given))}=` must be an integer from"):
        sw.adapt(model := Recorded(), SOURCE, TARGET, **given)
    assert not model.calls


@pytest.mark.parametrize(
    "rows",
    [
        np.eye(3000),
        scipy.sparse.csr_array(np.r_[np.eye(50), 2 * np.eye(50), np.zeros((1, 50))]),
        scipy.sparse.csr_array(([0.0], [0], [0, 1, 1]), shape=(2, 2)),
        np.array([[2**60, 0], [2**60 + 1, 0], [0, 2**60]]),
        pd.DataFrame({"a": [1, 2, 1, np.nan], "b": [2, 1, 1, 1]}),
        pd.DataFrame({"a": ["x", "y", "", None], "b": ["y", "x", None, ""]}),
        pd.DataFrame(
            {"at": pd.Timestamp("2400-01-01") + pd.to_timedelta([0, 1], "us").as_unit("us")}
        ),
        pd.DataFrame({"tags": [["a"], ["a", "b"], []]}),
    ],
    ids=["one-hot", "sparse", "stored zero", "long", "swapped", "text", "times", "lists"],
)
def test_rows_share_a_key_only_if_they_are_equal(rows):
    table = as_table(rows)
    keys, order = row_keys(table, table.schema()), np.arange(table.n_rows)[::-1]
    assert len(set(keys)) == table.n_rows
    assert_array_equal(row_keys(table.take(order), table.schema()), keys[order])


def test_a_limit_is_shared_between_the_domains_whose_scores_are_aligned():
    adapted = sw.adapt(chances, SOURCE, SOUND, align_scores=True, max_model_rows=3000)
    assert any("the map of the scores" in note for note in adapted.notes)
    top = np.quantile(chances(SOURCE), 0.95)
    assert np.mean(adapted.predict(SOUND) > top) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("fit", ["no labels", "labels", "sites"])
def test_a_model_that_refuses_unrepaired_rows_is_fitted_within_a_limit(fit):
    def strict(rows):
        if rows.a.abs().max() > 20:
            raise ValueError("out of range")
        return chances(rows)

    adapted = sw.adapt(strict, SOURCE, TARGET, max_model_rows=2000, **FITS[fit])
    assert adapted.model_rows <= 2000
    assert "a" in adapted.repairs


def test_labels_pay_for_draws_only_where_levels_can_be_drawn():
    def fit(columns, **more):
        labeled = SOUND[:200], Y[:200]
        given = {"strategy": "greedy", "max_model_rows": 1000, "labeled": labeled, **more}
        return sw.adapt(lambda rows: expit(rows.a), SOURCE[columns], SOUND, **given)

    assert fit(["a", "b"]).evidence.n_labels == 200
    with pytest.raises(sw.SourcewardError, match="Raise `max_model_rows=`"):
        fit(["a", "plan"], max_calls=12)


def test_rows_that_repeat_in_the_source_are_sent_once():
    few = pd.concat([SOURCE[:10]] * 100, ignore_index=True)
    sw.adapt(model := Recorded(), few, few)
    assert model.sizes[0] == 10
