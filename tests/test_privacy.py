"""No saved file, export or report names a person."""

import json
import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sourceward as sw
from sourceward.repairs import Fill, Recode

N = 600


def addresses(tag, n):
    return [f"{tag}{at}@example.org" for at in range(n)]


def among_words(random, secrets):
    return random.permutation(
        [*secrets, *random.choice(["web", "shop", "phone"], N - len(secrets))]
    )


def numbers(random, n=N, low=10**8):
    return random.integers(low, 10 * low, n)


# Each gives a column from a generator and a tag, and says what of it is secret.
COLUMNS = {
    "rare text": lambda r, tag: among_words(r, [f"Secret {tag}'s {at}" for at in range(40)] * 2),
    "one rare level": lambda r, tag: among_words(r, [f"Secret {tag}"]),
    "a categorical dtype": lambda r, tag: pd.Categorical(among_words(r, addresses(tag, 90))),
    "common addresses": lambda r, tag: r.choice(addresses("both", 8), N),
    "numbers": lambda r, tag: numbers(r),
    "numbers as floats": lambda r, tag: np.where(r.random(N) < 0.1, np.nan, numbers(r)),
    "numbers as text": lambda r, tag: numbers(r).astype(str),
    "numbers of many rows": lambda r, tag: r.choice(numbers(r, 40), N),
    "texts of many rows": lambda r, tag: r.choice(numbers(r, 40), N).astype(str),
    "codes of many rows": lambda r, tag: r.choice([f"CUST-{n}" for n in numbers(r, 40)], N),
    "numbers as categories": lambda r, tag: pd.Categorical(numbers(r)),
    "numbers among zeros": lambda r, tag: numbers(r) * (r.random(N) < 0.02),
    "numbers in turn": lambda r, tag: 100_000_000 + N * len(tag) + np.arange(N),
    "six digits": lambda r, tag: numbers(r, low=10**5),
}
FITS = {
    "auto": {},
    "all": {"strategy": "all", "max_calls": 1},
    "labels": {"labeled": True, "max_calls": 1},
    "filled": {"repairs": {"x": Fill()}},
    "sites": {"by": "site", "labeled": True},
}


def domain(kind, tag):
    random = np.random.default_rng(list(tag.encode()))
    rows = pd.DataFrame({"who": COLUMNS[kind](random, tag), "x": random.normal(size=N).round(2)})
    rank = rows.who.astype(str).rank(pct=True)
    rows["x"] += rank.fillna(0).round(1)
    return rows.assign(
        site=random.choice(["north", "south"], N), y=rows.x + 4 * rank.fillna(0) > 2.5
    )


def model(rows):
    return 1 / (1 + np.exp(-rows.x.fillna(0).to_numpy()))


def leaks(text, *columns):
    cells = {str(cell).removesuffix(".0") for column in columns for cell in column.dropna()}
    tokens = set(re.findall(r"(?<![\d.])\d+", text.replace(",", " ")))
    found = {cell for cell in cells if len(cell) > 5 and cell.isdecimal() and cell in tokens}
    return found | set(re.findall(r"Secret|@example|CUST-", text))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("kind", COLUMNS)
def test_nothing_that_is_written_names_a_person(kind, fit, tmp_path):
    source, target, later = (domain(kind, tag) for tag in ("old", "newer", "latest"))
    options = dict(FITS[fit])
    if options.pop("labeled", False):
        options |= {"labeled": (target, "y"), "source_labels": "y"}
    adapted = sw.adapt(model, source, target, ignore=["site", "y"], **options)
    adapted.save(tmp_path / "adapter.json")
    adapted.report(tmp_path / "report.json")
    sw.profile(source).save(tmp_path / "profile.json")
    query = adapted.to_sql(score="s" if adapted.changes_output else None)
    texts = [path.read_text() for path in tmp_path.iterdir()]
    texts += [str(adapted), query, json.dumps(adapted.check(later).to_dict())]
    texts += [adapted.report()] if fit == "all" else []
    # One in 500 numbers of six digits is someone's, so a quantile may be by chance.
    by_chance = 2 * (kind == "six digits")
    assert len(leaks("\n".join(texts), source.who, target.who, later.who)) <= by_chance
    assert adapted.check(target).status == "ok"
    loaded = sw.load(tmp_path / "adapter.json", model)
    assert_array_equal(loaded.predict(later), adapted.predict(later))


