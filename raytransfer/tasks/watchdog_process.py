"""The watchdog's own process, and the record that it shares with the process that it watches.

A thread would not do: it cannot run while native code holds the interpreter, nor after a crash.
This file is run as a script, and imports nothing of ours so that it starts at once.
"""

import json
import os
import re
import select
import signal
import struct
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

# The parts of a record. The number of the call under way is 0 between calls. faulthandler appends
# its report of a crash after them.
NUMBER, CALL, OVERRUN = slice(0, 8), slice(8, 512), slice(512, 1280)
RECORD_BYTES = OVERRUN.stop
# The seconds allowed, the method and the environment's name.
CALL_LAYOUT = struct.Struct("d8s488s")
INTERRUPT = signal.SIGUSR2
TICK_SECONDS = 0.25
# How long a call that was interrupted, or any call after it, may take before the process is killed.
GRACE_SECONDS = 3
# A crashed process's children cannot be found any more, so they are listed this often.
LISTING_SECONDS = 5
FATAL_SIGNALS = {
    "Segmentation": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus": "SIGBUS",
    "Floating": "SIGFPE",
    "Illegal": "SIGILL",
}


class Failure(NamedTuple):
    """How an environment ended its process."""

    message: str
    blocked: bool = False
    crashed: bool = False
    """By a fatal signal. If neither, something outside the environment may be the cause."""


def read_failure(record: bytes) -> Failure | None:
    """From the record of a process that has ended or overrun. None if no environment was called."""
    if overrun := _text(record[OVERRUN]):
        return Failure(overrun, blocked=True)
    if not any(record[NUMBER]):
        return None
    _, method, name = _call(record)
    report = _text(record[RECORD_BYTES:])
    if not (fatal := re.search(r"Fatal Python error: (([A-Za-z]+).*)", report)):
        return Failure(
            f"the process of environment {name} ended during {method}: it exited, was killed, "
            "or ran out of memory"
        )
    cause = f"{fatal[1]} ({FATAL_SIGNALS[fatal[2]]})" if fatal[2] in FATAL_SIGNALS else fatal[1]
    if frame := re.search(r'File "(.*)", (line \d+)', report):
        cause += f", at {frame[2]} of {frame[1]}"
    return Failure(f"environment {name} crashed in {method}: {cause}", crashed=True)


def _call(record: bytes) -> tuple[float, str, str]:
    seconds, method, name = CALL_LAYOUT.unpack(record[CALL])
    return seconds, _text(method), _text(name)


def _text(padded: bytes) -> str:
    return padded.rstrip(b"\0").decode(errors="replace")


def watch(pid: int, file: int, can_interrupt: bool, since: float) -> None:
    """Watch the parent `pid` through its record in `file`, until it ends.

    Standard input brings the number of each signal that the parent gets, and closes when it ends.
    If an environment ends the parent, the processes that it started after `since` are killed too.
    """
    try:
        parent = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return _report_end(file, [])
    number, waited, stop_signals = b"", 0.0, 0
    children, listed_at = _children(parent, since), time.monotonic()

    def end(reason: str) -> None:
        _kill([*_children(parent, since), parent], reason)

    while os.getppid() == pid:
        started = time.monotonic()
        if started - listed_at > LISTING_SECONDS:
            children, listed_at = _children(parent, since), started
        if select.select([0], [], [], TICK_SECONDS)[0]:
            if not (received := os.read(0, 64)):
                break
            stop_signals += received.count(signal.SIGINT) + received.count(signal.SIGTERM)
        record = os.pread(file, RECORD_BYTES, 0)
        if record[NUMBER] != number or not any(number):
            number, waited = record[NUMBER], 0.0
            continue
        # Time does not count while that process is suspended, or the whole machine.
        with suppress(psutil.NoSuchProcess):
            if parent.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                waited += min(time.monotonic() - started, 2 * TICK_SECONDS)
        allowed, method, name = _call(record)
        if overrun := _text(record[OVERRUN]):
            if waited > GRACE_SECONDS:
                return end(overrun)
        elif stop_signals >= 2 and waited > GRACE_SECONDS:
            return end(f"stopped while environment {name} was blocked in {method}")
        elif waited > allowed:
            overrun = (
                f"environment {name} is blocked: {method} did not return within {allowed:g} s. "
                "If it is only slow, raise step_seconds"
            )
            os.pwrite(file, overrun.encode(), OVERRUN.start)
            if not can_interrupt:
                return end(overrun)
            parent.send_signal(INTERRUPT)
            waited = 0.0
    return _report_end(file, children)


def _report_end(file: int, children: list[psutil.Process]) -> None:
    record = os.pread(file, 2**16, 0)
    if failure := read_failure(record):
        _kill(children, failure.message)
    else:
        # Pass on faulthandler's report of any other crash.
        sys.stderr.write(_text(record[RECORD_BYTES:]))


def _children(parent: psutil.Process, since: float) -> list[psutil.Process]:
    """Such as a simulator, or an embedded Ray. Start times are only known to a second."""
    children = []
    with suppress(psutil.NoSuchProcess):
        children = parent.children(recursive=True)
    return [each for each in children if each.pid != os.getpid() and each.create_time() > since - 1]


def _kill(processes: list[psutil.Process], reason: str) -> None:
    with suppress(OSError):
        print(f"error: {reason}", file=sys.stderr, flush=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        watch(**json.loads(sys.argv[1]))
