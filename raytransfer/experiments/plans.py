"""What source and transfer experiments will do, checked before Ray starts."""

import math
import os
from dataclasses import dataclass

import torch

from raytransfer.agents.networks import QNetwork
from raytransfer.config import (
    ATARI_DQN_DEFAULTS,
    VECTOR_DQN_DEFAULTS,
    DQNConfig,
    Experiment,
    SourceExperiment,
    TaskConfig,
    TransferExperiment,
)
from raytransfer.errors import InputError
from raytransfer.experiments.library import Source, find_source
from raytransfer.tasks.environments import Task


@dataclass(frozen=True)
class SourcePlan:
    config: SourceExperiment
    task: Task

    @property
    def cpus(self) -> int:
        return self.config.dqn.runners

    def describe(self) -> list[str]:
        dqn = self.config.dqn
        return [
            f"1 trial: train DQN on {self.task} for up to {dqn.steps:,} steps",
            f"CPUs: 1 for the learner, {dqn.runners} for EnvRunners",
            f"Replay: up to {_replay_bytes(self.task, dqn) / 1e6:,.0f} MB",
        ]


@dataclass(frozen=True)
class TransferPlan:
    config: TransferExperiment
    source: Source | SourcePlan
    target: Task

    @property
    def cpus(self) -> int:
        source_cpus = self.source.cpus if isinstance(self.source, SourcePlan) else 0
        return max(self.config.correspondence.workers, source_cpus)

    def describe(self) -> list[str]:
        settings = self.config.correspondence
        steps = settings.memory_steps + settings.selection_steps
        first = self.source.describe() if isinstance(self.source, SourcePlan) else []
        name = "that source" if first else self.config.source
        return [
            *first,
            f"1 trial: transfer {name} to {self.target} from up to {steps:,} target steps",
            f"CPUs: {settings.workers} for Ray Train workers",
        ]


def check_memory(what: str, needed: int) -> None:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory / 2:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.0f} GB, over half of this machine's "
            f"{memory / 1e9:.0f} GB"
        )


def plan_source(config: SourceExperiment) -> SourcePlan:
    task = Task(config.source)
    defaults = ATARI_DQN_DEFAULTS if task.atari else {}
    defaults = defaults if task.layout.pixels else VECTOR_DQN_DEFAULTS
    dqn = DQNConfig(**defaults | config.dqn.model_dump(exclude_unset=True))
    if dqn.warmup_steps >= dqn.steps:
        if "warmup_steps" in config.dqn.model_fields_set:
            raise InputError("dqn.warmup_steps must be below dqn.steps, or nothing is learned")
        dqn = dqn.model_copy(update={"warmup_steps": dqn.steps // 2})
    if dqn.device == "cuda" and not torch.cuda.is_available():
        raise InputError("dqn.device is cuda, and the driver's machine has no GPU")
    check_memory("dqn.replay_steps", _replay_bytes(task, dqn))
    return SourcePlan(config.model_copy(update={"dqn": dqn}), task)


def plan_source_for(config: Experiment, task: TaskConfig) -> SourcePlan:
    """A source that another experiment trains first, under the keys that all kinds share."""
    shared = {key: getattr(config, key) for key in Experiment.model_fields}
    return plan_source(SourceExperiment(source=task, **shared))


def plan_transfer(config: TransferExperiment) -> TransferPlan:
    target = Task(config.target)
    source: Source | SourcePlan
    if isinstance(config.source, str):
        source = Source.load(find_source(config.source))
        shape, actions = source.q.state_shape, source.q.actions
    else:
        source = plan_source_for(config, config.source)
        config = config.model_copy(update={"dqn": source.config.dqn})
        shape, actions = source.task.layout.state_shape, source.task.actions
    if not (len(shape) == 3 and target.layout.pixels):
        role = "source" if target.layout.pixels else "target"
        raise InputError(f"transfer maps frames to frames, and the {role} gives vectors")
    if target.layout.state_shape[0] != shape[0]:
        raise InputError(
            f"the source sees {shape[0]} frames or channels at once, and {target} gives "
            f"{target.layout.state_shape[0]}; stack and colour its frames as the source's are"
        )
    if target.actions != actions:
        raise InputError(f"the source has {actions} actions, and {target} has {target.actions}")
    return TransferPlan(config, source, target)


def _replay_bytes(task: Task, dqn: DQNConfig) -> int:
    planes, *frame = task.layout.state_shape
    size = math.prod(frame) // QNetwork.pool_size(task.layout.state_shape) ** 2
    size = size if task.layout.pixels else 4 * size
    # Only an Atari task is known to be a frame stack before it has been played.
    frames = 1 + planes / dqn.fragment_length if task.atari else planes
    return int(min(dqn.replay_steps, dqn.steps) * (frames * size + 16 * planes + 16))
