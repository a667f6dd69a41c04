"""What a person sees during long work: a bar on a terminal, plain lines in a job's log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

from rich import progress as bars
from rich.console import Console

Advance = Callable[[float, str], None]
"""Takes how much is done, and a note such as the current score."""

SECONDS_BETWEEN_LINES = 10
SECONDS_BETWEEN_UPDATES = 0.1


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(file=sys.stderr, quiet=quiet, markup=False, highlight=False)
        # In a notebook, a bar is a widget.
        has_widgets = self._console.is_jupyter and find_spec("ipywidgets") is not None
        self._has_bar = not quiet and (self._console.is_terminal or has_widgets)

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    @contextmanager
    def other_output_to(self, path: Path) -> Iterator[TextIO]:
        """Send all but progress to a log, including what Ray's C++ writes to descriptor 2."""
        stream = self._console.file
        with path.open("a", buffering=1) as log, os.fdopen(os.dup(2), "w") as terminal:
            if stream is sys.__stderr__:
                self._console.file = terminal
            os.dup2(log.fileno(), 2)
            try:
                with redirect_stdout(log), redirect_stderr(log):
                    yield log
            finally:
                os.dup2(terminal.fileno(), 2)
                self._console.file = stream

    @contextmanager
    def stage(self, title: str, total: float | None = None) -> Iterator[Advance]:
        bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=3600,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._has_bar,
        )
        task = bar.add_task(title, total=total, status="")
        started = last_line = last_update = time.monotonic()
        last_note = ""

        def advance(done: float, note: str) -> None:
            nonlocal last_line, last_note, last_update
            last_note = note
            # Rich would cost more than a small network's update.
            if time.monotonic() - last_update < SECONDS_BETWEEN_UPDATES:
                return
            last_update = time.monotonic()
            bar.update(task, completed=done)
            left = bar.tasks[0].time_remaining
            status = f"{done / (total or 1):.0%}, {note}"
            status += "" if left is None else f", {_clock(left)} left"
            bar.update(task, status=status)
            if bar.disable and time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                self.say(f"{title}: {status}")

        with bar:
            yield advance
        outcome = f": {last_note}" if last_note else ""
        self.say(f"{title}{outcome} ({_clock(time.monotonic() - started)})")


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
