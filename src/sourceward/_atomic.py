"""Outputs appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sourceward._errors import InputError, InputTypeError, WriteError

FilePath = str | os.PathLike[str]


def check_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"Expected the path of a file; got {type(path).__name__}.")
    return Path(path)


def check_destination(destination: FilePath) -> Path:
    check_path(destination)
    try:
        final = Path(destination).resolve()
        has_folder, is_other = final.parent.is_dir(), final.exists() and not final.is_file()
    except (OSError, ValueError, RuntimeError) as error:
        raise WriteError(f"Cannot write {destination}: {error}.") from error
    if not has_folder:
        raise InputError(f"Cannot write {destination}: its folder does not exist. Create it first.")
    if is_other:
        raise InputError(f"Cannot write {destination}: it is not a regular file. Name a file.")
    return final


def report_suffix(destination: FilePath) -> str:
    suffix = check_path(destination).suffix.lower()
    if suffix not in (".html", ".htm", ".json"):
        raise InputError(f"Cannot write {destination}: end a report's name in .html or .json.")
    return suffix


def refuse_overwriting(output: FilePath, *inputs: FilePath) -> None:
    for other in inputs:
        if check_destination(output).is_relative_to(Path(other).resolve()):
            raise InputError(f"Writing {output} would change {other}. Choose another output.")


@contextmanager
def atomic_path(destination: FilePath) -> Iterator[Path]:
    """Yield a hidden path that replaces `destination` only if the block succeeds."""
    final = check_destination(destination)
    # Shortened, since the destination's own name may be as long as a name can be.
    unfinished = final.with_name(f".{final.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        yield unfinished
        with unfinished.open("r+b") as written:
            os.fsync(written.fileno())
        if final.exists():
            unfinished.chmod(final.stat().st_mode)
        unfinished.replace(final)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise WriteError(
            f"Cannot write {destination}, which is left as it was: {cause}."
        ) from error
    finally:
        unfinished.unlink(missing_ok=True)


def write_text(destination: FilePath, text: str) -> None:
    with atomic_path(destination) as path:
        path.write_text(text, encoding="utf-8")
