"""The saved format: a versioned, checksummed JSON envelope around a `Value`.

The fields of every `Value` are the format. A new one needs a default and a `Since` mark. Defaults
are not written, so a file takes the lowest version that has all the fields that it uses. Changing a
default, like renaming or removing a field, needs a migration.
"""

import functools
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from sourceward._atomic import FilePath, check_path, write_text
from sourceward._errors import InputError

FORMAT_VERSION = 2
MAX_BYTES = 256 * 2**20

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


class Since(NamedTuple):
    """In a field's `Annotated` type: the format version that added it."""

    version: int


class Value(
    msgspec.Struct, frozen=True, dict=True, eq=False, omit_defaults=True, forbid_unknown_fields=True
):
    """An immutable value that can be saved. `__post_init__` checks what types cannot say."""


def require(condition: object, problem: str) -> None:
    """An invariant of a `Value`; on loading, a breach is reported as damage."""
    if not condition:
        raise ValueError(problem)


def values_in(node: Any) -> Iterator[Value]:
    """A value and all those inside it."""
    if isinstance(node, Value):
        yield node
        node = msgspec.structs.astuple(node)
    for child in node if isinstance(node, tuple) else ():
        if isinstance(child, Value | tuple):
            yield from values_in(child)


def version_of(value: Value) -> int:
    used = (
        version
        for part in values_in(value)
        for name, default, version in _later_fields(type(part))
        if getattr(part, name) != default
    )
    return max(used, default=1)


@functools.cache
def _later_fields(kind: type[Value]) -> list[tuple[str, Any, int]]:
    hints = get_type_hints(kind, include_extras=True)
    return [
        (field.name, field.default, mark.version)
        for field in msgspec.structs.fields(kind)
        for mark in getattr(hints[field.name], "__metadata__", ())
        if isinstance(mark, Since)
    ]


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
        f'{{"format":"sourceward","version":{version_of(value)},"kind":"{kind}",'
        f'"sha256":"{_digest(body)}",\n"content":{body}}}\n',
    )


def is_saved(path: FilePath) -> bool:
    """Whether a file is one of ours, judged by its opening alone."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return b'"format":"sourceward"' in b"".join(file.read(200).split())


def load(path: FilePath, kinds: Mapping[str, type[Value]]) -> Any:
    file = check_path(path)
    if not file.is_file():
        raise InputError(f"There is no file {path}.")
    if file.stat().st_size > MAX_BYTES + 1024:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for a saved file.")
    damaged = f"{path} is damaged, or was not saved by sourceward"
    try:
        text = file.read_bytes()
        envelope = msgspec.json.decode(text, type=_Header)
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
        msgspec.json.decode(text, type=_StrictHeader)
        content = json.loads(bytes(envelope.content))
        require(_digest(_canonical(content)) == envelope.sha256, "its checksum does not match")
        value = msgspec.convert(content, kinds[envelope.kind], dec_hook=_array)
        require(version_of(value) <= envelope.version, "it holds fields of a later version")
    except (ValueError, RecursionError, OverflowError, msgspec.MsgspecError) as error:
        if "unknown field" in str(error):
            raise InputError(
                f"{path} holds something that this sourceward does not know, and so cannot serve "
                f"({error}). Upgrade sourceward, or fit again."
            ) from error
        raise InputError(f"{damaged} ({error}). Restore it or fit again.") from error
    return value


class _Header(msgspec.Struct):
    format: str
    version: int
    kind: str = ""
    sha256: str = ""
    content: msgspec.Raw = msgspec.Raw(b"null")


class _StrictHeader(_Header, forbid_unknown_fields=True):
    """Read second, so that a later version is named as that, whatever its envelope holds."""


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
