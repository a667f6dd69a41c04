"""Running an experiment: check it, claim its folder, get on Ray, hand over."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from raytransfer.config.files import ConfigLike
from raytransfer.experiments.checks import (
    Plan,
    check_locally,
    cluster_address,
    outgrown,
    step_seconds,
    written,
)
from raytransfer.experiments.execution import learn, prepare
from raytransfer.experiments.inputs import fingerprints
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.results import Run
from raytransfer.experiments.sweep.plan import SweepPlan
from raytransfer.hardware import keep_freed_memory, torch_threads
from raytransfer.progress import Progress
from raytransfer.runs.checkpoints import PAUSE
from raytransfer.runs.claims import LOG, claim
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import write_atomically
from raytransfer.tasks.watchdog import watching


def run(
    config: ConfigLike,
    overrides: Sequence[str] = (),
    *,
    out: str | Path,
    address: str | None = None,
    quiet: bool = False,
) -> Run:
    """Run a YAML file's or a dict's experiment in `out`, or take it up where it stopped.

    `overrides` are `KEY=VALUE` strings. Ray starts embedded, unless it is already running in this
    process, or `address` or a job supplies a cluster.
    """
    plan, progress = check_locally(config, overrides, out, address), Progress(quiet)
    inputs = fingerprints(written(plan))
    with claim(out, written(plan), inputs, outgrown(plan)) as folder, ExitStack() as stack:
        if not folder.summary["finished"]:
            stack.enter_context(watching(step_seconds(plan)))
            log = stack.enter_context(progress.other_output_to(stack.enter_context(_log(folder))))
            cpus = plan.resources["CPU"]
            with progress.stage("Starting Ray"):
                # Imported late, so that bad input is refused without waiting for Ray.
                from raytransfer.distributed.cluster import ready_for
                from raytransfer.distributed.runtime import connected, driver_threads

                stack.enter_context(connected(cluster_address(address), cpus, log))
                stack.enter_context(ready_for(plan.resources, folder.path, progress.say))
            stack.enter_context(torch_threads(driver_threads(cpus)))
            keep_freed_memory()
            _execute(plan, Job(folder, folder, progress).on_ray())
    return Run(out, trust=folder.trust)


def _execute(plan: Plan, job: Job) -> None:
    job.folder.remove(PAUSE)
    with job.attempt():
        if isinstance(plan, SweepPlan):
            # Tune takes a second to import.
            from raytransfer.experiments.sweep.run import run_sweep

            run_sweep(plan, job)
        else:
            learn(plan, prepare(plan, job), job)


@contextmanager
def _log(folder: RunFolder) -> Iterator[Path]:
    """An object store cannot be appended to, so it gets the log at the end."""
    if isinstance(folder.path, Path):
        yield folder.path / LOG
        return
    with TemporaryDirectory() as scratch:
        log = Path(scratch, LOG)
        log.write_bytes(folder.read(LOG, lambda file: file.read()) if folder.has(LOG) else b"")
        try:
            yield log
        finally:
            with suppress(OSError):
                write_atomically(folder.path / LOG, log.read_bytes())
