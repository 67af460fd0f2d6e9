"""What the benchmarks share: their arguments, their cache and their tables."""

import argparse
import functools
import hashlib
import importlib.metadata
import json
from pathlib import Path

import pandas as pd

import sourceward


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="folder of amazon/, feeds/, shifts/, streams/ and words/",
    )
    parser.add_argument(
        "--cache", type=Path, default=Path(".cache"), help="delete it to start anew"
    )
    return parser


@functools.cache
def code_version(folders=(Path(sourceward.__file__).parent, Path(__file__).parent)) -> str:
    """Changes with the product's code, the benchmarks' code and any installed version."""
    files = sorted(
        f for folder in folders for kind in ("py", "json") for f in folder.rglob(f"*.{kind}")
    )
    installed = sorted(f"{d.name} {d.version}" for d in importlib.metadata.distributions())
    content = b"".join(file.read_bytes() for file in files) + " ".join(installed).encode()
    return hashlib.sha256(content).hexdigest()[:12]


def cached(cache: Path, key: str, compute, *inputs):
    """`compute(*inputs)`, kept on disk so that an interrupted run of the same code resumes."""
    name = key.replace("<-", "_").replace(">", "_").replace(" ", "_")
    path = cache / "results" / code_version() / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(compute(*inputs)))
        unfinished.replace(path)
    return json.loads(path.read_text())


def print_table(table: pd.DataFrame, digits: int = 4) -> None:
    """As Markdown, ready for the docs."""

    def cell(value):
        if isinstance(value, float):
            return "" if pd.isna(value) else f"{value:.{digits}f}"
        return str(value)

    rows = [["", *map(str, table.columns)], ["---"] * (table.shape[1] + 1)]
    rows += [[str(name), *map(cell, row)] for name, row in table.astype(object).iterrows()]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows), end="\n\n", flush=True)
