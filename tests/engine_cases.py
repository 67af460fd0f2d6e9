"""Cells and sizes on which engines part from Python, as checks that each engine's tests run.

A check takes a dialect, and `execute`, which gives a query's rows as lists.
"""

import warnings
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_allclose

import sourceward as sw
from sourceward.repairs import Apply, Convert, Missing, Recode, Transport

_TYPES = {
    "float64": {"postgres": "float8", "bigquery": "FLOAT64"},
    "float32": {"bigquery": None},
    "decimal": {"bigquery": "NUMERIC"},
    "text": {"spark": "STRING", "bigquery": "STRING"},
}
_USUAL_TYPES = {"float64": "DOUBLE", "float32": "REAL", "decimal": "DECIMAL(28, 8)", "text": "TEXT"}


def exported(adapted, cells, stored, dialect, execute):
    """The query's columns, where each of the model's arrives as `cells` in the type `stored`."""
    kind = _TYPES[stored].get(dialect, _USUAL_TYPES[stored])
    words = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}
    texts = [None if cell is None else words.get(str(cell), str(cell)) for cell in cells]
    literals = [sqlglot.exp.convert(text).sql(dialect) for text in texts]
    if dialect == "spark":  # It would expand ${...}.
        literals = [literal.replace("${", "$' || '{") for literal in literals]
    pairs = ", ".join(f"({at}, {literal})" for at, literal in enumerate(literals))
    rows = f"(VALUES {pairs}) AS given(id, cell)"
    if dialect == "bigquery":
        rows = f"UNNEST([{', '.join(literals)}]) AS cell WITH OFFSET AS id"
    hint = "/*+ REPARTITION(1) */" * (dialect == "spark")  # Or it would generate no code.
    names = adapted._fitted.schema.names
    columns = ", ".join(f"CAST(cell AS {kind}) AS {name}" for name in names)
    with warnings.catch_warnings(action="ignore"):
        query = adapted.to_sql("t", dialect=dialect, keep=["id"])
    found = execute(f"WITH t AS (SELECT {hint} id, {columns} FROM {rows})\n{query}")
    return dict(zip(["id", *names], zip(*sorted(map(tuple, found)), strict=True), strict=True))


def transformed(adapted, cells):
    with np.errstate(all="ignore"):
        return adapted.transform(pd.DataFrame(dict.fromkeys(adapted.repairs, cells)))


def levels_of(cells):
    return [None if pd.isna(cell) else cell for cell in cells]


HUGE = [
    *(
        sign * size
        for sign in (1, -1)
        for size in (np.inf, 1.7e308, 1e300, 4e38, 1e19, 2.0**52 + 1)
    ),
    *(0.0, 5e-324, 1e-320, 1e-50, 1e-40, 0.25, -0.25, 16777217.0, 16777219.0, 70.7, np.nan),
]


@cache
def with_arithmetic():
    random = np.random.default_rng(0)
    repairs = {
        "larger": Convert(1e3, 0.5, whole=True),
        "smaller": Convert(-1e-9, whole=True),
        "moved": Convert(1, 1e299),
        "narrow": Convert(-1),
        "grown": Apply("exp10", whole=True),
        "shrunk": [Convert(0.01), Apply("log1p", whole=True)],
        "steep": Transport(),
        "flat": Transport(),
    }
    target = pd.DataFrame({name: random.poisson(30, 200).clip(min=25) - 25.0 for name in repairs})
    source = target.assign(
        narrow=target.narrow.astype("float32"),
        steep=random.poisson(3_000, 200),
        flat=random.random(200) / 1e3,
    )
    return sw.adapt(None, source, target, repairs=repairs, columns=[], tails="linear", force=True)


def huge_and_tiny_numbers(dialect, execute):
    adapted = with_arithmetic()
    found = exported(adapted, HUGE, "float64", dialect, execute)
    for name, expected in transformed(adapted, HUGE).items():
        cells = np.array(found[name], float).astype(expected.dtype)
        assert_allclose(cells, expected, rtol=1e-12, atol=1e-300, err_msg=name)
    if dialect == "bigquery":  # Its double must hold the float32's very value.
        assert_allclose(found["narrow"][:-1], transformed(adapted, HUGE).narrow[:-1], rtol=0)


CODES = [
    *(7.0, -12345678.0, 123456789012345.0, 1e15, 0.1, -1.5, 0.0001, 0.00001, 1.25e-10, 0.1 + 0.7),
    *(12345678.5, 1234567890123456.5, 1 / 3, 100.5, -0.0, np.inf, -np.inf),
]


@cache
def with_codes():
    """Each code is known to one column, and unseen in the other."""
    known = {code: f"level {at}" for at, code in enumerate(CODES[:-2])}
    words = list(known.values()) * 6
    source = pd.DataFrame({"known": words, "unseen": words, "coded": ["1", "2"] * 45})
    target = source.assign(known="7", unseen="7", coded=7.0)
    repairs = {
        "known": Recode(known),
        "unseen": Recode({"7": "level 0"}),
        "coded": Recode({7: "1", 1 / 3: "2"}),
    }
    return sw.adapt(None, source, target, repairs=repairs, columns=[])


def levels_stored_as_floats(dialect, execute):
    adapted = with_codes()
    for stored in ("float64", "float32")[: 1 if dialect == "bigquery" else 2]:
        cells = np.array([*CODES, np.nan], stored)
        found = exported(adapted, [*cells, None], stored, dialect, execute)
        for name, expected in transformed(adapted, cells).items():
            assert list(found[name]) == [*levels_of(expected), None], (stored, name)


