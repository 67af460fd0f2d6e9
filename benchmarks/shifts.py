"""What adapting gains over the frozen model on real shifts, beside retraining."""

import numpy as np
import pandas as pd

import sourceward as sw
from benchmarks.common import arguments, cached, print_table
from benchmarks.shift_cases import NOTICEABLE, Rows, cases

RETRAINING_WEIGHT = 5.0
METHODS = {
    "auto": {},
    "inputs only": {"inputs_only": True},
    "all": {"strategy": "all"},
    "greedy": {"strategy": "greedy"},
    "source labels": None,
    "retrained": None,
}


def run(clean, options, method, draw):
    case = clean.with_fault(options.fault) if options.fault else clean
    if case is None:
        return None
    model = clean.frozen_trees if options.model == "trees" else clean.frozen_linear
    frozen = case.score(model)
    at = np.random.default_rng(draw).permutation(len(case.offered.y))[: options.labels]
    labelled = case.offered.take(at)
    if method == "no fault":
        return {"gain": clean.score(model) - frozen}
    if method == "retrained":
        both = Rows(pd.concat([case.source.X, labelled.X]), np.r_[case.source.y, labelled.y])
        weights = np.r_[np.ones(len(case.source.y)), np.full(len(at), RETRAINING_WEIGHT)]
        return {"gain": case.score(case.trees(both, weights)) - frozen}
    labeled = (labelled.X, labelled.y) if options.labels else None
    settings = {"source_labels": case.source.y} if method == "source labels" else METHODS[method]
    adapted = sw.adapt(model, case.source.X, case.offered.X, labeled=labeled, **settings)
    gain, interval = case.score(adapted) - frozen, adapted.evidence.interval
    covered = interval and float(interval[0] - 1e-9 <= gain <= interval[1] + 1e-9)
    return {
        "gain": gain,
        "covered": covered,
        "changed": float(bool(adapted.adapted_columns or adapted.changes_output)),
    }


def main():
    parser = arguments(__doc__)
    parser.add_argument(
        "--pairs", choices=["listed", "reversed", "unlisted", "none"], default="listed"
    )
    parser.add_argument("--task", choices=["binary", "multiclass", "regression"], default="binary")
    parser.add_argument("--model", choices=["trees", "linear"], default="trees")
    parser.add_argument("--labels", type=int, default=0)
    parser.add_argument("--draws", type=int, default=3, help="of the labelled rows")
    parser.add_argument("--fault", choices=["units", "recalibrated", "renamed"])
    parser.add_argument("--methods", nargs="+", choices=METHODS)
    options = parser.parse_args()
    methods = options.methods or ["auto", "retrained" if options.labels else "all"]
    setting = f"shifts {options.pairs} {options.model} {options.labels} {options.fault}"

    runs = []
    for case in cases(options.data, options.pairs, options.task):
        for method in methods + ["no fault"] * bool(options.fault):
            for draw in range(options.draws if options.labels else 1):
                key = f"{setting} {case.name} {method} {draw}"
                if result := cached(options.cache, key, run, case, options, method, draw):
                    runs.append(
                        {
                            "pair": case.name,
                            "method": method,
                            "covered": None,
                            "changed": None,
                            **result,
                        }
                    )
    table = pd.DataFrame(runs).astype({"covered": float, "changed": float})
    by_pair = table.pivot_table("gain", "pair", "method", sort=False)
    by_method = table.assign(harmed=table.gain < -NOTICEABLE).groupby("method")
    print_table(by_pair, 3)
    summary = {
        "pairs": by_pair.count(),
        "mean gain": by_pair.mean(),
        "worst": by_pair.min(),
        "pairs harmed": (by_pair < -NOTICEABLE).sum(),
        "runs harmed": by_method.harmed.mean(),
        "runs changed": by_method.changed.mean(),
        "intervals": by_method.covered.count(),
        "coverage": by_method.covered.mean(),
    }
    print_table(pd.DataFrame(summary))


if __name__ == "__main__":
    main()
