"""What `auto` wins back between two published editions of one table.

A model is frozen on the first edition. Half of the second is offered, in each of several ways, and
the other half is scored by ROC AUC, accuracy or R2.
"""

import json
import warnings

import lightgbm
import numpy as np
import pandas as pd
from sklearn import metrics

import sourceward as sw
from benchmarks.common import arguments, print_table

LABELS, PAIRS = 200, 40


def readable(rows, source):
    """With a missing cell wherever the model could not read one."""
    columns = {}
    for name, cells in rows[list(source)].astype(object).items():
        if source[name].dtype == "category":
            levels = {str(level).removesuffix(".0"): level for level in source[name].cat.categories}
            cells = cells.map(lambda cell, known=levels: known.get(str(cell).removesuffix(".0")))
        else:
            cells = pd.to_numeric(cells, errors="coerce")
        columns[name] = cells.astype(source[name].dtype)
    return pd.DataFrame(columns)


def run(folder, entry):
    source, target, truth = (
        pd.read_parquet(folder / f"{entry['name']}_{part}.parquet")
        for part in ("source", "target", "truth")
    )
    y_source, y = source.pop(entry["label"]), target.pop(entry["label"])
    source = source.astype({c: "category" if c in entry["categorical"] else float for c in source})
    published, target, task = target, target.rename(columns=entry["renames"]), entry["task"]
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    model = kind(n_estimators=80, num_leaves=15, learning_rate=0.08, verbose=-1, n_jobs=1)
    model.fit(source, y_source)
    offered, scored = np.array_split(np.random.default_rng(0).permutation(len(target)), 2)

    def score(scorer, rows):
        rows, outcomes = rows.iloc[scored], y.iloc[scored]
        if task == "binary":
            return metrics.roc_auc_score(outcomes, scorer.predict_proba(rows)[:, 1])
        measure = metrics.accuracy_score if task == "multiclass" else metrics.r2_score
        return max(measure(outcomes, scorer.predict(rows)), -1.0)

    frozen, undone = (score(model, readable(rows, source)) for rows in (target, truth))

    def recovered(rows, accepts=False, **given):
        def fit(**more):
            return sw.adapt(model, source, rows.iloc[offered], **given, **more)

        try:
            adapted = fit()
            repairs = adapted.repairs | adapted.suggestions
        except sw.SourcewardError as error:
            if not (accepts and (repairs := error.suggestions)):
                return np.nan
        adapted = fit(repairs=repairs) if accepts else adapted
        return np.clip((score(adapted, rows) - frozen) / (undone - frozen), -1, 1)

    old = np.r_[offered[-PAIRS // 10 :], offered[PAIRS // 10 : PAIRS]]
    return {
        "frozen": frozen,
        "undone": undone,
        "names matched": recovered(target),
        "as published": recovered(published),
        "all accepted": recovered(published, accepts=True),
        "labels": recovered(
            target, labeled=(target.iloc[offered[:LABELS]], y.iloc[offered[:LABELS]])
        ),
        "pairs": recovered(published, paired=(truth.iloc[old], published.iloc[offered[:PAIRS]])),
    }


def main():
    folder = arguments(__doc__).parse_args().data / "feeds"
    with warnings.catch_warnings(action="ignore"):
        entries = json.loads((folder / "manifest.json").read_text())
        table = pd.DataFrame({entry["name"]: run(folder, entry) for entry in entries}).T
    table.loc["mean, with 0 for a refusal"] = table.iloc[:, 2:].fillna(0).mean()
    print_table(table, 3)


if __name__ == "__main__":
    main()
