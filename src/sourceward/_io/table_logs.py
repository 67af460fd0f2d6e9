"""Folders in which only a log tells the files that count from those that were removed."""

import json
import re
from urllib.parse import unquote

from sourceward._errors import InputError
from sourceward._locations import Location, UnreachableError, parts_below

DELTA_LOG, STREAM_LOG = "_delta_log", "_spark_metadata"
_TABLES = {DELTA_LOG: "Delta table", STREAM_LOG: "Spark stream"}


def current_files(folder: Location, files: list[Location]) -> list[Location]:
    """Those of a folder's files that hold its rows."""
    if _holds(folder, STREAM_LOG):
        return _committed(folder, files)
    around = folder.resolve().parents
    for log, kind in _TABLES.items():
        tables = [parent for parent in around if _holds(parent, log)]
        if tables := tables or [found.parent for found in folder.rglob(log)]:
            raise InputError(
                f"it holds files of the {kind} {tables[0]}, among them any that were removed. "
                "Give that table's own folder."
            )
    for root in (folder, *around):
        if _holds(root, ".hoodie") or (
            _holds(root, "metadata") and any((root / "metadata").glob("*.metadata.json"))
        ):
            raise InputError(
                "it is a Hudi or Iceberg table, whose folder also holds removed files. Pass it as "
                "a Spark DataFrame, or export it as Parquet."
            )
    return files


def _committed(folder: Location, files: list[Location]) -> list[Location]:
    """A batch of a Spark stream that fails leaves its files behind, and is written again."""
    logs = {
        int(batch[1]): log
        for log in (folder / STREAM_LOG).glob("*")
        if (batch := re.fullmatch(r"(\d+)(\.compact)?", log.name))
    }
    # A compact log repeats all those before it.
    first = max((at for at, log in logs.items() if log.suffix), default=0)
    # The log holds absolute paths, but the folder may have been moved since.
    below = {parts_below(folder, file): file for file in files}
    depths = sorted(set(map(len, below)), reverse=True)
    committed: dict[Location, None] = {}
    try:
        for at in range(first, max(logs, default=-1) + 1):
            for path in _added(logs[at]):
                parts = tuple(unquote(path).split("/"))
                file = next((below[parts[-n:]] for n in depths if parts[-n:] in below), None)
                if file is None:
                    raise InputError(
                        f"its {STREAM_LOG} lists {parts[-1]}, which is not there. Restore it."
                    )
                committed[file] = None
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"its {STREAM_LOG} is damaged, or of a later version. Pass it as a Spark DataFrame."
        ) from error
    return list(committed)


def _added(log: Location) -> list[str]:
    version, _, entries = log.read_bytes().partition(b"\n")
    if version.strip() != b"v1":
        raise KeyError(version)
    return [e["path"] for e in map(json.loads, entries.splitlines()) if e["action"] == "add"]


def _holds(folder: Location, name: str) -> bool:
    try:
        return (folder / name).is_dir()
    except UnreachableError:  # Access is often granted to one folder, and not to those above it.
        return False
