"""The saved format: a versioned, checksummed JSON envelope around a `Value`.

The fields of every `Value` are the format. Add one only with a default. Defaults are not written,
so changing one, like renaming or removing a field, needs a new version and a migration.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from sourceward._atomic import FilePath, write_text
from sourceward._errors import InputError

FORMAT_VERSION = 1
MAX_BYTES = 256 * 2**20

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Value(msgspec.Struct, frozen=True, dict=True, eq=False, omit_defaults=True):
    """An immutable value that can be saved. `__post_init__` checks what types cannot say."""


def require(condition: object, problem: str) -> None:
    """An invariant of a `Value`; on loading, a breach is reported as damage."""
    if not condition:
        raise ValueError(problem)


def save(path: FilePath, kind: str, value: Value) -> None:
    content = msgspec.to_builtins(value, enc_hook=_plain)
    body = _canonical(content)
    if len(body) > MAX_BYTES:
        raise InputError(
            f"This {kind} would take {len(body) >> 20:,} MB; the limit is {MAX_BYTES >> 20} MB. "
            "Use fewer columns."
        )
    write_text(
        path,
        f'{{"format":"sourceward","version":{FORMAT_VERSION},"kind":"{kind}",'
        f'"sha256":"{_digest(body)}",\n"content":{body}}}\n',
    )


def is_saved(path: FilePath) -> bool:
    """Whether a file is one of ours, judged by its opening alone."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return b'"format":"sourceward"' in b"".join(file.read(200).split())


def load(path: FilePath, kinds: Mapping[str, type[Value]]) -> Any:
    file = Path(path)
    if not file.is_file():
        raise InputError(f"There is no file {path}.")
    if file.stat().st_size > MAX_BYTES + 1024:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for a saved file.")
    damaged = f"{path} is damaged, or was not saved by sourceward"
    try:
        envelope = msgspec.json.decode(file.read_bytes(), type=_Header)
        require(envelope.format == "sourceward" and envelope.version >= 1, "unknown format")
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(f"{damaged} ({error}). Restore it or fit again.") from error
    if envelope.version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {envelope.version}, from a newer sourceward; this one "
            f"reads up to version {FORMAT_VERSION}. Upgrade sourceward."
        )
    if envelope.kind not in kinds:
        raise InputError(f"{path} holds a saved {envelope.kind!r}; expected {' or '.join(kinds)}.")
    try:
        content = json.loads(bytes(envelope.content))
        require(_digest(_canonical(content)) == envelope.sha256, "its checksum does not match")
        return msgspec.convert(content, kinds[envelope.kind], dec_hook=_array)
    except (ValueError, RecursionError, OverflowError, msgspec.MsgspecError) as error:
        raise InputError(f"{damaged} ({error}). Restore it or fit again.") from error


class _Header(msgspec.Struct):
    format: str
    version: int
    kind: str = ""
    sha256: str = ""
    content: msgspec.Raw = msgspec.Raw(b"null")


def _plain(value: Any) -> Any:
    return str.__str__(value) if isinstance(value, str) else value.tolist()


def _canonical(content: Any) -> str:
    # The standard library's spelling of floats is stable, so checksums outlive upgrades.
    return json.dumps(content, separators=(",", ":"), sort_keys=True, allow_nan=False)


def _digest(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()


def _array(annotation: Any, items: Any) -> NDArray[Any]:
    if annotation == Integers:
        return np.array(msgspec.convert(items, list[int]), dtype=np.int64)
    return np.array(msgspec.convert(items, list[float]), dtype=np.float64)
