"""Made-up domains with a known truth, and small helpers."""

import os
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

LIBRARIES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}
NUMBERS = ["temp", "load", "age"]


def need(available, what):
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def to_pandas(table):
    return table if isinstance(table, pd.DataFrame) else table.to_pandas()


def content(profile):
    """The summaries behind a profile, by column."""
    return profile._content


def population(n, seed, plans=(0.5, 0.3, 0.2)):
    """Rows, and the log-odds of their outcome."""
    random = np.random.default_rng(seed)
    plan = random.choice(["basic", "plus", "pro"], n, p=plans)
    hidden = random.normal(size=n) + 0.9 * (plan == "pro") - 0.6 * (plan == "plus")
    rows = pd.DataFrame(
        {
            "temp": (20 + 4 * hidden + random.normal(0, 2, n)).round(1),
            "load": np.exp(0.4 * hidden + random.normal(0, 0.3, n)),
            "age": random.integers(18, 80, n),
            "plan": plan,
        }
    )
    return rows, (
        0.4 * (rows.temp - 21) + 1.2 * (plan == "pro") - 0.02 * (rows.age - 45)
    ).to_numpy()


def outcomes(log_odds, seed=0):
    return (np.random.default_rng(seed).logistic(size=len(log_odds)) < log_odds).astype(int)


def linear_model(rows, y, last=None):
    columns = make_column_transformer(
        (StandardScaler(), NUMBERS), (OneHotEncoder(handle_unknown="ignore"), ["plan"])
    )
    return make_pipeline(columns, last or LogisticRegression()).fit(rows, y)


class Domains(NamedTuple):
    """`target` is `clean` with its temperature in Fahrenheit."""

    source: pd.DataFrame
    y_source: np.ndarray
    target: pd.DataFrame
    clean: pd.DataFrame
    y_target: np.ndarray
    model: object


def make_domains(n=1500):
    source, source_odds = population(n, 1)
    clean, target_odds = population(n, 2, plans=(0.4, 0.35, 0.25))
    y_source = outcomes(source_odds, 3)
    target = clean.assign(temp=clean.temp * 1.8 + 32)
    model = linear_model(source, y_source)
    return Domains(source, y_source, target, clean, outcomes(target_odds, 4), model)
