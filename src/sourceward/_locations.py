"""Where a file is, on this machine or at a URL that `pyarrow.fs` opens, and how to replace it.

An output is written under another name first, so that it appears whole or not at all.
"""

import dataclasses
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from urllib.parse import quote

from sourceward._errors import InputError, InputTypeError, WriteError, without_secrets

FilePath = str | os.PathLike[str]

# These stores show an object only once its upload is complete, and cannot rename a large one.
WHOLE_UPLOADS = ("s3", "gcs")


@dataclasses.dataclass(frozen=True)
class Url:
    """A file or folder in a store, with as much of `Path`'s behaviour as is used here.

    `plain` is the URL as it was given, unless that holds credentials or options.
    """

    scheme: str
    path: PurePosixPath
    store: Any = dataclasses.field(compare=False, repr=False)
    plain: str | None = dataclasses.field(compare=False)
    listed_as_file: bool = dataclasses.field(default=False, compare=False)

    def __str__(self) -> str:
        return self.plain or f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> "Url":
        return self._at(self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def suffix(self) -> str:
        return self.path.suffix

    @property
    def parents(self) -> list["Url"]:
        return [self._at(parent) for parent in self.path.parents if parent.name]

    @property
    def parent(self) -> "Url":
        return next(iter(self.parents), self)

    def resolve(self) -> "Url":
        return self

    @property
    def parts(self) -> tuple[str, ...]:
        return self.path.parts

    def exists(self) -> bool:
        return self._info().type.name != "NotFound"

    def is_file(self) -> bool:
        return self.listed_as_file or self._info().is_file

    def is_dir(self) -> bool:
        return self._info().type.name == "Directory"

    def open(self, mode: Literal["rb"] = "rb") -> Any:
        return self.store.open_input_file(str(self.path))

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def glob(self, pattern: str, recursive: bool = False) -> list["Url"]:
        from pyarrow.fs import FileSelector

        inside = FileSelector(str(self.path), allow_not_found=True, recursive=recursive)
        found = (
            self._at(PurePosixPath(i.path), i.is_file) for i in self.store.get_file_info(inside)
        )
        return [entry for entry in found if entry.path.match(pattern)]

    def rglob(self, pattern: str) -> list["Url"]:
        return self.glob(pattern, recursive=True)

    def _at(self, path: PurePosixPath, is_file: bool = False) -> "Url":
        return dataclasses.replace(self, path=path, plain=None, listed_as_file=is_file)

    def _info(self) -> Any:
        try:
            return self.store.get_file_info(str(self.path))
        except (OSError, ValueError) as error:
            if folder := self._info_by_listing():
                return folder
            raise UnreachableError(
                f"{self} cannot be reached ({error}). Check the address and your credentials."
            ) from error

    def _info_by_listing(self) -> Any:
        """A role that is granted team/* may list that folder, but not ask whether it exists."""
        from pyarrow.fs import FileInfo, FileType

        try:
            return FileInfo(str(self.path), FileType.Directory) if self.glob("*") else None
        except (OSError, ValueError):
            return None


class UnreachableError(InputError):
    """A store does not answer, or denies a request. Arrow raises the same class for both."""


Location = Path | Url


class NamedFile:
    """The base of `TableFile`, so that serving can recognise one without importing the readers."""


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | NamedFile)


def check_path(path: FilePath) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"Expected the path of a file; got {type(path).__name__}.")


def locate(path: FilePath) -> Location:
    check_path(path)
    scheme = re.match(r"([a-zA-Z][a-zA-Z0-9+]+)://", path) if isinstance(path, str) else None
    if scheme is None:
        return Path(path)
    from pyarrow.fs import FileSystem

    url = quote(scheme.string, safe="%/:?&=@+,;!$'()*")
    try:
        store, inside = FileSystem.from_uri(url)
    except (OSError, ValueError, NotImplementedError, ImportError) as error:
        # Not chained, since Arrow's message may repeat a password.
        raise InputError(
            f"Cannot open {path} ({error}). A URL must be one that pyarrow.fs opens, such as "
            "s3://bucket/key or gs://bucket/key."
        ) from None
    if store.type_name == "local":
        return Path(inside)
    has_settings = "?" in url or without_secrets(url) != url
    plain = None if has_settings else scheme.string
    return Url(scheme[1].lower(), PurePosixPath(inside), store, plain)


def parts_below(folder: Location, file: Location) -> tuple[str, ...]:
    return file.parts[len(folder.parts) :]


def size_of(file: Location) -> int:
    return file.stat().st_size if isinstance(file, Path) else file._info().size


@contextmanager
def local_copy(file: Location) -> Iterator[Path]:
    """For the readers that take nothing but a path on this machine."""
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, file.name)
        copy.write_bytes(file.read_bytes())
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(file))) from error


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
