"""Outputs appear whole or not at all."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sourceward._errors import InputError, WriteError
from sourceward._locations import FilePath, Location, UnreachableError, Url, locate

# These stores show an object only once its upload is complete, and cannot rename a large one.
WHOLE_UPLOADS = ("s3", "gcs")


def check_destination(destination: FilePath) -> Location:
    final = locate(destination)
    try:
        final = final.resolve()
        # A store makes its folders as they are needed, but not its buckets.
        folder = [final, *final.parents][-1] if isinstance(final, Url) else final.parent
        has_folder, is_other = True, False
        # A role may write where it may not look. Any other failure shows in the upload.
        with suppress(UnreachableError):
            has_folder = folder.is_dir()
        with suppress(UnreachableError):
            is_other = final.exists() and not final.is_file()
    except (OSError, ValueError, RuntimeError) as error:
        raise WriteError(f"Cannot write {destination}: {str(error).rstrip('.')}.") from error
    if not has_folder:
        kind = "bucket" if isinstance(final, Url) else "folder"
        raise InputError(f"Cannot write {destination}: its {kind} does not exist. Create it first.")
    if is_other:
        raise InputError(f"Cannot write {destination}: it is not a regular file. Name a file.")
    return final


def report_suffix(destination: FilePath) -> str:
    suffix = locate(destination).suffix.lower()
    if suffix not in (".html", ".htm", ".json"):
        raise InputError(f"Cannot write {destination}: end a report's name in .html or .json.")
    return suffix


def refuse_overwriting(output: FilePath, *inputs: FilePath) -> None:
    final = check_destination(output)
    for other in inputs:
        if locate(other).resolve() in (final, *final.parents):
            raise InputError(f"Writing {output} would change {other}. Choose another output.")


@contextmanager
def atomic_path(destination: FilePath) -> Iterator[Path]:
    """Yield a hidden path that replaces `destination` only if the block succeeds."""
    final = check_destination(destination)
    try:
        with _uploading(final) if isinstance(final, Url) else _replacing(final) as unfinished:
            yield unfinished
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise WriteError(
            f"Cannot write {destination}, which is left as it was: {cause}."
        ) from error


def _hidden_name(final: Location) -> str:
    # Shortened, since the destination's own name may be as long as a name can be.
    return f".{final.name[:50]}.{secrets.token_hex(4)}.partial"


@contextmanager
def _replacing(final: Path) -> Iterator[Path]:
    unfinished = final.with_name(_hidden_name(final))
    try:
        yield unfinished
        with unfinished.open("r+b") as written:
            os.fsync(written.fileno())
        if final.exists():
            unfinished.chmod(final.stat().st_mode)
        unfinished.replace(final)
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def _uploading(final: Url) -> Iterator[Path]:
    """Through a local file, since Arrow completes an upload even when the work is cut short."""
    from pyarrow.fs import copy_files

    store, target = final.store, str(final.path)
    with tempfile.TemporaryDirectory() as folder:
        yield (whole := Path(folder, "output"))
        if store.type_name in WHOLE_UPLOADS:
            copy_files(str(whole), target, destination_filesystem=store)
            return
        hidden = str(final.path.with_name(_hidden_name(final)))
        try:
            copy_files(str(whole), hidden, destination_filesystem=store)
            store.move(hidden, target)
        except BaseException:
            with suppress(OSError):
                store.delete_file(hidden)
            raise


def write_text(destination: FilePath, text: str) -> None:
    with atomic_path(destination) as path:
        path.write_text(text, encoding="utf-8")
