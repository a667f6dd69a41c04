"""The watchdog's own process, and the record that it shares with the process that it watches.

A thread would not do: it cannot run while native code holds the interpreter, nor after a crash.
This file is run as a script, and imports nothing of ours so that it starts at once.
"""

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


def watch(pid: int, file: int, can_interrupt: bool) -> None:
    """Watch the parent `pid` through its record in `file`, until it ends.

    Standard input brings the number of each signal that the parent gets, and closes when it ends.
    """
    parent = psutil.Process(pid)
    number, waited, stop_signals = b"", 0.0, 0
    while os.getppid() == pid:
        started = time.monotonic()
        if select.select([0], [], [], TICK_SECONDS)[0]:
            if not (received := os.read(0, 64)):
                break
            stop_signals += received.count(signal.SIGINT) + received.count(signal.SIGTERM)
        record = os.pread(file, RECORD_BYTES, 0)
        if record[NUMBER] != number or not any(number):
            number, waited = record[NUMBER], 0.0
            continue
        # Time does not count while that process is suspended, or the whole machine.
        if parent.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            waited += min(time.monotonic() - started, 2 * TICK_SECONDS)
        allowed, method, name = _call(record)
        if overrun := _text(record[OVERRUN]):
            if waited > GRACE_SECONDS:
                return _kill(parent, overrun)
        elif stop_signals >= 2 and waited > GRACE_SECONDS:
            return _kill(parent, f"stopped while environment {name} was blocked in {method}")
        elif waited > allowed:
            overrun = (
                f"environment {name} is blocked: {method} did not return within {allowed:g} s. "
                "If it is only slow, raise step_seconds"
            )
            os.pwrite(file, overrun.encode(), OVERRUN.start)
            if not can_interrupt:
                return _kill(parent, overrun)
            parent.send_signal(INTERRUPT)
            waited = 0.0
    return _report_end(os.pread(file, 2**16, 0))


def _kill(parent: psutil.Process, reason: str) -> None:
    """Also end what it started while it was watched, such as a simulator."""
    with suppress(OSError):
        print(f"error: {reason}", file=sys.stderr, flush=True)
    own = psutil.Process()
    for process in (*parent.children(recursive=True), parent):
        with suppress(psutil.Error):
            if process is parent or (process != own and process.create_time() >= own.create_time()):
                process.kill()


def _report_end(record: bytes) -> None:
    if failure := read_failure(record):
        print(f"error: {failure.message}", file=sys.stderr)
    else:
        # faulthandler's report of any other crash.
        sys.stderr.write(_text(record[RECORD_BYTES:]))


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        watch(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True")
