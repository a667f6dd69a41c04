"""Handing a plan to its kind of experiment, each of which imports its own slow part of Ray."""

from typing import Any

from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.source import run_source
from raytransfer.experiments.sweep.plan import TrialPlan
from raytransfer.experiments.transfer.run import keep_agent, run_transfer
from raytransfer.runs.folder import RunFolder
from raytransfer.sources.library import LibrarySource, PackedSource
from raytransfer.sources.source import Source


def prepare(plan: TrialPlan, job: Job) -> Any:
    """What an experiment starts from: nothing, sources, or a library."""
    if isinstance(plan, SourcePlan):
        return None
    if isinstance(plan, TransferPlan):
        return load_sources(plan, job, "sources" if plan.chooses else "source")
    from raytransfer.experiments.match.dqn_library import DQNLibrary
    from raytransfer.experiments.match.library import build_library
    from raytransfer.experiments.match.linear_plan import LinearMatchPlan

    trained = {
        name: _train_first(source, job, f"sources/{number}")
        for number, (name, source) in enumerate(plan.deep_to_train.items())
    }
    deep = plan.deep_runs | trained
    if not isinstance(plan, LinearMatchPlan):
        return DQNLibrary.of(_for_workers(deep))
    job.folder.stage("library", lambda: build_library(plan, deep, job.folder, job.progress))
    return job.folder


def load_sources(plan: TransferPlan, job: Job, name: str) -> Source | dict[str, RunFolder]:
    """One source, or several to choose from. Any that are trained first go in the folder `name`."""
    folders = {
        key: _train_first(source, job, f"{name}/{number}" if plan.chooses else name)
        if isinstance(source, SourcePlan)
        else source
        for number, (key, source) in enumerate(plan.sources.items())
    }
    return _for_workers(folders) if plan.chooses else Source.load(*folders.values())


def _for_workers(sources: dict[str, RunFolder]) -> dict[str, RunFolder]:
    """A library is too large to carry, so whoever chooses from it must see it."""
    return {
        name: folder if isinstance(folder, LibrarySource) else PackedSource(folder)
        for name, folder in sources.items()
    }


def learn(plan: TrialPlan, prepared: Any, job: Job) -> None:
    if isinstance(plan, SourcePlan):
        run_source(plan, job)
    elif not isinstance(plan, TransferPlan):
        from raytransfer.experiments.match.run import run_match

        run_match(plan, prepared, job)
    else:
        _transfer(plan, prepared, job)


def _transfer(plan: TransferPlan, source: Source | dict[str, RunFolder], job: Job) -> None:
    if not isinstance(source, Source):
        from raytransfer.experiments.transfer.choice import choose_source

        source = choose_source(plan, source, job)
    source.refuse_if_changed(job.folder, "q")
    keep_agent(source, job.folder)
    if plan.finetune:
        from raytransfer.experiments.finetune import run_finetune

        run_finetune(plan, plan.finetune, source, job)
    else:
        run_transfer(plan, source, job)


def _train_first(plan: SourcePlan, job: Job, name: str) -> RunFolder:
    job = job.within(name, plan.config)
    if not job.folder.summary["finished"]:
        with job.attempt():
            learn(plan, None, job)
    return job.folder
