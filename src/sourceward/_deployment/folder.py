"""A deployment's files, and how an update replaces them all at once.

No file that the state names is ever changed. An update writes new files beside those, replaces
`deployment.json`, and only then deletes what is no longer named. So after a kill or a full disk
the folder is as it was before, or as it is after.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from sourceward._deployment.state import State, Step
from sourceward._errors import InputError
from sourceward._locations import atomic_path
from sourceward._runtime import saving
from sourceward._runtime.fitted import Fitted

STATE, IN_SERVICE, SOURCE = "deployment.json", "adapter.json", "source.parquet"
# Files in these are deleted once the state no longer names them.
STORES = "rows", "labels", "stretches"
WAITED_SECONDS = 600
REMEMBERED_ADAPTERS = 16


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._adapters: dict[Any, Fitted] = {}

    def make(self) -> None:
        for name in (*STORES, "adapters", "log"):
            (self.path / name).mkdir()

    def state(self) -> State:
        if not (self.path / STATE).is_file():
            raise InputError(f"{self.path} is not a deployment. Make one with Deployment.create.")
        found: State = saving.load(self.path / STATE, {"deployment": State})
        return found

    def step(self, number: int) -> Step:
        found: Step = saving.load(self.path / "log" / f"{number:06}.json", {"step": Step})
        return found

    def version(self, number: int) -> Fitted:
        return self.adapter(version_name(number))

    def adapter(self, name: str) -> Fitted:
        """An update that was cut short may have left another under a version's name."""
        with suppress(OSError):  # `load` says what is wrong.
            about = (self.path / name).stat()
            if found := self._adapters.get((name, about.st_ino, about.st_mtime_ns)):
                return found
        return self._remember(name, saving.load(self.path / name, {"adapter": Fitted}))

    def put_adapter(self, name: str, fitted: Fitted) -> str:
        saving.save(self.path / name, "adapter", fitted)
        self._remember(name, fitted)
        return name

    def _remember(self, name: str, fitted: Fitted) -> Fitted:
        about = (self.path / name).stat()
        self._adapters = dict(list(self._adapters.items())[1 - REMEMBERED_ADAPTERS :])
        self._adapters[name, about.st_ino, about.st_mtime_ns] = fitted
        return fitted

    def table(self, name: str, columns: list[str] | None = None) -> Any:
        try:
            with pq.ParquetFile(self.path / name, page_checksum_verification=True) as file:
                return file.read(columns, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"{self.path / name} is lost or damaged ({error}). Restore it."
            ) from error

    def put_table(self, name: str, table: Any) -> str:
        with atomic_path(self.path / name) as path:
            pq.write_table(table, path, write_page_checksum=True, write_statistics=False)
        return name

    @contextmanager
    def locked(self) -> Iterator[State]:
        """For the one writer. Whatever it leaves unnamed is deleted, even if it fails."""
        self.state()
        lock = FileLock(self.path / ".lock", timeout=WAITED_SECONDS)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another update of {self.path} has run for over {WAITED_SECONDS // 60} minutes. "
                "Try again once it has ended."
            ) from None
        try:
            yield self.state()
        finally:
            try:
                self._tidy(self.state())
            finally:
                lock.release()

    def commit(self, state: State, step: Step | None) -> None:
        if step:
            saving.save(self.path / "log" / f"{step.number:06}.json", "step", step)
        for name in (*STORES, "adapters", "log"):
            _flush(self.path / name)
        saving.save(self.path / STATE, "deployment", state)
        _flush(self.path)

    def publish(self, fitted: Fitted) -> None:
        """For programs that only serve, and know nothing of the rest of the folder."""
        if saving.saved_checksum(self.path / IN_SERVICE) != saving.checksum(fitted):
            saving.save(self.path / IN_SERVICE, "adapter", fitted)

    def _tidy(self, state: State) -> None:
        named = {state.stretch, state.waiting}
        named.update(name for own in state.batches for name in (own.rows, own.labels, own.stretch))
        stored = (path for store in STORES for path in (self.path / store).iterdir())
        unfinished = (
            path for at in ("", "adapters/", "log/") for path in self.path.glob(f"{at}.*.partial")
        )
        for path in (*stored, *unfinished):
            if f"{path.parent.name}/{path.name}" not in named and path.is_file():
                path.unlink()


def version_name(number: int) -> str:
    return f"adapters/{number:04}.json"


def new_name(store: str, number: int, suffix: str = "parquet") -> str:
    return f"{store}/{number:06}-{secrets.token_hex(4)}.{suffix}"


def _flush(folder: Path) -> None:
    """So that a power cut cannot keep the state and lose the names of its files."""
    with suppress(OSError):  # Windows opens no folder, and needs no flush.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
