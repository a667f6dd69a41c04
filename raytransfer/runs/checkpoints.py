"""Saving a training loop as it goes, and telling it when to stop."""

import json
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from io import BytesIO
from pathlib import Path
from typing import Any

import pyarrow
import torch

from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import write_atomically

CHECKPOINTS = "checkpoints"
# The driver gives orders by writing these files, since every worker can read the run's storage.
PAUSE, STOP = ".pause", ".stop"
REMOTE_POLL_SECONDS = 1.0
Tables = dict[str, list[dict[str, float]]]


class Order(IntEnum):
    CARRY_ON = 0
    STOP = 1
    """End the training here, and go on to score it."""
    PAUSE = 2
    """A checkpoint has been saved; exit, to resume later."""


class Checkpoints:
    """One file holds a loop's state and its metrics, so that no row is lost or doubled."""

    def __init__(self, name: str, folder: RunFolder, root: RunFolder, seconds: float) -> None:
        self.file, self.folder, self.root = f"{CHECKPOINTS}/{name}.pt.zst", folder, root
        self.seconds = seconds
        self.tables: Tables = {}
        self._saved_at = self._polled_at = 0.0

    def load(self) -> Any:
        """The last state, if there is one; `tables` then holds its metrics."""
        self._saved_at, self._polled_at = time.monotonic(), 0.0
        if not self.folder.has(self.file):
            return None
        try:
            tables, state = self.folder.read(self.file, _decode)
        except (OSError, RuntimeError) as error:
            raise InputError(f"cannot read {self.folder.path / self.file}: {error}") from error
        self.tables = json.loads(tables)
        return state

    def rows(self, table: str) -> list[dict[str, float]]:
        return self.tables.setdefault(table, [])

    def after_step(self, state: Callable[[], Any]) -> Order:
        """Save `state()` if a checkpoint is due, and say whether the loop is to carry on."""
        order = self._order()
        if order is Order.PAUSE or time.monotonic() - self._saved_at >= self.seconds:
            self.folder.write(self.file, _encode((json.dumps(self.tables), state())))
            self.write_metrics()
            self._saved_at = time.monotonic()
        return order

    def write_metrics(self) -> None:
        for name, rows in self.tables.items():
            self.folder.write_metrics(name, rows)

    def _order(self) -> Order:
        is_remote = not isinstance(self.root.path, Path)
        if is_remote and time.monotonic() - self._polled_at < REMOTE_POLL_SECONDS:
            return Order.CARRY_ON
        order = Order.CARRY_ON
        # Training goes on while the storage cannot be reached.
        with suppress(OSError):
            if (self.root.path / PAUSE).exists():
                order = Order.PAUSE
            elif (self.folder.path / STOP).exists():
                order = Order.STOP
        self._polled_at = time.monotonic()
        return order


@contextmanager
def pausing_on_signal(root: RunFolder) -> Iterator[threading.Event]:
    """Turn Ctrl-C or SIGTERM into an order to save, and leave once that is done.

    A second signal leaves at once.
    """
    asked = threading.Event()

    def ask(*_: Any) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()
        try:
            write_atomically(root.path / PAUSE, "")
        except OSError:
            raise KeyboardInterrupt from None

    is_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, ask) for number in signals}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if asked.is_set():
        raise KeyboardInterrupt


def _encode(content: Any) -> memoryview:
    sink = pyarrow.BufferOutputStream()
    with pyarrow.CompressedOutputStream(sink, "zstd") as stream:
        torch.save(content, stream)
    return memoryview(sink.getvalue())


def _decode(file: BytesIO) -> Any:
    with pyarrow.CompressedInputStream(file, "zstd") as stream:
        return torch.load(BytesIO(stream.read()), map_location="cpu", weights_only=True)
