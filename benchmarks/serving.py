"""Scoring with a labelled adapter, end to end, beside the bare model."""

import timeit
import warnings
from functools import partial

import numpy as np
import pandas as pd
import xgboost

import sourceward as sw
from benchmarks.common import arguments, print_table
from benchmarks.shift_cases import cases

LABELS, TURNS, FITS = 1_000, 40, 5


def least_times(jobs, count=TURNS):
    """In milliseconds. The jobs take turns, so that a busy moment of the machine slows them all."""
    turns = [[timeit.timeit(job, number=1) for job in jobs.values()] for _ in range(count)]
    return dict(zip(jobs, 1e3 * np.min(turns, axis=0), strict=True))


def measured(case, train):
    model = train()
    known = case.offered.take(np.arange(LABELS))
    fit = partial(sw.adapt, model, case.source.X, case.offered.X, labeled=(known.X, known.y))
    adapted, batch, row = fit(), case.scored.X, case.scored.X[:1]
    assert adapted.changes_output
    found = least_times(
        {
            "batch, bare": partial(model.predict_proba, batch),
            "batch": partial(adapted.predict_proba, batch),
            "one-row frame, bare": partial(model.predict_proba, row),
            "one-row frame": partial(adapted.predict_proba, row),
            "dict": partial(adapted.predict_proba, row.iloc[0].to_dict()),
        }
    )
    return found | least_times({"training": train, "adapt": fit}, FITS)


def main():
    options = arguments(__doc__).parse_args()
    warnings.simplefilter("ignore", sw.SourcewardWarning)
    case = next(c for c in cases(options.data, "listed", "binary") if c.name.startswith("hotel"))
    boosted = xgboost.XGBClassifier(n_estimators=80, max_depth=4, enable_categorical=True, n_jobs=1)
    models = {
        "LightGBM": partial(case.trees, case.source),
        "XGBoost": partial(boosted.fit, case.source.X, case.source.y),
    }
    print(f"{case.name}: milliseconds, for a batch of {case.scored.X.shape}")
    print_table(pd.DataFrame({name: measured(case, train) for name, train in models.items()}), 2)


if __name__ == "__main__":
    main()
