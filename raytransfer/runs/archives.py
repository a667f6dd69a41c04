"""Reading .npz files. Headers are read first, since a small file can unpack to any size."""

import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import SEEK_END, BytesIO
from tokenize import TokenError
from typing import IO, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, open_file

# Arrays that are held whole may unpack to the larger of these two.
MOST_BYTES = 2 << 30
MOST_TIMES_FILE_SIZE = 100
HEADER_BYTES = 1 << 14
# zipfile raises RuntimeError for an encrypted member.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, BadZipFile, TokenError, zlib.error)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    offset: int
    """Of the values, within the member."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * max(self.dtype.itemsize, 1)


class Archive:
    """An open .npz `file`, which messages call `name`. Only what is asked for is unpacked."""

    def __init__(self, file: IO[bytes], name: str | Place) -> None:
        self.name = str(name)
        with self._explained():
            self._file_size = file.seek(0, SEEK_END)
            self._zip = ZipFile(file)
        self._members = {each.filename.removesuffix(".npy"): each for each in self._zip.infolist()}

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def header(self, name: str) -> Header:
        member = self._members[name]
        with self._explained():
            # zipfile unpacks the other methods without a bound.
            if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise ValueError(f"{name} is not compressed as NumPy compresses")
            with self._zip.open(member) as stream:
                start = BytesIO(stream.read(HEADER_BYTES))
            is_first_version = npy.read_magic(start) == (1, 0)
            parse = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, fortran_order, dtype = parse(start)
            if dtype.hasobject:
                raise ValueError(f"{name} holds pickled objects, and only plain arrays are read")
            header = Header(shape, dtype, fortran_order, start.tell())
            if min(shape, default=0) < 0 or header.offset + header.nbytes > member.file_size:
                raise ValueError(f"{name} is shorter than its shape, {shape}")
        return header

    def read(self, names: Iterable[str], extra_bytes: int = 0) -> dict[str, np.ndarray]:
        """These arrays, whole. `extra_bytes` raises the limit by a size that the caller expects."""
        names = list(names)
        size = sum(self.header(name).nbytes for name in names)
        if size - extra_bytes > max(MOST_BYTES, MOST_TIMES_FILE_SIZE * self._file_size):
            raise InputError(
                f"{self.name} unpacks to {size / 2**30:.1f} GiB; the most is {MOST_BYTES >> 30} "
                f"GiB, or {MOST_TIMES_FILE_SIZE} times the size of the file"
            )
        arrays = {}
        for name in names:
            with self._explained(), self._zip.open(self._members[name]) as stream:
                arrays[name] = npy.read_array(stream, allow_pickle=False)
        return arrays

    def chunks(self, name: str, axes: int, rows: int, at_once: int) -> Iterator[np.ndarray]:
        """The first `rows` rows, `at_once` at a time. The first `axes` axes count as one."""
        header = self.header(name)
        shape = header.shape[axes:]
        if header.fortran_order:
            whole = self.read([name])[name].reshape(-1, *shape)[:rows]
            yield from (whole[first : first + at_once] for first in range(0, rows, at_once))
            return
        with self._explained(), self._zip.open(self._members[name]) as stream:
            stream.read(header.offset)
            for first in range(0, rows, at_once):
                count = min(at_once, rows - first)
                content = stream.read(count * math.prod(shape) * header.dtype.itemsize)
                yield np.frombuffer(content, header.dtype).reshape(count, *shape)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise InputError(f"{self.name} does not fit in this machine's memory") from None
        except DAMAGE as error:
            raise InputError(f"cannot read {self.name} as a .npz file: {error}") from None


@contextmanager
def open_archive(path: Place) -> Iterator[Archive]:
    try:
        file = open_file(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    with file:
        yield Archive(file, path)
