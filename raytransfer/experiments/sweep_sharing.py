"""Making once what several of a sweep's trials need."""

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from raytransfer.agents.networks import to_arrays
from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.sweep import stored
from raytransfer.errors import InputError
from raytransfer.experiments.execution import load_source, prepare
from raytransfer.experiments.groundwork import (
    Piece,
    baselines,
    digest,
    source_digest,
    target_memory,
)
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.library import Source
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.sweep_plan import SweepPlan


def share(plan: SweepPlan, job: Job) -> list[Callable[[], Any]]:
    """Sources and libraries, then the memories and baselines that several trials would make."""
    made: dict[str, Any] = {}
    keys, pieces = [], []
    for trial in plan.trials:
        if isinstance(trial, SourcePlan):
            made[key := ""] = None
        elif isinstance(trial, TransferPlan):
            if (key := source_digest(trial)) not in made:
                made[key] = load_source(trial, job, f"shared/source-{key}")
                _refuse_changed(made[key], key, job)
            pieces += baselines(trial, made[key]) + [target_memory(trial)] * trial.maps
        elif (key := digest(*trial.library_depends_on)) not in made:
            made[key] = prepare(trial, job.within(f"shared/library-{key}", trial.config))
        keys.append(key)
    _make_shared(pieces, job)
    getters = {key: stored(value) for key, value in made.items()}
    return [getters[key] for key in keys]


def _refuse_changed(source: Source, key: str, job: Job) -> None:
    """Trials from before and after a source was retrained must not mix."""
    weights = hashlib.sha256(b"".join(map(np.ndarray.tobytes, to_arrays(source.q).values())))
    known = job.folder.summary.get("source_digests", {})
    if known.setdefault(key, weights.hexdigest()) != weights.hexdigest():
        raise InputError(f"the source has changed since {job.folder.path} began; use a new folder")
    job.folder.update_summary({"source_digests": known})


def _make_shared(pieces: list[Piece], job: Job) -> None:
    named = [(piece.shared_name, piece) for piece in pieces]
    users, saved = Counter(name for name, _ in named), set(job.folder.names("shared"))
    missing = [
        (name, piece)
        for name, piece in dict(named).items()
        if users[name] > 1 and f"{name.removeprefix('shared/')}.npz" not in saved
    ]
    if not missing:
        return
    # A few at a time, since memories are large.
    at_once = 4 * int(min(max(capacity("CPU"), 1), 16))
    with job.progress.stage("Making what trials share"):
        for first in range(0, len(missing), at_once):
            for name, wait in [(n, piece.begin()) for n, piece in missing[first : first + at_once]]:
                try:
                    arrays = wait()
                except Exception:
                    # Each trial that needs it meets the same fault, and records it.
                    continue
                job.folder.write_arrays(name, arrays)