def long_floats_are_spelled_in_full(dialect, execute):
    cells = [1e16, -(2.0**63), 1e23, -3.3e36]
    found = exported(with_codes(), cells, "float64", dialect, execute)
    assert found["unseen"] == found["coded"] == tuple(str(int(cell)) for cell in cells)


def levels_stored_as_decimals(dialect, execute):
    adapted, cells = with_codes(), ["7", "-12345678", "0.1", "-1.5", "0.00001", "100.5", "0", "80"]
    found = exported(adapted, [*cells, "12345678901234567891"], "decimal", dialect, execute)
    for name, expected in transformed(adapted, list(map(float, cells))).items():
        assert list(found[name][:-1]) == expected.tolist(), name
    assert found["unseen"][-1] == "12345678901234567891"


def levels_fitted_as_decimals(dialect, execute):
    source = pd.DataFrame({"k": ["a", "b"] * 30})
    target = pd.DataFrame({"k": [Decimal("1.50"), Decimal("12.00")] * 30})
    adapted = sw.adapt(None, source, target, repairs={"k": Recode({"1.50": "a", "12.00": "b"})})
    assert exported(adapted, ["12", "1.5"], "decimal", dialect, execute)["k"] == ("b", "a")


def text_that_looks_like_numbers(dialect, execute):
    adapted, cells = with_codes(), ["7", "7.0", "007", "1e23", "0.10", "0.1"]
    found = exported(adapted, cells, "text", dialect, execute)
    assert list(found["known"]) == transformed(adapted, cells).known.tolist()


def long_codes_stored_as_floats(dialect, execute):
    codes = pd.DataFrame({"k": [str(2**60), str(2**60 + 1)] * 30})
    adapted = sw.adapt(
        None, codes, codes, repairs={"k": Recode({2**60: str(2**60 + 1)})}, force=True
    )
    with pytest.raises(Exception, match="holds long codes as floats"):
        exported(adapted, [2.0**60, 7], "float64", dialect, execute)


def missing_codes_stored_as_float32(dialect, execute):
    rows = pd.DataFrame({"x": np.arange(60) / 7})
    adapted = sw.adapt(None, rows, rows, repairs={"x": Missing(-9.9, 99_999_999)})
    for stored in ("float64", "float32")[: 1 if dialect == "bigquery" else 2]:
        cells = np.array([-9.9, 99_999_999, 1e8, 2.5], stored)
        found = exported(adapted, cells, stored, dialect, execute)
        assert_allclose(np.array(found["x"], float), transformed(adapted, cells).x)


def words_among_numbers(dialect, execute):
    rows = pd.DataFrame({"x": np.arange(60.0)})
    for repair in (Convert(2), [Missing("none"), Convert(2)]):
        adapted = sw.adapt(None, rows, rows, repairs={"x": repair}, force=True)
        assert exported(adapted, ["1.5", None], "text", dialect, execute)["x"] == (3, None)
        with pytest.raises(Exception, match="12 kg"):
            exported(adapted, ["1.5", "12 kg"], "text", dialect, execute)


ODD_LEVELS = ["a", "A", "é", "z", "\U0001f600", "\uffee", "it's", '"q"', "b\\n", "l\nm", "${x}", ""]


@cache
def with_many_levels():
    random = np.random.default_rng(0)
    names = np.array([*ODD_LEVELS, *(f"n{n}" for n in range(21))], object)
    shares = np.append(0.7, np.full(32, 0.3 / 32))  # The first level is spread over many.
    source = pd.DataFrame(
        {"drawn": random.choice(names, 900), "swapped": random.choice(names, 900)}
    )
    target = source.assign(drawn=random.choice(names, 900, p=shares))
    swaps = Recode(dict(zip(names, [*names[1:], None], strict=True)))
    repairs = {"drawn": Transport(), "swapped": swaps}
    return sw.adapt(None, source, target, repairs=repairs), [*names, "0", "zz", "n", None]


def long_maps_of_levels(dialect, execute):
    adapted, cells = with_many_levels()
    found = exported(adapted, cells, "text", dialect, execute)
    for name, expected in transformed(adapted, np.array(cells, object)).items():
        assert list(found[name]) == levels_of(expected), name


def long_maps_of_numbers(dialect, execute):
    """Around the lengths at which a search gains a step, on each knot and between them."""
    lengths = {f"n{n}": n for n in (3, 15, 16, 17, 31, 32, 33, 64)}
    target = pd.DataFrame({name: np.arange(128.0) % n for name, n in lengths.items()})
    repairs = dict.fromkeys(target, Transport()) | {"codes": Missing(*range(0, 60, 3))}
    target["codes"] = target.n64
    adapted = sw.adapt(None, target**2 / 7, target, repairs=repairs)
    cells = np.arange(-1, 65, 0.5)
    found = exported(adapted, cells, "float64", dialect, execute)
    for name, expected in transformed(adapted, cells).items():
        assert_allclose(np.array(found[name], float), expected, rtol=1e-12, err_msg=name)


CHECKS = [
    huge_and_tiny_numbers,
    levels_stored_as_floats,
    long_floats_are_spelled_in_full,
    levels_stored_as_decimals,
    levels_fitted_as_decimals,
    text_that_looks_like_numbers,
    long_codes_stored_as_floats,
    missing_codes_stored_as_float32,
    words_among_numbers,
    long_maps_of_levels,
    long_maps_of_numbers,
]
