"""Running an experiment: check it, claim its folder, get on Ray, hand over."""

import os
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from raytransfer.config_files import ConfigLike
from raytransfer.experiments.checks import Plan, check, check_fits_this_machine
from raytransfer.experiments.library import Source
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.results import Run
from raytransfer.hardware import keep_freed_memory, torch_threads
from raytransfer.progress import Progress
from raytransfer.runs.folder import RunFolder, claim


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
    plan = check(config, overrides)
    address = address or os.environ.get("RAY_ADDRESS")
    if not address and not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        check_fits_this_machine(plan)
    progress = Progress(quiet)
    with _unfinished(plan, out) as folder, ExitStack() as stack:
        if folder:
            log = stack.enter_context(progress.other_output_to(folder.path / "ray.log"))
            with progress.stage("Starting Ray"):
                # Imported late, so that bad input is refused without waiting for Ray.
                from raytransfer.distributed.runtime import connected, driver_threads

                stack.enter_context(connected(address, plan.cpus, log))
            stack.enter_context(torch_threads(driver_threads(plan.cpus)))
            keep_freed_memory()
            _execute(plan, folder, progress)
    return Run(out)


@contextmanager
def _unfinished(plan: Plan, out: str | Path) -> Iterator[RunFolder | None]:
    """The plan's folder if there is work left in it, marked as finished once that is done."""
    with claim(out, plan.config.model_dump(mode="json")) as folder:
        if folder.summary["finished"]:
            yield None
            return
        folder.update_summary({"node": platform.node()})
        started = time.monotonic()
        try:
            yield folder
        finally:
            seconds = folder.summary.get("seconds", 0) + time.monotonic() - started
            folder.update_summary({"seconds": round(seconds, 1)})
        folder.update_summary({"finished": True})


def _execute(plan: Plan, folder: RunFolder, progress: Progress) -> None:
    # Each kind imports its own part of Ray, which takes seconds.
    if isinstance(plan, SourcePlan):
        from raytransfer.experiments.source import run_source

        run_source(plan, folder, progress)
    elif isinstance(plan, TransferPlan):
        from raytransfer.experiments.transfer import run_transfer

        source = plan.source
        if isinstance(source, SourcePlan):
            source = Source.load(_train_first(source, folder.path / "source", progress))
        run_transfer(plan, source, folder, progress)
    else:
        from raytransfer.experiments.match import run_match

        trained = {
            name: _train_first(source, folder.path / "sources" / str(number), progress)
            for number, (name, source) in enumerate(plan.deep_to_train.items())
        }
        run_match(plan, plan.deep_runs | trained, folder, progress)


def _train_first(plan: SourcePlan, out: Path, progress: Progress) -> RunFolder:
    with _unfinished(plan, out) as folder:
        if folder:
            _execute(plan, folder, progress)
    return RunFolder(out)
