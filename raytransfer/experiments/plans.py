"""What source, transfer and finetune experiments will do, checked before Ray starts."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from raytransfer.agents.networks import QNetwork
from raytransfer.config import (
    ATARI_DQN_DEFAULTS,
    FROM_LOSS_DEFAULTS,
    TRANSFERRED_DQN_DEFAULTS,
    VECTOR_DQN_DEFAULTS,
    CorrespondenceConfig,
    DQNConfig,
    Experiment,
    FinetuneConfig,
    FinetuneExperiment,
    SourceExperiment,
    TargetExperiment,
    TaskConfig,
)
from raytransfer.correspondence.pair import find_generator
from raytransfer.errors import InputError
from raytransfer.experiments.library import Source, find_source
from raytransfer.runs.folder import RunFolder
from raytransfer.sweeps import Needs
from raytransfer.tasks.environments import Task

S = TypeVar("S", bound=BaseModel)
D = TypeVar("D", bound=DQNConfig)


@dataclass(frozen=True)
class SourcePlan:
    config: SourceExperiment
    task: Task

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
        return [
            f"1 trial: train DQN on {self.task} for up to {dqn.steps:,} steps",
            f"CPUs: 1 for the learner, {dqn.runners} for EnvRunners",
            f"Replay: up to {_replay_bytes(self.task, dqn) / 1e6:,.0f} MB",
        ]


@dataclass(frozen=True)
class TransferPlan:
    """Fine-tuning is a transfer with a `finetune`."""

    config: TargetExperiment
    source: RunFolder | SourcePlan
    target: Task
    finetune: FinetuneConfig | None = None

    @property
    def to_train_first(self) -> list[SourcePlan]:
        return [self.source] if isinstance(self.source, SourcePlan) else []

    @property
    def maps(self) -> bool:
        """Whether it learns a correspondence, which fine-tuning's baselines do not."""
        return self.finetune is None or self.finetune.start == "transfer"

    @property
    def resources(self) -> dict[str, int]:
        settings = self.config.correspondence
        runners = [dqn.runners for dqn in self._driver_dqns]
        gpus = settings.workers * (settings.device == "cuda")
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
            gpus = settings.workers * (settings.device == "cuda")
            return needs._replace(train_workers=settings.workers, train_gpus=gpus)
        return needs._replace(gpus=max(needs.gpus, int(settings.device == "cuda")))

    def describe(self) -> list[str]:
        settings = self.config.correspondence
        lines = [line for plan in self.to_train_first for line in plan.describe()]
        name = "that source" if lines else self.config.source
        if self.maps:
            steps = settings.memory_steps + settings.selection_steps * (
                settings.generator == "warp"
            )
            games = f", and games every {settings.play_every:,} updates" * bool(settings.play_every)
            lines += [
                f"1 trial: transfer {name} to {self.target} from up to {steps:,} target steps"
                + games,
                f"CPUs: {settings.workers} for Ray Train workers",
            ]
        if dqn := self.finetune:
            lines += [
                f"{'Then' if self.maps else '1 trial'}: DQN on {self.target} for up to "
                f"{dqn.steps:,} steps, with finetune.start {dqn.start}",
                f"CPUs: 1 for the learner, {dqn.runners} for EnvRunners",
            ]
        return lines


class Planner:
    """Checks each task and source once, however many trials use it."""

    def __init__(self) -> None:
        self._tasks: dict[str, Task] = {}
        self._sources: dict[str, tuple[RunFolder, tuple[int, ...], int]] = {}

    def task(self, config: TaskConfig) -> Task:
        key = config.model_dump_json(exclude={"variants"})
        if key not in self._tasks:
            self._tasks[key] = Task(config)
        return self._tasks[key].sibling(config)

    def source(self, config: SourceExperiment) -> SourcePlan:
        task = self.task(config.source)
        defaults = ATARI_DQN_DEFAULTS if task.atari else {}
        defaults = defaults if task.layout.pixels else VECTOR_DQN_DEFAULTS
        dqn = _checked_dqn("dqn", config.dqn, defaults, task)
        return SourcePlan(config.model_copy(update={"dqn": dqn}), task)

    def source_for(self, config: Experiment, task: TaskConfig) -> SourcePlan:
        """A source that another experiment trains first, under the keys that all kinds share."""
        shared = {key: getattr(config, key) for key in Experiment.model_fields}
        return self.source(SourceExperiment(source=task, **shared))

    def transfer(self, config: TargetExperiment, source_seed: int) -> TransferPlan:
        target = self.task(config.target)
        changes: dict[str, Any] = {"correspondence": _checked_correspondence(config.correspondence)}
        source: RunFolder | SourcePlan
        if isinstance(config.source, str):
            source, shape, actions = self._saved(config.source)
            trained_with = source.config["dqn"]
        else:
            source = self.source_for(config.model_copy(update={"seed": source_seed}), config.source)
            shape, actions = source.task.state_shape, source.task.actions
            changes["dqn"] = source.config.dqn
            trained_with = source.config.dqn.model_dump()
        _check_corresponds(shape, actions, target)
        if isinstance(config, FinetuneExperiment):
            changes["finetune"] = _checked_finetune(config, trained_with, target, shape)
        return TransferPlan(
            config.model_copy(update=changes), source, target, changes.get("finetune")
        )

    def _saved(self, name: str) -> tuple[RunFolder, tuple[int, ...], int]:
        if name not in self._sources:
            q = Source.load(folder := find_source(name)).q
            self._sources[name] = folder, q.state_shape, q.actions
        return self._sources[name]


