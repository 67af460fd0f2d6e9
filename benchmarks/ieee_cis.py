"""Kaggle's IEEE-CIS fraud files, prepared as in the transport paper's section 4.1."""

import re

import pandas as pd

from benchmarks.shift_cases import Rows

MOST_MISSING = 0.01
# The competition's data page lists these as categorical, although many hold numbers.
CATEGORICAL = r"ProductCD|card\d|addr\d|[PR]_emaildomain|M\d|DeviceInfo|id_(1[2-9]|[23]\d)"


def domains(folder):
    """(mobile, desktop) transactions, from train_transaction.csv and train_identity.csv."""
    table = pd.read_csv(folder / "train_transaction.csv").merge(
        pd.read_csv(folder / "train_identity.csv"), on="TransactionID"
    )
    table = table[table.DeviceType.notna()].drop(columns="TransactionID")
    table = table.loc[:, table.isna().mean() <= MOST_MISSING].dropna()
    device, y = table.pop("DeviceType").to_numpy(), table.pop("isFraud").to_numpy()
    rows = Rows(
        table.astype({c: "category" if re.fullmatch(CATEGORICAL, c) else float for c in table}), y
    )
    return rows.take(device == "mobile"), rows.take(device == "desktop")
