import json

import numpy as np
import pytest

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
        (1, "changed", later.assign(age=later.age + 30)),
        (3, "harmful", later.assign(temp=(later.temp - 32) / 1.8)),
    ):
        table.to_csv("rows.csv", index=False)
        assert json.loads(cli("check a.json rows.csv --json", expect=code))["status"] == status
    assert "no such file" in cli("check a.json absent.csv", expect=2)
