"""Where a run is written, and who hears of it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from raytransfer.config.schema import Experiment
from raytransfer.distributed.runtime import node_name
from raytransfer.progress import Progress
from raytransfer.runs.checkpoints import CHECKPOINTS, Checkpoints
from raytransfer.runs.claims import open_or_create
from raytransfer.runs.folder import Row, RunFolder


@dataclass(frozen=True)
class Job:
    folder: RunFolder
    root: RunFolder
    """The run that the user started, in which this one may lie."""
    progress: Progress
    report: Callable[[str, Row], None] = lambda table, row: None
    """Hears each row of a training loop; after a resume, from the first again."""

    def within(self, name: str, config: Experiment) -> "Job":
        """A run of its own, in a folder of this one."""
        path, written = self.folder.path / name, config.model_dump(mode="json")

        def create() -> RunFolder:
            self.folder.still_there()
            return open_or_create(path, written)

        return replace(self, folder=self.folder.reach(create))

    def checkpoints(self, name: str, config: Experiment) -> Checkpoints:
        return Checkpoints(name, self.folder, self.root, config.checkpoint_seconds)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Count the time, and mark the run as finished if the work ends without an error."""
        folder, started = self.folder, time.monotonic()
        folder.update_summary({"node": node_name()})

        def seconds() -> dict[str, float]:
            return {
                "seconds": round(folder.summary.get("seconds", 0) + time.monotonic() - started, 1)
            }

        try:
            yield
        except BaseException:
            # The storage may be the cause, and was waited for already.
            folder.patience = 0
            with suppress(OSError):
                folder.update_summary(seconds())
            raise
        folder.update_summary(seconds() | {"finished": True})
        folder.remove(CHECKPOINTS)
