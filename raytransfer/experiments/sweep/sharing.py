"""Making once what several of a sweep's trials need."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.sweep import stored
from raytransfer.experiments.execution import load_sources, prepare
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.sweep.plan import SweepPlan
from raytransfer.experiments.transfer.artifacts import (
    Artifact,
    baselines,
    digest,
    source_digest,
    target_memory,
)


def share(plan: SweepPlan, job: Job) -> list[Callable[[], Any]]:
    """Sources and libraries, then the memories and baselines that several trials would make."""
    made: dict[str, Any] = {}
    keys, artifacts = [], []
    for trial in plan.trials:
        if isinstance(trial, SourcePlan):
            made[key := ""] = None
        elif isinstance(trial, TransferPlan):
            if (key := source_digest(trial)) not in made:
                made[key] = load_sources(trial, job, f"shared/source-{key}")
                if not trial.chooses:
                    made[key].refuse_if_changed(job.folder, key)
            source = None if trial.chooses else made[key]
            artifacts += baselines(trial, source)
            if trial.maps:
                artifacts.append(target_memory(trial))
        elif (key := digest(*trial.library_depends_on)) not in made:
            made[key] = prepare(trial, job.within(f"shared/library-{key}", trial.config))
        keys.append(key)
    _make_shared(artifacts, job)
    getters = {key: stored(value) for key, value in made.items()}
    return [getters[key] for key in keys]


def _make_shared(artifacts: list[Artifact], job: Job) -> None:
    named = [(artifact.shared_name, artifact) for artifact in artifacts]
    users, saved = Counter(name for name, _ in named), set(job.folder.names("shared"))
    missing = [
        (name, artifact)
        for name, artifact in dict(named).items()
        if users[name] > 1 and f"{name.removeprefix('shared/')}.npz" not in saved
    ]
    if not missing:
        return
    # A few at a time, since memories are large.
    at_once = 4 * int(min(max(capacity("CPU"), 1), 16))
    with job.progress.stage("Making what trials share"):
        for first in range(0, len(missing), at_once):
            for name, wait in [
                (n, artifact.make(job.begin)) for n, artifact in missing[first : first + at_once]
            ]:
                try:
                    arrays = wait()
                except Exception:
                    # Each trial that needs it meets the same fault, and records it.
                    continue
                job.folder.write_arrays(name, arrays)
