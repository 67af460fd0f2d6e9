"""The Amazon reviews of the transport paper's section 4.2, as mSDA features."""

from itertools import permutations
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.sparse
from sklearn.datasets import load_svmlight_file
from sklearn.svm import LinearSVC

DOMAINS = ("books", "dvd", "elec", "kitchen")
PAIRS = list(permutations(DOMAINS, 2))
PARTS = [f"{domain}_{half}" for domain in DOMAINS for half in ("train", "test")]


def pair_name(source, target):
    return f"{source[0].upper()}<-{target[0].upper()}"


def word_counts(data: Path):
    return {
        part: load_svmlight_file(
            str(data / "amazon" / f"{part}.svmlight.gz"), n_features=5000, zero_based=True
        )
        for part in PARTS
    }


def msda(rows, layers=5, noise=0.5, ridge=1e-5):
    """The last layer of a marginalised stacked denoising autoencoder."""
    width = rows.shape[1]
    survival = np.r_[np.full(width, 1 - noise), 1.0]
    for _ in range(layers):
        rows = np.c_[rows, np.ones(len(rows))]
        scatter = rows.T @ rows
        corrupted = scatter * np.outer(survival, survival)
        np.fill_diagonal(corrupted, survival * scatter.diagonal() + np.r_[np.full(width, ridge), 0])
        weights = scipy.linalg.solve(corrupted, (scatter[:width] * survival).T, assume_a="pos")
        rows = np.tanh(rows @ weights)
    return rows


def features(data: Path, width: int, cache: Path):
    """Each part's (features, labels). The autoencoder is fitted on all reviews, once."""
    counts = word_counts(data)
    stored = cache / f"msda_{width}.npy"
    if not stored.exists():
        words = scipy.sparse.vstack([rows for rows, _ in counts.values()])[:, :width]
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = stored.with_suffix(".part.npy")
        np.save(unfinished, msda(words.toarray()))
        unfinished.replace(stored)
    ends = np.cumsum([len(y) for _, y in counts.values()])
    blocks = np.split(np.load(stored, mmap_mode="r"), ends[:-1])
    return {
        part: (np.asarray(rows), counts[part][1]) for part, rows in zip(PARTS, blocks, strict=True)
    }


def published_svm(data: Path, domain: str, width: int):
    """The authors' linear SVM for one source domain."""
    weights = np.load(data / "amazon" / "svm_weights.npz")
    model = LinearSVC()
    model.coef_ = weights[f"{domain}_{width}_coef"].reshape(1, width)
    model.intercept_ = weights[f"{domain}_{width}_intercept"].reshape(1)
    model.classes_ = np.array([-1.0, 1.0])
    model.n_features_in_ = width
    return model
