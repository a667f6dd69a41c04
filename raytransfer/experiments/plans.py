"""What source, transfer and finetune experiments will do, checked before Ray starts."""

import math
import os
from dataclasses import dataclass, field

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.config.schema import DQNConfig, FinetuneConfig, SourceExperiment, TargetExperiment
from raytransfer.config.sweeps import Needs
from raytransfer.correspondence.method import Method
from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.environments import Task

MOST_LISTED = 30


@dataclass(frozen=True)
class SourcePlan:
    config: SourceExperiment
    task: Task
    agent: Agent | None = None
    """The user's own, which needs no training."""

    @property
    def resources(self) -> dict[str, int]:
        return {"CPU": self.config.dqn.runners}

    @property
    def driver_needs_gpu(self) -> bool:
        return self.config.dqn.device == "cuda"

    @property
    def as_trial(self) -> Needs:
        return _dqn_needs(self.config.dqn)

    def describe(self) -> list[str]:
        dqn = self.config.dqn
        if self.agent:
            name = self.config.source.agent
            return [f"1 trial: score {name} on {self.task}, and model that task"]
        return [
            f"1 trial: train DQN on {self.task} for up to {dqn.steps:,} steps",
            f"CPUs: 1 for the learner, {dqn.runners} for EnvRunners",
            f"Replay: up to {replay_bytes(self.task, dqn) / 1e6:,.0f} MB",
        ]


@dataclass(frozen=True)
class TransferPlan:
    """Fine-tuning is a transfer with a `finetune`."""

    config: TargetExperiment
    method: Method
    sources: dict[str, RunFolder | SourcePlan]
    """By name."""
    target: Task
    finetune: FinetuneConfig | None = None
    unfit: dict[str, str] = field(default_factory=dict)
    """Listed sources that cannot correspond to the target, and why."""
    takes_scores: bool = True
    chooses: bool = False
    """Whether `source` is a list or a library."""

    @property
    def is_scored(self) -> bool:
        return self.takes_scores and self.target.live

    @property
    def selection_steps(self) -> int:
        return self.config.correspondence.selection_steps if self.target.live else 0

    @property
    def to_train_first(self) -> list[SourcePlan]:
        return [source for source in self.sources.values() if isinstance(source, SourcePlan)]

    @property
    def maps(self) -> bool:
        """Whether it learns a correspondence, which fine-tuning's baselines do not."""
        return self.finetune is None or self.finetune.start == "transfer"

    @property
    def resources(self) -> dict[str, int]:
        settings = self.config.correspondence
        runners = [dqn.runners for dqn in self._driver_dqns]
        gpus = settings.workers if settings.device == "cuda" else 0
        return {"CPU": max([settings.workers, *runners]), "GPU": gpus}

    @property
    def driver_needs_gpu(self) -> bool:
        return any(dqn.device == "cuda" for dqn in self._driver_dqns)

    @property
    def _driver_dqns(self) -> list[DQNConfig]:
        dqns = [plan.config.dqn for plan in self.to_train_first]
        return [*dqns, self.finetune] if self.finetune else dqns

    @property
    def as_trial(self) -> Needs:
        needs = _dqn_needs(self.finetune) if self.finetune else Needs()
        settings = self.config.correspondence
        if not self.maps:
            return needs
        if settings.workers > 1:
            gpus = settings.workers if settings.device == "cuda" else 0
            return needs._replace(train_workers=settings.workers, train_gpus=gpus)
        return needs._replace(gpus=max(needs.gpus, int(settings.device == "cuda")))

    def describe(self) -> list[str]:
        settings = self.config.correspondence
        lines = [line for plan in self.to_train_first for line in plan.describe()]
        name = (
            f"the best of {len(self.sources):,} sources"
            if self.chooses
            else next(iter(self.sources))
        )
        unfit = list(self.unfit.items())
        lines += [f"Left out: {source}, since {reason}" for source, reason in unfit[:MOST_LISTED]]
        if len(unfit) > MOST_LISTED:
            lines.append(f"Left out: {len(unfit) - MOST_LISTED:,} more")
        if self.maps:
            recorded = self.config.target.transitions
            steps = self.selection_steps + (0 if recorded else settings.memory_steps)
            origin = f"{recorded} and " if recorded else ""
            rounds = (
                f", and episodes every {settings.play_every:,} updates"
                if settings.play_every
                else ""
            )
            lines += [
                f"1 trial: transfer {name} to {self.target} from {origin}up to {steps:,} target "
                f"steps{rounds}",
                f"CPUs: {settings.workers} for Ray Train workers",
            ]
        if dqn := self.finetune:
            lines += [
                f"{'Then' if self.maps else '1 trial'}: DQN on {self.target} for up to "
                f"{dqn.steps:,} steps, with finetune.start {dqn.start}",
                f"CPUs: 1 for the learner, {dqn.runners} for EnvRunners",
            ]
        return lines


def check_memory(what: str, needed: int) -> None:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory / 2:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.0f} GB, over half of this machine's "
            f"{memory / 1e9:.0f} GB"
        )


def _dqn_needs(dqn: DQNConfig) -> Needs:
    return Needs(runners=dqn.runners if dqn.runners > 1 else 0, gpus=int(dqn.device == "cuda"))


def replay_bytes(task: Task, dqn: DQNConfig, pooled: bool = True) -> int:
    """Frames are `pooled` for our own network, and kept whole for an imported one."""
    planes, *frame = task.state_shape
    size = math.prod(frame) // (QNetwork.pool_size(task.state_shape) if pooled else 1) ** 2
    size = size if task.layout.pixels else 4 * size
    # Only an Atari task is known to be a frame stack before it has been played.
    frames = 1 + planes / dqn.fragment_length if task.atari else planes
    return int(min(dqn.replay_steps, dqn.steps) * (frames * size + 16 * planes + 16))
