"""A made-up stream of loans, for the tests of deployments."""

import numpy as np
import pandas as pd

import sourceward as sw
from tests.feeds import SOURCE, loans, risk

SIZE = 600


def batch(day, size=SIZE, **changes):
    return loans(size, 100 + day).assign(id=np.arange(size) + day * 10**6, day=day, **changes)


def in_cents(rows):
    return rows.assign(income=rows.income * 100)


def outcomes(day, size=SIZE, shift=0.0):
    """With no `shift` of the log odds, the model is right."""
    rows = batch(day, size)
    odds = np.exp(shift) * risk(rows) / (1 - risk(rows))
    is_bad = np.random.default_rng(day).random(size) < odds / (1 + odds)
    return pd.DataFrame({"id": rows.id, "bad": is_bad * 1})


def created(folder, model=risk, **settings):
    return sw.Deployment.create(folder / "live", model, SOURCE, key="id", time="day", **settings)


def contents(live):
    files = (path for path in live.path.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(live.path)): path.read_bytes() for path in files}
