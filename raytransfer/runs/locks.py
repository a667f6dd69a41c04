"""One live run in a folder. A dead one's lock lapses by itself."""

import _thread
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, RemotePath, remove, write_atomically

LOCK = ".lock"
BEAT_SECONDS = 1.0
LAPSE_SECONDS = 15.0


def locked(folder: Place) -> AbstractContextManager[None]:
    return _file_lock(folder) if isinstance(folder, Path) else _lease(folder)


def _taken(folder: Place) -> InputError:
    return InputError(f"another process is running in {folder}")


@contextmanager
def _file_lock(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise _taken(folder) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(folder: RemotePath) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps changing a file. No clocks are compared."""
    file, token = folder / LOCK, uuid4().hex
    if held := _content(file):
        lapse = time.monotonic() + LAPSE_SECONDS
        while (now := _content(file)) and time.monotonic() < lapse:
            if now != held:
                raise _taken(folder)
            time.sleep(BEAT_SECONDS / 4)
    write_atomically(file, token)
    # Of two that start together, the last to write goes on.
    time.sleep(BEAT_SECONDS)
    if _content(file) != token:
        raise _taken(folder)
    ended, lost = threading.Event(), threading.Event()

    def beat() -> None:
        while not ended.wait(BEAT_SECONDS):
            with suppress(OSError):
                if not (_content(file) or token).startswith(token):
                    lost.set()
                    _thread.interrupt_main()
                    return
                write_atomically(file, f"{token} {uuid4().hex}")

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        ended.set()
        heart.join()
        if lost.is_set():
            raise _taken(folder)
        with suppress(OSError):
            remove(file)


def _content(file: RemotePath) -> str:
    try:
        return file.read_bytes().decode()
    except FileNotFoundError:
        return ""
