"""The saved format: a versioned, checksummed JSON envelope around a `Value`.

The latest version is the fields of the values themselves, without their defaults. It is the only
one that is written. Files of earlier versions are migrated as they are read.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from sourceward._errors import InputError
from sourceward._locations import FilePath, check_destination, locate, size_of, write_text
from sourceward._runtime.steps import step_kinds
from sourceward._runtime.version1 import upgraded
from sourceward._value import Integers, Value, plain, require

FORMAT_VERSION = 3
MAX_BYTES = 256 * 2**20


def save(path: FilePath, kind: str, value: Value) -> None:
    refuse_replacing(path, kind)
    body = _canonical(msgspec.to_builtins(value, enc_hook=plain))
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


def checksum(value: Value) -> str:
    """The one in its file."""
    return _digest(_canonical(msgspec.to_builtins(value, enc_hook=plain)))


def is_saved(path: FilePath) -> bool:
    return saved_kind(path) is not None


def refuse_replacing(path: FilePath, kind: str) -> None:
    """A file of another kind is data, a model or another result, and was named by mistake."""
    file, saved = check_destination(path), saved_kind(path)
    is_foreign = saved is None and file.suffix.lower() not in ("", ".json", ".html", ".htm")
    if saved not in (None, kind) or (is_foreign and file.is_file() and size_of(file)):
        holds = f"a saved {saved}" if saved else "other data"
        raise InputError(
            f"{path} holds {holds}, which this {kind} would replace. Choose another path, or "
            "delete that file first."
        )


def saved_checksum(path: FilePath) -> str | None:
    found = re.search(rb'"sha256":"(\w+)"', _opening(path))
    return found[1].decode() if found else None


def _opening(path: FilePath) -> bytes:
    if not (location := locate(path)).is_file():
        return b""
    with location.open("rb") as file:
        return b"".join(file.read(200).split())


def saved_kind(path: FilePath) -> str | None:
    """If the file is one of ours, judged by its opening alone."""
    opening = _opening(path)
    kind = re.search(rb'"kind":"(\w+)"', opening)
    return (kind[1].decode() if kind else "file") if b'"format":"sourceward"' in opening else None


def load(path: FilePath, kinds: Mapping[str, type[Value]]) -> Any:
    file = locate(path)
    if not file.is_file():
        raise InputError(f"There is no file {path}.")
    if size_of(file) > MAX_BYTES + 1024:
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
        content = json.loads(bytes(envelope.content))
        require(_digest(_canonical(content)) == envelope.sha256, "its checksum does not match")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{damaged} ({error}). Restore it or fit again.") from error
    # The content is as it was written, so what cannot be read now is not damage.
    try:
        msgspec.json.decode(text, type=_StrictHeader)
        if envelope.version == 1:
            content = upgraded(envelope.kind, content)
        if envelope.kind == "adapter":
            _decode_steps(content)
        return msgspec.convert(content, kinds[envelope.kind], dec_hook=_array)
    except (ValueError, RecursionError, OverflowError, msgspec.MsgspecError) as error:
        raise InputError(
            f"{path} holds something that this sourceward does not know, and so cannot serve "
            f"({error}). Upgrade sourceward, or fit again."
        ) from error


class _Header(msgspec.Struct):
    format: str
    version: int
    kind: str = ""
    sha256: str = ""
    content: msgspec.Raw = msgspec.Raw(b"null")


class _StrictHeader(_Header, forbid_unknown_fields=True):
    """Read second, so that a later version is named as that, whatever its envelope holds."""


def _decode_steps(content: Any) -> None:
    """Each kind of step is found by its tag, so that a new one needs no change here."""
    plan: Any = msgspec.convert(content, dict[str, Any]).get("plan")
    sites = plan.get("sites") if isinstance(plan, dict) else None
    routes = msgspec.convert(sites, dict[str, Any]).get("routes", ()) if sites else ()
    for holder in (h for h in (plan, *msgspec.convert(routes, list)) if isinstance(h, dict)):
        for field, kinds in ((f, k) for f, k in step_kinds().items() if f in holder):
            steps = msgspec.convert(holder[field], list[dict[str, Any]])
            for tag in (str(step.get("step")) for step in steps):
                require(tag in kinds, f"unknown step `{tag}`")
            holder[field] = [msgspec.convert(s, kinds[s["step"]], dec_hook=_array) for s in steps]


def _canonical(content: Any) -> str:
    # The standard library's spelling of floats is stable, so checksums outlive upgrades.
    return json.dumps(content, separators=(",", ":"), sort_keys=True, allow_nan=False)


def _digest(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()


def _array(annotation: Any, items: Any) -> NDArray[Any]:
    if annotation == Integers:
        return np.array(msgspec.convert(items, list[int]), dtype=np.int64)
    return np.array(msgspec.convert(items, list[float]), dtype=np.float64)
