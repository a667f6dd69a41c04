"""Cached artifacts: what a transfer needs of its target and does not learn."""

import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from raytransfer.agents.evaluation import Begin, Evaluation, begin_here
from raytransfer.correspondence.pipeline import gather_memory
from raytransfer.correspondence.problem import TaskShape
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.sources.source import Source
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.recorded import recorded_memory
from raytransfer.tasks.rollouts import best_constant_returns
from raytransfer.tasks.seeds import derive_seed

Wait = Callable[[], Mapping[str, Any]]


class Artifact(NamedTuple):
    name: str
    depends_on: tuple[Any, ...]
    make: Callable[[Begin], Wait]

    @property
    def shared_name(self) -> str:
        """Where a sweep keeps it for all the trials that would make the same."""
        return f"shared/{self.name}-{digest(*self.depends_on)}"

    def obtain(self, job: Job, begin: Begin) -> Wait:
        """Read it if it is saved, and otherwise begin to make it."""
        for folder, name in ((job.root, self.shared_name), (job.folder, self.name)):
            if folder.has(f"{name}.npz"):
                return partial(folder.read_arrays, name)
        wait = self.make(begin)

        def save() -> Mapping[str, Any]:
            job.folder.write_arrays(self.name, arrays := wait())
            return arrays

        return save


def digest(*parts: Any) -> str:
    texts = [part.model_dump_json() if hasattr(part, "model_dump") else str(part) for part in parts]
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:16]


def source_digest(plan: TransferPlan) -> str:
    timeless = {"checkpoint_seconds": 0.0, "step_seconds": 20, "allow_code": False}
    parts: list[Any] = [
        source.config.model_copy(update=timeless) if isinstance(source, SourcePlan) else name
        for name, source in plan.sources.items()
    ]
    return digest(*parts, "choice") if plan.chooses else digest(*parts)


def target_memory(plan: TransferPlan) -> Artifact:
    config, steps = plan.config, plan.config.correspondence.memory_steps

    def make(begin: Begin) -> Wait:
        if file := config.target.transitions:
            return recorded_memory(file, plan.target).arrays
        wait = begin(gather_memory, plan.target, steps, config.seed)
        return lambda: wait().arrays()

    return Artifact("target_memory", (config.target, config.seed, steps), make)


def obtain_memory(plan: TransferPlan, job: Job) -> Memory:
    """M_T. It is gathered in this process, since the baselines may hold every worker."""
    with job.progress.stage("Gathering the target's steps"):
        return Memory(**target_memory(plan).obtain(job, begin_here)())


def baselines(plan: TransferPlan, source: Source | None) -> list[Artifact]:
    """The returns of random play, of a constant action, and of the unchanged agent if it fits."""
    config, target = plan.config, plan.target
    seed, shared = derive_seed(config.seed, "evaluation"), (config.target, config.seed)

    def played(policy: nn.Module | None, begin: Begin) -> Wait:
        episodes = Evaluation(target, policy, config.evaluation, seed, begin)
        return lambda: {"returns": list(episodes)}

    def constant(begin: Begin) -> Wait:
        wait = begin(best_constant_returns, target, config.evaluation, seed)
        return lambda: {"returns": wait()}

    artifacts = [
        Artifact("random_score", (*shared, config.evaluation), partial(played, None)),
        Artifact("constant_score", (*shared, config.evaluation), constant),
    ]
    if source and TaskShape.of(source.agent).fits(TaskShape.of(target)):
        depends_on = (*shared, config.evaluation, source_digest(plan))
        artifacts.append(Artifact("no_transfer_score", depends_on, partial(played, source.agent)))
    return artifacts
