"""Where a run is written, where its work is done, and who hears of it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from raytransfer.agents.evaluation import Begin, begin_here
from raytransfer.config.schema import Experiment
from raytransfer.progress import Progress
from raytransfer.runs.checkpoints import CHECKPOINTS, Checkpoints
from raytransfer.runs.claims import open_or_create
from raytransfer.runs.folder import Row, RunFolder

if TYPE_CHECKING:
    from raytransfer.correspondence.training import Trainer


@dataclass(frozen=True)
class Job:
    """By default all work is done in this process."""

    folder: RunFolder
    root: RunFolder
    """The run that the user started, in which this one may lie."""
    progress: Progress
    report: Callable[[str, Row], None] = lambda table, row: None
    """Hears each row of a training loop; after a resume, from the first again."""
    begin: Begin = begin_here
    trainer: Trainer | None = None
    """Runs a training loop elsewhere, with checkpoints."""
    node: str = "local"

    def on_ray(self) -> Job:
        from raytransfer.distributed.runtime import node_name
        from raytransfer.distributed.work import begin_on_ray, train_on_ray

        return replace(self, begin=begin_on_ray, trainer=train_on_ray, node=node_name())

    def within(self, name: str, config: Experiment) -> Job:
        """A run of its own, in a folder of this one."""
        path, written = self.folder.path / name, config.model_dump(mode="json")

        def create() -> RunFolder:
            self.folder.still_there()
            return open_or_create(path, written)

        return replace(self, folder=self.folder.reach(create))

    def stage(self, name: str, work: Callable[[], Mapping[str, Any]]) -> Mapping[str, Any]:
        """The results of `work`, which is skipped if an earlier attempt saved them."""
        self.folder.stage(name, work)
        return self.folder.summary

    def checkpoints(self, name: str, config: Experiment) -> Checkpoints:
        return Checkpoints(name, self.folder, self.root, config.checkpoint_seconds)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Count the time, and mark the run as finished if the work ends without an error."""
        folder, started = self.folder, time.monotonic()
        folder.update_summary({"node": self.node})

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
