import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sourceward as sw
from tests.support import population


def rows(n, seed):
    table, _ = population(n, seed)
    random = np.random.default_rng(seed)
    shops = random.zipf(1.6, n).clip(max=3000).astype(str)
    return table.assign(
        temp=table.temp * 1.8 + 32, shop=shops, load=table.load.mask(random.random(n) < 0.05)
    )


@pytest.fixture(scope="module", params=[(300, "auto"), (30_000, "all")])
def adapted(request):
    n, strategy = request.param
    source = rows(3000, 0).assign(temp=population(3000, 0)[0].temp)
    return sw.adapt(None, source, rows(n, 1), strategy=strategy)


def kinds(result):
    return {(alert.column, alert.kind) for alert in result.alerts}


def test_fresh_rows_of_any_number_are_quiet(adapted):
    for seed, n in enumerate([200] * 40 + [5000] * 5, 2):
        assert adapted.check(rows(n, seed)).alerts == ()
    assert adapted.check(rows(200_000, seed) for seed in range(10)).status == "ok"


def test_a_feed_fixed_upstream_is_harmful(adapted):
    result = adapted.check(rows(200, 2).assign(temp=population(200, 2)[0].temp))
    assert result.status == "harmful"
    assert result.alerts[0].column == "temp"


def test_each_kind_of_change_is_named(adapted):
    later = rows(2000, 3)
    some = later.index % 8 == 0
    changed = later.assign(
        temp=later.temp + 9,
        plan=later.plan.mask(some, "max"),
        age=later.age.mask(some, 999),
        load=later.load.mask(later.index % 4 == 0),
    )
    result = adapted.check(changed)
    assert kinds(result) >= {
        ("temp", "moved"),
        ("plan", "new_levels"),
        ("age", "out_of_range"),
        ("load", "missing"),
    }
    assert result.status == "changed"
    assert result.columns["plan"]["rows_with_new_levels"] == 250


def test_exit_codes_and_json_suit_a_scheduler(adapted, cli):
    adapted.save("a.json")
    later = rows(500, 4)
    for code, status, table in (
        (0, "ok", later),
        (4, "too_few_rows", later[:20]),
        (1, "changed", later.assign(age=later.age + 30)),
        (3, "harmful", later.assign(temp=(later.temp - 32) / 1.8)),
    ):
        table.to_csv("rows.csv", index=False)
        assert json.loads(cli("check a.json rows.csv --json", expect=code))["status"] == status
    assert "no such file" in cli("check a.json absent.csv", expect=2)


def faint(n, seed):
    """Columns whose whole signal is in a few of their cells."""
    random = np.random.default_rng(seed)

    def some(share):
        return random.random(n) < share

    return pd.DataFrame(
        {
            "flag": some(0.06) * 1,
            "rare": some(0.006),
            "kind": np.where(some(0.04), "prepaid", random.choice(["card", "cash"], n)),
            "lab": np.where(some(0.15), random.normal(size=n), np.nan),
            "claim": np.where(some(0.05), random.gamma(2, 500, n), 0),
            "income": np.where(some(0.08), np.nan, random.lognormal(10, 1, n)),
            "size": random.normal(size=n).round(1),
            "day": pd.Timestamp("2024")
            + pd.to_timedelta(seed * 400 + random.integers(0, 365, n), "D"),
            "id": [f"{seed}/{at}" for at in range(n)],
        }
    )


@pytest.fixture(scope="module")
def of_faint_signals():
    return sw.adapt(None, faint(4000, 0), faint(4000, 1))


@pytest.mark.parametrize(
    ("column", "change", "kind"),
    [
        ("flag", lambda cells: 0, "constant"),
        ("flag", lambda cells: cells * (cells.index % 4 == 0), "share"),
        ("rare", lambda cells: False, "constant"),
        ("kind", lambda cells: cells.replace("prepaid", "card"), "share"),
        ("lab", lambda cells: np.nan, "missing"),
        ("lab", lambda cells: cells.mask(cells.index % 3 > 0), "missing"),
        ("claim", lambda cells: cells / 100, "moved"),
        (
            "income",
            lambda cells: cells.fillna(cells.sample(frac=1, random_state=0).set_axis(cells.index)),
            "missing",
        ),
        ("income", lambda cells: cells.mask(cells.index % 12 == 0, 22_000), "share"),
        ("day", lambda cells: cells.mask(cells.notna()), "missing"),
        ("day", lambda cells: pd.Timestamp("1970"), "constant"),
        ("id", lambda cells: "unknown", "constant"),
        ("id", lambda cells: np.resize(["", "null"], len(cells)), "constant"),
    ],
)
def test_a_change_is_judged_by_what_the_column_had_to_lose(of_faint_signals, column, change, kind):
    later = faint(8000, 2)
    found = kinds(of_faint_signals.check(later.assign(**{column: change(later[column])})))
    assert found - {(column, "broken")} == {(column, kind)}


def test_faint_signals_raise_no_false_alert(of_faint_signals):
    for seed, n in enumerate([200] * 60 + [3000] * 20 + [100_000], 2):
        assert of_faint_signals.check(faint(n, seed)).status == "ok"
    assert of_faint_signals.check(faint(100_000, 2).astype({"size": "float32"})).status == "ok"


def test_too_few_rows_are_never_ok(of_faint_signals):
    assert of_faint_signals.check(faint(1, 2)).to_dict()["status"] == "too_few_rows"
    result = of_faint_signals.check(faint(70, 2).assign(flag=0, rare=False))
    assert result.status == "too_few_rows"
    assert [note.split()[0] for note in result.notes] == ["'flag'", "'rare'"]


def related(n, seed):
    a, noise = np.random.default_rng(seed).normal(size=(2, n))
    return pd.DataFrame({"a": a, "b": 0.9 * a + np.sqrt(0.19) * noise})


def test_scores_move_where_no_column_does(cli):
    source = related(3000, 0)
    model = LogisticRegression().fit(source, source.a - source.b > 0.8)
    adapted = sw.adapt(model, source, related(3000, 1))
    for seed, n in enumerate([200] * 40 + [30_000] * 3, 2):
        assert adapted.check(related(n, seed)).status == "ok"
    misjoined = related(3000, 2).assign(b=related(3000, 3).b)
    result = adapted.check(misjoined)
    assert kinds(result) == {(None, "scores"), (None, "alert_rate")}
    assert result.scores["alert_rate"] == pytest.approx(model.predict(misjoined).mean())
    assert "cannot be scored" in str(adapted.check(misjoined.assign(b=np.nan)))

    adapted.save("a.json")
    joblib.dump(model, "m.joblib")
    misjoined.to_csv("rows.csv", index=False)
    cli("check a.json rows.csv")
    assert "predicted True, up from" in cli(
        "check a.json rows.csv --model m.joblib --trust-model", expect=1
    )
