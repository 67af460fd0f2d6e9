"""FeatureAbsenceClassifier's time beside LogisticRegression's, and its memory at a million rows."""

import resource
import time
import warnings

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.linear_model import LogisticRegression

import sourceward as sw
from benchmarks.common import print_table


def sparse_rows(n_rows, width, per_row, random):
    """Word-like rows: each has one feature from each band of columns, early ones more often."""
    band = width // per_row
    indices = (random.random((n_rows, per_row), np.float32) ** 2 * band).astype(np.int32)
    indices += np.arange(per_row, dtype=np.int32) * band
    starts = np.arange(0, n_rows * per_row + 1, per_row, dtype=np.int32)
    return scipy.sparse.csr_array((np.ones(indices.size), indices.ravel(), starts), (n_rows, width))


def compare(source, target, n_classes, random, repeats):
    margins = source @ random.normal(0, 0.3, (source.shape[1], n_classes))
    y = (margins + random.gumbel(size=margins.shape)).argmax(axis=1)
    cells = target.data if scipy.sparse.issparse(target) else target
    rates = random.random(source.shape[1]) * 0.8
    cells *= random.random(cells.shape, np.float32) > (
        rates[target.indices] if cells is not target else rates
    )

    def seconds(fit):
        times = []
        for _ in range(repeats):
            started = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                fit()
            times.append(time.perf_counter() - started)
        return min(times)

    ours = seconds(lambda: sw.FeatureAbsenceClassifier().fit(source, y, X_target=target))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    theirs = seconds(lambda: LogisticRegression().fit(source, y))
    return {
        "ours, s": ours,
        "scikit-learn, s": theirs,
        "ratio": ours / theirs,
        "peak so far, GB": peak,
    }


def main():
    random, results = np.random.default_rng(0), {}
    for n_classes in (2, 5):
        dense = random.normal(size=(2, 100_000, 50))
        results[f"dense 100,000 x 50, {n_classes} classes"] = compare(*dense, n_classes, random, 3)
        words = (sparse_rows(100_000, 20_000, 50, random) for _ in range(2))
        results[f"sparse 100,000 x 20,000, {n_classes} classes"] = compare(
            *words, n_classes, random, 1
        )
    words = (sparse_rows(1_000_000, 100_000, 50, random) for _ in range(2))
    results["sparse 1,000,000 x 100,000, 2 classes"] = compare(*words, 2, random, 1)
    print_table(pd.DataFrame(results).T, 2)


if __name__ == "__main__":
    main()