def test_a_classifier_and_an_evaluation_name_no_person(tmp_path):
    rows = domain("a categorical dtype", "old")
    trained = sw.FeatureAbsenceClassifier().fit(rows[["who", "x"]], rows.y)
    trained.save(tmp_path / "c.json")
    assert not leaks((tmp_path / "c.json").read_text())
    assert trained.coef_.shape == (1, 4)
    result = sw.adapt(model, rows, rows).evaluate(rows, "y", by="who")
    assert list(result.groups) == ["phone", "shop", "web", "(rare)"]
    assert result.groups["(rare)"].n_labels == 90


def test_common_levels_beside_rare_ones_are_still_repaired_and_mapped(tmp_path):
    source, clean = domain("rare text", "old"), domain("rare text", "old")
    target = clean.assign(who=clean.who.str.upper())
    sw.profile(source[:300]).save(first := tmp_path / "first.json")
    for old in (source, sw.load(first).merge(sw.profile(source[300:]))):
        adapted = sw.adapt(None, old, target)
        is_common = ~clean.who.str.startswith("Secret")
        assert adapted.transform(target).who[is_common].equals(clean.who[is_common])
        assert "SECRET" not in str(adapted.repairs) + str(adapted)
    assert "Some levels of 'who' are not repaired" in adapted.notes[-1]


def test_a_level_that_the_user_declared_is_saved(tmp_path):
    source, target = domain("one rare level", "old"), domain("one rare level", "newer")
    sw.adapt(None, source, target, repairs={"who": Recode({"Secret newer": "web"})}).save(
        tmp_path / "a.json"
    )
    assert set(sw.load(tmp_path / "a.json").transform(target).who) == {"web", "shop", "phone"}


def test_long_amounts_are_still_repaired_and_mapped():
    random = np.random.default_rng(0)
    source, clean = (pd.DataFrame({"price": random.lognormal(12, 0.5, 3000).round()}) for _ in "ab")
    assert_allclose(sw.adapt(None, source, clean * 100).transform(clean * 100), clean)
    mapped = sw.adapt(None, source, clean * 3, strategy="all").transform(clean * 3).price
    assert_allclose(np.sort(mapped)[30:-30], np.sort(source.price)[30:-30], rtol=0.02)


def test_a_model_that_names_its_levels_gives_back_those_that_were_not_saved(tmp_path):
    rows = domain("a categorical dtype", "old")
    features = rows[["who", "x"]]
    trees = lightgbm.LGBMClassifier(n_estimators=5, min_data_per_group=1, cat_smooth=0, verbose=-1)
    sw.adapt(trees.fit(features, rows.y), rows, rows).save(tmp_path / "a.json")
    assert not leaks((tmp_path / "a.json").read_text())
    loaded = sw.load(tmp_path / "a.json", trees)
    assert_array_equal(
        loaded.predict_proba(rows.astype({"who": str})), trees.predict_proba(features)
    )


def test_a_model_that_needs_rare_levels_is_served_but_saved_only_on_the_users_word(tmp_path):
    def by_code(rows):
        return rows.who.cat.codes + 0.5

    rows = domain("a categorical dtype", "old")[["who"]]
    adapted = sw.adapt(by_code, rows, rows)
    assert_array_equal(adapted.predict(rows.astype(str)), by_code(rows))
    with pytest.raises(sw.SourcewardError, match=r"needs all the levels of 'who'.*Recode"):
        adapted.save(tmp_path / "a.json")
    repairs = {"who": Recode({level: level for level in rows.who.cat.categories})}
    sw.adapt(by_code, rows, rows, repairs=repairs).save(tmp_path / "a.json")
    assert_array_equal(
        sw.load(tmp_path / "a.json", by_code).predict(rows.astype(str)), by_code(rows)
    )


