"""Time and peak memory. Memory is the proportional set size of all processes, Ray's included."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any

import psutil

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "raytransfer"]
Roots = Callable[[], list[psutil.Process]]


def cost(work: Callable[[], Any], roots: Roots = lambda: [psutil.Process()]) -> str:
    """Of `work`, in the trees of processes under `roots`."""
    done, peak = Event(), [0]

    def watch() -> None:
        # Seldom, since reading a process's memory takes milliseconds.
        while not done.wait(1 if peak[0] else 0.2):
            with suppress(psutil.Error):
                tree = {each for root in roots() for each in (root, *root.children(True))}
                peak[0] = max(peak[0], sum(map(_memory, tree)))

    Thread(target=watch, daemon=True).start()
    taken = seconds(work)
    done.set()
    return f"{taken:.1f} s" + f", {peak[0] / 1e9:.1f} GB" * bool(peak[0])


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return sorted(times)[repeats // 2]


def shell(*command: Any, **options: Any) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=ROOT, **options)


def _memory(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0
