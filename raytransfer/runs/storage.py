"""Folders on a disk or at a URI, and writing a file so that a reader sees all of it or none."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

from raytransfer.errors import InputError

PARTIAL_SUFFIX = ".partial"


@dataclass(frozen=True)
class RemotePath:
    """The few methods of `Path` that runs need, on pyarrow's filesystems, as Ray uses."""

    scheme: str
    path: PurePosixPath
    """From the bucket on."""
    query: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}" + (f"?{self.query}" if self.query else "")

    def __truediv__(self, name: str) -> RemotePath:
        return replace(self, path=self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> RemotePath:
        return replace(self, path=self.path.parent)

    @property
    def filesystem(self) -> Any:
        return _filesystem(f"{self.scheme}://{self.path.parts[0]}?{self.query}")

    def exists(self) -> bool:
        return self.filesystem.get_file_info(str(self.path)).type.name != "NotFound"

    def is_file(self) -> bool:
        return self.filesystem.get_file_info(str(self.path)).is_file

    def iterdir(self) -> list[RemotePath]:
        from pyarrow.fs import FileSelector

        entries = self.filesystem.get_file_info(FileSelector(str(self.path), allow_not_found=True))
        return [self / entry.base_name for entry in entries]

    def read_bytes(self) -> bytes:
        with self.filesystem.open_input_file(str(self.path)) as file:
            return file.readall()


Place = Path | RemotePath


@cache
def _filesystem(uri: str) -> Any:
    from pyarrow.fs import FileSystem

    try:
        return FileSystem.from_uri(uri)[0]
    except ValueError as error:
        raise InputError(f"cannot use {uri.rstrip('?')}: {error}") from error


def place(where: str | Place) -> Place:
    if isinstance(where, RemotePath):
        return where
    if "://" not in str(where):
        return Path(where).expanduser().absolute()
    uri = urlsplit(str(where))
    if uri.scheme == "file":
        return Path(unquote(uri.path))
    if "@" in uri.netloc or ":" in uri.netloc:
        raise InputError(
            "a URI is saved and printed, so it takes a bucket alone: set keys and the server by "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
        )
    if not (uri.netloc and uri.path.strip("/")):
        raise InputError(f"{where} should name a bucket and a folder in it")
    return RemotePath(uri.scheme, PurePosixPath(uri.netloc + uri.path), uri.query)


def open_file(path: Place) -> BinaryIO:
    """For reading parts of a file, without fetching all of it."""
    if isinstance(path, Path):
        return path.open("rb")
    return path.filesystem.open_input_file(str(path.path))


def file_size(path: Place) -> int:
    if isinstance(path, Path):
        return path.stat().st_size
    return path.filesystem.get_file_info(str(path.path)).size or 0


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Place, content: str | bytes | memoryview) -> None:
    """An object store shows a file only once its upload is complete."""
    with (
        atomic_file(path)
        if isinstance(path, Path)
        else path.filesystem.open_output_stream(str(path.path), compression=None)
    ) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def remove(path: Place) -> None:
    """A file or a whole folder, if it is there."""
    with suppress(FileNotFoundError):
        if isinstance(path, Path):
            path.unlink() if path.is_file() else shutil.rmtree(path)
        elif path.is_file():
            path.filesystem.delete_file(str(path.path))
        elif path.exists():
            path.filesystem.delete_dir(str(path.path))