@pytest.mark.parametrize("repairs", [None, {"who": Recode({"phone": "web"})}])
@pytest.mark.parametrize("spelled", [str.upper, " {}  ".format, lambda s: s.replace(" ", "\xa0")])
@pytest.mark.parametrize("secrets", [addresses("a", 2) * 20, ["Secret O'Neil", 'Secret "Al" \\']])
def test_no_spelling_of_a_withheld_level_is_quoted(secrets, spelled, repairs, tmp_path):
    rows = pd.DataFrame({"who": [*secrets, *["web", "shop", "phone"] * 100]})
    rows.to_csv(source := tmp_path / "source.csv", index=False)
    rows.assign(who=rows.who.map(spelled)).to_csv(target := tmp_path / "target.csv", index=False)
    adapted = sw.adapt(None, source, target, repairs=repairs, force=bool(repairs))
    adapted.save(path := tmp_path / "a.json")
    assert not re.findall("(?i)secret|@example", path.read_text() + str(adapted))


def saved_levels(levels, tmp_path):
    rows = pd.DataFrame({"who": levels * 10})
    sw.adapt(None, rows, rows).save(path := tmp_path / "a.json")
    text = path.read_text()
    return [level for level in levels if level in text]


@pytest.mark.parametrize(
    "form",
    [
        *("CUST-1234567{}", "QQ1234567{}C", "1234567{}X", "C1000000{}", "tel. (555) 123-45{}"),
        *("QQ 12 34 56 7{} C", "CPF 123.456.789-{}", "1985-03-12-12{}", "19850312-12{}"),
    ],
)
def test_a_code_with_a_long_run_of_digits_is_not_saved(form, tmp_path):
    assert not saved_levels([form.format(f"{at:02}") for at in range(28)], tmp_path)


@pytest.mark.parametrize(
    "form",
    [
        *("2024-01-{0}", "2024-01-{0} 10:30:00.123456789", "{0}.01.2024-{0}.02.2024"),
        *("week 2024-01-{0}-2024-02-{0}", "202401{0}-202402{0}", "SW{0} 1AA", "100{0}"),
        *("SKU-1234-{0}", "{0}0000-{0}9999", "EUR {0}00000-{0}50000", "{0}0 001-{0}5 000"),
        *("over {0}00000000", "(0.1234567{0}1, 0.2345678{0}1]", "Chrome 1{0}.0.6099.109"),
    ],
)
def test_dates_ranges_and_short_codes_are_saved(form, tmp_path):
    levels = [form.format(at) for at in range(10, 32)]
    assert saved_levels(levels, tmp_path) == levels


PEOPLE = [
    addresses("a", 10),
    list(range(123456780, 123456790)),
    ["CUST-123456789", "CUST-987654321"],
]


@pytest.mark.parametrize("people", PEOPLE)
def test_groups_that_are_people_are_judged_under_neutral_names(people):
    rows = domain("one rare level", "old").assign(who=np.resize(people[::-1], N))
    adapted = sw.adapt(model, rows[["x"]], rows[["x"]])
    result = adapted.evaluate(rows, "y", by="who")
    assert not leaks(json.dumps(result.to_dict()) + str(result), rows.who)
    by_place = adapted.evaluate(rows, "y", by=rows.who.factorize()[0])
    assert [e.before for e in result.groups.values()] == [
        e.before for e in by_place.groups.values()
    ]
    assert re.fullmatch(r"\(group 0?1\)", next(iter(result.groups)))


