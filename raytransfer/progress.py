"""What a person sees during long work: a bar on a terminal, plain lines in a job's log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as bars
from rich.console import Console

Advance = Callable[[float, str], None]
"""Takes how much is done, and a note such as the current score."""

SECONDS_BETWEEN_LINES = 10


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        # The stream is taken now, before Ray's chatter is turned from sys.stderr into the log.
        self._console = Console(file=sys.stderr, quiet=quiet, markup=False, highlight=False)

    def say(self, line: str) -> None:
        self._console.print(line, soft_wrap=True)

    @contextmanager
    def stage(self, title: str, total: float | None = None) -> Iterator[Advance]:
        bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[status]}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        task = bar.add_task(title, total=total, status="")
        started = last_line = time.monotonic()
        last_note = ""

        def advance(done: float, note: str) -> None:
            nonlocal last_line, last_note
            bar.update(task, completed=done)
            left = bar.tasks[0].time_remaining
            status = f"{done / (total or 1):.0%}, {note}"
            status += "" if left is None else f", {_clock(left)} left"
            bar.update(task, status=status)
            last_note = note
            if bar.disable and time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                self.say(f"{title}: {status}")

        with bar:
            yield advance
        outcome = f": {last_note}" if last_note else ""
        self.say(f"{title}{outcome} ({_clock(time.monotonic() - started)})")


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
