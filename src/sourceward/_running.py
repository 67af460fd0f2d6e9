"""How long work runs: on several threads, and with progress for whoever listens."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many cells, starting threads costs more than it saves.
THREADED_CELLS = 500_000
MAX_THREADS = 8

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def map_threaded(work: Callable[[Item], Result], items: Iterable[Item], cells: int) -> list[Result]:
    if cells < THREADED_CELLS:
        return [work(item) for item in items]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
        return list(pool.map(work, items))


def progress(message: str) -> None:
    if listener := _listener.get():
        listener(message)


@contextmanager
def progress_to(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