def check_memory(what: str, needed: int) -> None:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory / 2:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.0f} GB, over half of this machine's "
            f"{memory / 1e9:.0f} GB"
        )


def _with_defaults(section: S, defaults: Mapping[str, Any]) -> S:
    return type(section)(**{**defaults, **section.model_dump(exclude_unset=True)})


def _dqn_needs(dqn: DQNConfig) -> Needs:
    return Needs(runners=dqn.runners * (dqn.runners > 1), gpus=int(dqn.device == "cuda"))


def _checked_dqn(name: str, given: D, defaults: Mapping[str, Any], task: Task) -> D:
    dqn = _with_defaults(given, defaults)
    if dqn.warmup_steps >= dqn.steps:
        if "warmup_steps" in given.model_fields_set:
            raise InputError(
                f"{name}.warmup_steps must be below {name}.steps, or nothing is learned"
            )
        dqn = dqn.model_copy(update={"warmup_steps": dqn.steps // 2})
    check_memory(f"{name}.replay_steps", _replay_bytes(task, dqn))
    return dqn


def _checked_finetune(
    config: FinetuneExperiment, trained_with: dict[str, Any], target: Task, shape: tuple[int, ...]
) -> FinetuneConfig:
    start = config.finetune.start
    if isinstance(config.source, str) and config.dqn.model_dump() != DQNConfig().model_dump():
        raise InputError(
            "the dqn keys train a new source; put those for fine-tuning under finetune"
        )
    if start == "source_q" and target.state_shape != shape:
        raise InputError(
            f"finetune.start source_q needs states of the source's shape, {shape}, and {target} "
            f"gives {target.state_shape}"
        )
    defaults = {
        k: v for k, v in trained_with.items() if k not in ("stop_score", "runners", "device")
    }
    defaults |= TRANSFERRED_DQN_DEFAULTS if start == "transfer" else {}
    return _checked_dqn("finetune", config.finetune, defaults, target)


def _checked_correspondence(given: CorrespondenceConfig) -> CorrespondenceConfig:
    find_generator(given.generator, given.size)
    if given.generator == "warp":
        return given
    settings = _with_defaults(given, FROM_LOSS_DEFAULTS[given.size])
    if settings.align or not settings.updates:
        raise InputError(
            f"the {settings.generator} generator learns from the loss alone, so it needs "
            "correspondence.align false and correspondence.updates above 0"
        )
    return settings


def _check_corresponds(shape: tuple[int, ...], actions: int, target: Task) -> None:
    if not (len(shape) == 3 and target.layout.pixels):
        role = "source" if target.layout.pixels else "target"
        raise InputError(f"transfer maps frames to frames, and the {role} gives vectors")
    if target.state_shape[0] != shape[0]:
        raise InputError(
            f"the source sees {shape[0]} frames or channels at once, and {target} gives "
            f"{target.state_shape[0]}; stack and colour its frames as the source's are"
        )
    if target.actions != actions:
        raise InputError(f"the source has {actions} actions, and {target} has {target.actions}")


def _replay_bytes(task: Task, dqn: DQNConfig) -> int:
    planes, *frame = task.state_shape
    size = math.prod(frame) // QNetwork.pool_size(task.state_shape) ** 2
    size = size if task.layout.pixels else 4 * size
    # Only an Atari task is known to be a frame stack before it has been played.
    frames = 1 + planes / dqn.fragment_length if task.atari else planes
    return int(min(dqn.replay_steps, dqn.steps) * (frames * size + 16 * planes + 16))
