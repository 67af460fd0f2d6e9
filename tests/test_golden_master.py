"""What `auto` decides and gains on small real pairs, so that no change to it goes unseen.

After a change that is meant, run `python -m tests.test_golden_master DATA` and review the diff.
"""

import functools
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import sourceward as sw
from benchmarks.shift_cases import Case, load_table
from sourceward.repairs import Convert

PINNED = Path(__file__).parent / "golden_master.json"
PAIRS = {
    "heart_disease": ("cleveland", "hungary"),
    "hotel_bookings": ("City Hotel", "Resort Hotel"),
    "weather_aus": ("Sydney", "Perth"),
    "bank_marketing": ("2009", "2010"),
    "software_defects": ("xalan-2.6", "poi-3.0"),
    "gas_sensor_drift": ("1", "2"),
    "air_quality": ("2004Q2", "2005Q1"),
    "wine_quality": ("white", "red"),
}
SETTINGS = ["no labels", "units", "renamed", "200 labels"]
ROWS = 2_000
# Other versions of LightGBM and BLAS move a gain by less than this.
TOLERANCE = 0.002


@functools.cache
def small_case(data, name):
    rows, domain, entry = load_table(data, name)
    random = np.random.RandomState(0)
    old, new = (random.permutation(np.flatnonzero(domain == d))[:ROWS] for d in PAIRS[name])
    return Case(name, entry["task"], *map(rows.take, (old, *np.array_split(new, 2))))


def described(repair):
    """Its kind, and a conversion's constants."""
    constants = [repair.scale, repair.offset] if isinstance(repair, Convert) else []
    return [type(repair).__name__, *(float(f"{constant:.4g}") for constant in constants)]


def outcome(data, name, setting):
    clean = small_case(data, name)
    case = clean.with_fault(setting) if setting in ("units", "renamed") else clean
    if case is None:
        return None
    model, labelled = clean.frozen_trees, case.offered.take(slice(200))
    labeled = (labelled.X, labelled.y) if setting == "200 labels" else None
    with warnings.catch_warnings(action="ignore"):
        adapted = sw.adapt(model, case.source.X, case.offered.X, labeled=labeled)
    decisions = {
        "repairs": {
            column: list(map(described, chain)) for column, chain in sorted(adapted.repairs.items())
        },
        "suggested": sorted(adapted.suggestions),
        "corrected": adapted.changes_output,
        "model_calls": adapted.model_calls,
    }
    figures = {"gain": case.score(adapted) - case.score(model)}
    if adapted.evidence.interval:
        figures |= dict(zip(("low", "high"), adapted.evidence.interval, strict=True))
    return {"decisions": decisions, "figures": {k: round(v, 4) for k, v in figures.items()}}


@pytest.mark.parametrize("name", PAIRS)
def test_auto_decides_and_gains_as_pinned(shared_data, name):
    pinned = json.loads(PINNED.read_text())[name]
    for setting, expected in pinned.items():
        found = outcome(shared_data, name, setting)
        assert found["decisions"] == expected["decisions"], setting
        assert found["figures"] == pytest.approx(expected["figures"], abs=TOLERANCE), setting


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    outcomes = {
        name: {setting: found for setting in SETTINGS if (found := outcome(folder, name, setting))}
        for name in PAIRS
    }
    PINNED.write_text(json.dumps(outcomes, indent=1, ensure_ascii=False) + "\n")
