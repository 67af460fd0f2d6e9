import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks import common, published, table1

pytestmark = pytest.mark.slow


def test_table_1_at_400_features(shared_data, tmp_path):
    ours = table1.accuracies(shared_data, 400, tmp_path, ["Source", "1D OT"])
    for method in ours:
        assert_allclose(ours[method], published.SVM[400][method], atol=0.002)


@pytest.mark.filterwarnings("ignore")
def test_table_3_runs_on_files_laid_out_like_ieee_cis(tmp_path, capsys):
    from benchmarks import ieee_cis, table3

    random, ids = np.random.default_rng(0), np.arange(1500)
    amount = random.lognormal(size=1500)
    transactions = {
        "TransactionID": ids,
        "isFraud": (amount * random.random(1500) > 1).astype(int),
        "TransactionAmt": amount,
        "card3": random.choice([150.0, 185.0], 1500),
        "dist1": np.where(ids % 2, np.nan, 1.0),
        "C1": np.where(ids == 7, np.nan, random.poisson(2, 1500)),
    }
    identities = {"TransactionID": ids[:1400], "DeviceType": np.resize(["mobile", "desktop"], 1400)}
    pd.DataFrame(transactions).to_csv(tmp_path / "train_transaction.csv", index=False)
    pd.DataFrame(identities).to_csv(tmp_path / "train_identity.csv", index=False)

    mobile, desktop = ieee_cis.domains(tmp_path)
    assert (len(mobile.y), len(desktop.y)) == (700, 699)
    assert mobile.X.dtypes.astype(str).to_dict() == {
        "TransactionAmt": "float64",
        "card3": "category",
        "C1": "float64",
    }
    places = {
        "data": tmp_path,
        "ieee-cis": tmp_path,
        "cache": tmp_path,
        "figure": tmp_path / "f.png",
        "seeds": 1,
    }
    table3.main([f"--{name}={value}" for name, value in places.items()])
    assert all(
        f"| {method} |" in output
        for output in [capsys.readouterr().out]
        for method in table3.METHODS
    )


def test_a_cached_result_lasts_only_as_long_as_the_code(tmp_path, monkeypatch):
    (code := tmp_path / "code").mkdir()
    version = common.code_version.__wrapped__
    monkeypatch.setattr(common, "code_version", lambda: version([code]))
    found = []
    for text, result in (("a = 1", 1), ("a = 1", 2), ("a = 2", 3)):
        (code / "module.py").write_text(text)
        found.append(common.cached(tmp_path, "key", int, result))
    assert found == [1, 1, 3]
