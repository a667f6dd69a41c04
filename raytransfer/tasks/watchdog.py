"""Naming an environment that blocks or crashes, and ending the call that blocks.

Each call to an environment is noted in a memory-mapped file, which a second process reads. That
process interrupts a call that overruns, and kills this one if the call does not yield.
"""

import faulthandler
import itertools
import json
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from raytransfer.errors import InputError
from raytransfer.tasks import watchdog_process
from raytransfer.tasks.watchdog_process import CALL, CALL_LAYOUT, INTERRUPT, RECORD_BYTES

# Making, resetting or closing an environment may take as long as this many steps.
STEPS_FOR_OTHER_CALLS = 10


class EnvironmentFailedError(InputError):
    """An environment is blocked, or keeps crashing."""


class _Watchdog:
    def __init__(self, seconds: float, path: Path | None, stack: ExitStack) -> None:
        self.seconds, self._path, self._stack = seconds, path, stack
        self.numbers, self._since = itertools.count(1), time.time()
        # Kept now, since a run sends its standard error to a log.
        self._stderr = os.dup(2)
        self._signals, lifeline = os.pipe()
        for descriptor in (self._stderr, self._signals, lifeline):
            stack.callback(os.close, descriptor)
        # Python runs signal handlers in the main thread only.
        self._can_interrupt = threading.current_thread() is threading.main_thread()
        if self._can_interrupt:
            stack.callback(signal.signal, INTERRUPT, signal.signal(INTERRUPT, self._interrupt))
            # This way the watchdog hears of a second Ctrl-C even while native code blocks.
            os.set_blocking(lifeline, False)
            stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(lifeline))

    @cached_property
    def record(self) -> memoryview:
        """The shared record. Its first use starts the watchdog's process."""
        stack = self._stack
        file = stack.enter_context(self._path.open("w+b") if self._path else TemporaryFile())  # noqa: SIM115
        file.write(bytes(RECORD_BYTES))
        file.flush()
        if faulthandler.is_enabled():
            stack.callback(faulthandler.enable, 2, all_threads=False)
        else:
            stack.callback(faulthandler.disable)
        faulthandler.enable(file, all_threads=False)
        arguments = {
            "pid": os.getpid(),
            "file": file.fileno(),
            "can_interrupt": self._can_interrupt,
            "since": self._since,
        }
        process = subprocess.Popen(
            [sys.executable, "-P", watchdog_process.__file__, json.dumps(arguments)],
            stdin=self._signals,
            stdout=subprocess.DEVNULL,
            stderr=self._stderr,
            pass_fds=[file.fileno()],
            # Out of reach of the terminal's Ctrl-C.
            start_new_session=True,
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        return memoryview(mmap.mmap(file.fileno(), RECORD_BYTES))

    @cached_property
    def number(self) -> memoryview:
        """The record's number of the call under way, as an array of one integer."""
        return self.record[watchdog_process.NUMBER].cast("q")

    def _interrupt(self, *_: Any) -> None:
        failure = watchdog_process.read_failure(bytes(self.record))
        if failure and failure.blocked:
            raise EnvironmentFailedError(failure.message)


_watchdog: _Watchdog | None = None


def _detach_forked_child() -> None:
    """The calls and signals of a simulator's own subprocess are not this process's."""
    global _watchdog
    if _watchdog:
        _watchdog = None
        signal.set_wakeup_fd(-1)


os.register_at_fork(after_in_child=_detach_forked_child)


@contextmanager
def watching(step_seconds: float | None, record: Path | None = None) -> Iterator[None]:
    """Limit this process's calls to the environments that `watched` makes within the block.

    A step may take `step_seconds`; with None nothing is watched. A call that overruns raises
    EnvironmentFailedError if it can be interrupted. Otherwise, and after a crash, the process ends
    with the cause on standard error and in the file `record`, for `read_failure`.
    """
    global _watchdog
    before = _watchdog
    with ExitStack() as stack:
        _watchdog = _Watchdog(step_seconds, record, stack) if step_seconds else None
        try:
            yield
        finally:
            _watchdog = before


def step_seconds() -> float | None:
    """The limit in force in this process."""
    return _watchdog.seconds if _watchdog else None


def watched[T](make: Callable[[], T], name: str, copies: int = 1) -> T:
    """The environment that `make` gives, with its `step`, `reset` and `close` watched too.

    Errors call it `name`. A batch of several `copies` is allowed as many times longer. Its methods
    are replaced, since a wrapper would change its type.
    """
    if not _watchdog:
        return make()
    seconds = _watchdog.seconds * copies
    longer = STEPS_FOR_OTHER_CALLS * seconds
    env = _timed(make, longer, "make", name)()
    for method, allowed in {"step": seconds, "reset": longer, "close": longer}.items():
        setattr(env, method, _timed(getattr(env, method), allowed, method, name))
    return env


def _timed[T](
    function: Callable[..., T], seconds: float, method: str, name: str
) -> Callable[..., T]:
    call = CALL_LAYOUT.pack(seconds, method.encode(), name.encode())

    def timed(*arguments: Any, **keywords: Any) -> T:
        if not (watchdog := _watchdog):
            return function(*arguments, **keywords)
        watchdog.record[CALL] = call
        watchdog.number[0] = next(watchdog.numbers)
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            error.add_note(f"Raised in {method} of environment {name}.")
            raise
        finally:
            watchdog.number[0] = 0

    return timed
