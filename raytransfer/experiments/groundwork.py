"""What a transfer needs of its target and does not learn: M_T and the baselines' scores."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from torch import nn

from raytransfer.distributed.games import begin
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.scores import evaluation_games
from raytransfer.sources.library import Source
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.recorded import recorded_memory
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.seeds import derive_seed

Wait = Callable[[], Mapping[str, Any]]


class Piece(NamedTuple):
    name: str
    depends_on: tuple[Any, ...]
    begin: Callable[[], Wait]

    @property
    def shared_name(self) -> str:
        """Where a sweep keeps it for all the trials that would make the same."""
        return f"shared/{self.name}-{digest(*self.depends_on)}"

    def obtain(self, job: Job) -> Wait:
        """Read it if it is saved, and otherwise begin to make it."""
        for folder, name in ((job.root, self.shared_name), (job.folder, self.name)):
            if folder.has(f"{name}.npz"):
                return partial(folder.read_arrays, name)
        wait = self.begin()

        def save() -> Mapping[str, Any]:
            job.folder.write_arrays(self.name, arrays := wait())
            return arrays

        return save


def digest(*parts: Any) -> str:
    texts = [part.model_dump_json() if hasattr(part, "model_dump") else str(part) for part in parts]
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:16]


def source_digest(plan: TransferPlan) -> str:
    timeless = {"checkpoint_seconds": 0.0, "step_seconds": 20}
    return digest(
        *(
            source.config.model_copy(update=timeless) if isinstance(source, SourcePlan) else name
            for name, source in plan.sources.items()
        ),
        *["choice"] * plan.chooses,
    )


def target_memory(plan: TransferPlan, start: Callable[..., Callable[[], Memory]] = begin) -> Piece:
    config, steps = plan.config, plan.config.correspondence.memory_steps

    def begin_memory() -> Wait:
        if file := config.target.transitions:
            return recorded_memory(file, plan.target).arrays
        wait = start(collect, plan.target, None, steps, derive_seed(config.seed, "target"))
        return lambda: wait().arrays()

    return Piece("target_memory", (config.target, config.seed, steps), begin_memory)


def lazy_memory(plan: TransferPlan, job: Job) -> Callable[[], Memory]:
    """M_T, made or read when it is first asked for."""

    @cache
    def memory() -> Memory:
        with job.progress.stage("Gathering the target's steps"):
            # In this process, which would only wait for a worker that the baselines may hold.
            return Memory(**target_memory(plan, partial).obtain(job)())

    return memory


def baselines(plan: TransferPlan, source: Source | None) -> list[Piece]:
    """Without a source, those that any would have."""
    config = plan.config

    def piece(name: str, q: nn.Module | None, *more: str) -> Piece:
        def begin_games() -> Wait:
            games = evaluation_games(plan.target, q, config)
            return lambda: {"returns": list(games)}

        return Piece(name, (config.target, config.seed, config.evaluation, *more), begin_games)

    pieces = [piece("random_score", None)]
    spaces = plan.target.state_shape, plan.target.actions
    if source and spaces == (source.q.state_shape, source.q.actions):
        pieces.append(piece("no_transfer_score", source.q, source_digest(plan)))
    return pieces
