"""Taking the watchdog to Ray's workers, and finding out why they died.

A worker that dies leaves the watchdog's record on its node. Work that was only unlucky starts
again; an environment that blocks, or keeps crashing, ends it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
from ray.exceptions import RayActorError, WorkerCrashedError

from raytransfer.distributed.runtime import ask_nodes, live_nodes
from raytransfer.distributed.storage import RETRIES
from raytransfer.errors import InputError
from raytransfer.tasks import watchdog
from raytransfer.tasks.watchdog import EnvironmentFailedError
from raytransfer.tasks.watchdog_process import Failure, read_failure


@dataclass(frozen=True)
class Watch:
    """Made where some work is handed out, and sent with it. It takes that process's limit."""

    step_seconds: float | None = field(default_factory=watchdog.step_seconds)
    name: str = field(default_factory=lambda: uuid4().hex)

    def part(self, number: int) -> Watch:
        """For one trial, whose failures are not held against the others."""
        return replace(self, name=f"{self.name}-{number}")

    @contextmanager
    def applied(self) -> Iterator[None]:
        """On a worker: watch its environments, and leave a record if it dies."""
        folder = self._folder()
        folder.mkdir(parents=True, exist_ok=True)
        record = folder / uuid4().hex
        try:
            with watchdog.watching(self.step_seconds, record):
                yield
        finally:
            record.unlink(missing_ok=True)

    def refuse_retry(self) -> None:
        """On a worker, before the work: raise if it has blocked on this node, or keeps crashing.

        Ray retries whatever the cause, and each retry of a blocked call would take the full limit.
        """
        failures = [each for each in self._on_this_node().values() if each.blocked or each.crashed]
        _raise_if_hopeless(failures, RETRIES)

    def check(self, tolerated: int) -> None:
        """Raise if an environment has blocked, or ended more than `tolerated` workers."""
        _raise_if_hopeless(self._failures(), tolerated)

    def explain(self, error: BaseException) -> BaseException:
        """What to raise for work that Ray has given up on with `error`."""
        if isinstance(cause := getattr(error, "cause", None), InputError):
            # Without Ray's traceback around it.
            return cause
        if isinstance(error, RayActorError | WorkerCrashedError):
            return self.why_workers_died()
        return error

    def why_workers_died(self) -> Exception:
        if failures := self._failures():
            return _most_telling(failures)
        return ChildProcessError(
            f"a worker died {RETRIES + 1} times, perhaps for lack of memory; see the run's ray.log"
        )

    def _failures(self) -> list[Failure]:
        # By file name, since nodes on one machine may share the folder.
        found = ask_nodes(live_nodes(), _failures_here, self).values()
        return list({file: each for node in found for file, each in node.items()}.values())

    def _on_this_node(self) -> dict[str, Failure]:
        found = {}
        for file in self._folder().glob("*"):
            with suppress(FileNotFoundError):
                if failure := read_failure(file.read_bytes()):
                    found[file.name] = failure
        return found

    def _folder(self) -> Path:
        context = ray.get_runtime_context()
        return Path(context.get_temp_dir(), context.get_session_name(), "watchdog", self.name)


def _failures_here(watch: Watch) -> dict[str, Failure]:
    return watch._on_this_node()


def _raise_if_hopeless(failures: list[Failure], tolerated: int) -> None:
    if len(failures) > tolerated or any(each.blocked for each in failures):
        raise _most_telling(failures)


def _most_telling(failures: list[Failure]) -> EnvironmentFailedError:
    return EnvironmentFailedError(max(failures, key=lambda x: (x.blocked, x.crashed)).message)


def submit(watch: Watch, work: Callable[..., Any], *arguments: Any, gpus: int = 0) -> ray.ObjectRef:
    """Start `work(*arguments)` as a Ray task under `watch`. `result` waits for it."""
    name = getattr(work, "__name__", None)
    task = _watched_task.options(name=name, num_gpus=gpus, max_retries=RETRIES)
    return task.remote(watch, work, *arguments)


def result(watch: Watch, task: ray.ObjectRef) -> Any:
    """What a task from `submit` returned."""
    try:
        return ray.get(task)
    except ray.exceptions.RayError as error:
        raise watch.explain(error) from None


# Not generic, since Ray cannot pickle a function that has type parameters.
@ray.remote
def _watched_task(watch: Watch, work: Callable[..., Any], *arguments: Any) -> Any:
    watch.refuse_retry()
    with watch.applied():
        return work(*arguments)