@pytest.mark.filterwarnings("ignore:.*(is new|were not used)")
@pytest.mark.parametrize("people", [*PEOPLE, [f"Secret {at}" for at in range(150)]])
def test_new_sites_and_levels_that_are_people_are_not_named(people):
    rows = domain("one rare level", "old")
    new = rows.assign(site=np.resize(people, N).astype(str), x=rows.x * 100)
    later = pd.concat([rows.assign(who=new.site), new, rows[:60].assign(site="east")])
    adapted = sw.adapt(model, rows, rows, by="site", ignore=["y"], labeled=(later, "y"))
    checked, evaluated = adapted.check(later), adapted.evaluate(later, "y")
    results = [adapted.notes, checked, checked.to_dict(), evaluated, evaluated.to_dict()]
    assert not leaks(str(results), new.site)
    assert {"new_sites", "new_levels"} <= {alert.kind for alert in checked.alerts}
    assert {"east", "north", "south"} < set(evaluated.groups)


def test_a_persons_number_is_never_taken_for_a_missing_code(tmp_path):
    old, new = (numbers(np.random.default_rng(seed), N) for seed in (0, 1))
    target = pd.DataFrame({"who": np.where(np.arange(N) % 2, new, new[0])})
    adapted = sw.adapt(None, pd.DataFrame({"who": old}), target)
    adapted.save(path := tmp_path / "a.json")
    text = (path.read_text() + json.dumps(adapted.summary())).replace(",", "")
    assert not [cell for cell in (new[0], min(old), max(old)) if str(cell) in text]


@pytest.mark.parametrize("fit", ["auto", "all"])
@pytest.mark.parametrize("form", [int, "CUST-{}".format])
def test_people_are_counted_over_all_sites(form, fit, tmp_path):
    random, place = np.random.default_rng(0), np.arange(N) % 30
    old, new = (np.array([*map(form, numbers(random, 30))])[place] for _ in "ab")
    target = pd.DataFrame({"who": new, "site": (place // 10).astype(str)})
    for who in (new, old, np.array([form(1), form(2), form(3)])[place % 3]):
        adapted = sw.adapt(None, pd.DataFrame({"who": who}), target, by="site", **FITS[fit])
        adapted.save(path := tmp_path / "a.json")
        text = path.read_text() + json.dumps(adapted.summary())
        assert not [cell for cell in set(new) if str(cell) in text]
        assert adapted.check(target).status == "ok"


ADDRESSES = np.array(["ann.lee@corp.com", "bob.ray@corp.com", "cy.fox@corp.com"])
LONG_IDS = np.random.default_rng(1).integers(10**9, 9 * 10**9, 25)
KINDS = np.random.default_rng(2).integers(75, size=1_000)
TAUGHT_BY_PAIRS = {
    "a table": (ADDRESSES[KINDS % 3], np.array(["A", "B", "C"])[KINDS % 3]),
    "bands": (ADDRESSES[1 * (KINDS > 40)], KINDS + 0.25),
    "a blank": (ADDRESSES[KINDS % 3], np.array(["A", "B", None])[KINDS % 3]),
    "long numbers": (KINDS % 25, LONG_IDS[KINDS % 25]),
}


@pytest.mark.parametrize("case", TAUGHT_BY_PAIRS)
def test_identifiers_that_pairs_teach_are_neither_saved_nor_signed_off(case, tmp_path):
    other = np.random.default_rng(0).normal(size=1_000)
    source, target = (pd.DataFrame({"owner": own, "z": other}) for own in TAUGHT_BY_PAIRS[case])
    adapted = sw.adapt(None, source, target, paired=(source[:300], target[:300]))
    adapted.save(tmp_path / "a.json")
    saved = (tmp_path / "a.json").read_text()
    assert not [own for own in (*ADDRESSES, *LONG_IDS) if str(own) in saved]
    assert adapted.troubled == ["owner"]
    assert adapted.summary()["pairs"]["columns"][0]["reproduced"] < 150


def test_cells_that_no_profile_could_list_are_not_quoted():
    random = np.random.default_rng(1)
    texts = [f"{x} kg" if n % 100 else f"person{n}" for n, x in enumerate(random.random(201_000))]
    source, target = pd.DataFrame({"x": random.random(2_000)}), pd.DataFrame({"x": texts})
    with pytest.warns(UserWarning, match="cannot be read"):
        adapted = sw.adapt(None, source, target)
    assert "cannot be read" in " ".join(adapted.notes)
    assert "person" not in str(adapted.summary())
