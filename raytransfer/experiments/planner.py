"""Checking a source, transfer or finetune config against its tasks, and filling in its defaults."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from raytransfer.agents.agent import Agent
from raytransfer.agents.saved import agent_spaces
from raytransfer.config.schema import (
    ATARI_DQN_DEFAULTS,
    TRANSFERRED_DQN_DEFAULTS,
    VECTOR_DQN_DEFAULTS,
    DQNConfig,
    Experiment,
    FinetuneConfig,
    FinetuneExperiment,
    SourceConfig,
    SourceExperiment,
    TargetConfig,
    TargetExperiment,
    TaskConfig,
    with_defaults,
)
from raytransfer.correspondence.methods import find_method
from raytransfer.correspondence.problem import TaskShape
from raytransfer.errors import InputError
from raytransfer.experiments.agent_files import import_agent
from raytransfer.experiments.plans import SourcePlan, TransferPlan, check_memory, replay_bytes
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.trust import Trust
from raytransfer.sources.library import find_source
from raytransfer.sources.ranking import shape_of
from raytransfer.sources.source import load_task_data
from raytransfer.tasks.environments import Task
from raytransfer.tasks.recorded import RecordedTask, recorded_memory

D = TypeVar("D", bound=DQNConfig)


class _Known(NamedTuple):
    """Of a source, before it is loaded or trained."""

    origin: RunFolder | SourcePlan
    shape: TaskShape
    dqn: dict[str, Any] | None
    """What trains it, unless it is the user's own."""


class Planner:
    """Checks each task and source once, however many trials use it."""

    def __init__(self) -> None:
        self._tasks: dict[str, Task] = {}
        self._saved: dict[str, _Known] = {}
        self._agents: dict[str, Agent] = {}
        self._targets: dict[str, Task] = {}

    def task(self, config: TaskConfig) -> Task:
        key = config.model_dump_json(include={"env", "env_kwargs"})
        if key not in self._tasks:
            self._tasks[key] = Task(config)
        return self._tasks[key].sibling(config)

    def source(self, config: SourceExperiment) -> SourcePlan:
        task, given = self.task(config.source), config.source
        if given.agent:
            if (key := given.model_dump_json()) not in self._agents:
                self._agents[key] = import_agent(given.agent, task, given.allow_pickle)
            return SourcePlan(config, task, self._agents[key])
        defaults = ATARI_DQN_DEFAULTS if task.atari else {}
        defaults = defaults if task.layout.pixels else VECTOR_DQN_DEFAULTS
        dqn = _checked_dqn("dqn", config.dqn, defaults, task)
        return SourcePlan(config.model_copy(update={"dqn": dqn}), task)

    def source_for(self, config: Experiment, task: TaskConfig) -> SourcePlan:
        """A source that another experiment trains first, under the keys that all kinds share."""
        shared = {key: getattr(config, key) for key in Experiment.model_fields}
        return self.source(SourceExperiment(source=SourceConfig(**dict(task)), **shared))

    def transfer(self, config: TargetExperiment, source_seed: int) -> TransferPlan:
        target = self._target(config.target)
        method = find_method(config.correspondence, config.loss, target.layout.pixels)
        listed = config.source if isinstance(config.source, list) else [config.source]
        first = config.model_copy(update={"seed": source_seed})
        known = dict(self._know(each, first) for each in listed)
        if len(known) < len(listed):
            raise InputError("source lists the same source twice")
        reasons = {
            name: method.why_unfit(each.shape, TaskShape.of(target)) for name, each in known.items()
        }
        unfit = {name: reason for name, reason in reasons.items() if reason}
        if len(unfit) == len(known):
            raise InputError("; ".join(dict.fromkeys(unfit.values())))
        method.check(target.live, chooses_source=isinstance(config.source, list))
        fitting = [each for name, each in known.items() if name not in unfit]
        changes: dict[str, Any] = {"correspondence": method.config}
        if isinstance(config.source, SourceConfig) and fitting[0].dqn:
            changes["dqn"] = DQNConfig(**fitting[0].dqn)
        if isinstance(config, FinetuneExperiment):
            changes["finetune"] = _checked_finetune(config, fitting[0], target)
        sources = {name: each.origin for name, each in known.items() if name not in unfit}
        config = config.model_copy(update=changes)
        return TransferPlan(config, method, sources, target, changes.get("finetune"), unfit)

    def _target(self, config: TargetConfig) -> Task:
        if not config.transitions:
            return self.task(config)
        if (key := config.model_dump_json()) not in self._targets:
            task = self.task(config) if config.env else RecordedTask(config)
            recorded_memory(config.transitions, task)
            self._targets[key] = task
        return self._targets[key]

    def _know(self, given: str | SourceConfig, config: TargetExperiment) -> tuple[str, _Known]:
        if isinstance(given, SourceConfig):
            plan = self.source_for(config, given)
            dqn = None if plan.agent else plan.config.dqn.model_dump()
            name = f"{given.agent} on {plan.task}" if given.agent else str(plan.task)
            return name, _Known(plan, TaskShape.of(plan.task), dqn)
        if given not in self._saved:
            folder = find_source(given, Trust(config.allow_code))
            # Of a long list, only what is shortlisted is ever read whole.
            if not isinstance(config.source, list):
                load_task_data(folder)
            *_, is_imported = agent_spaces(folder)
            dqn = None if is_imported else folder.config["dqn"]
            self._saved[given] = _Known(folder, shape_of(folder), dqn)
        return given, self._saved[given]


def _checked_dqn(name: str, given: D, defaults: Mapping[str, Any], task: Task) -> D:
    dqn = with_defaults(given, defaults)
    if dqn.warmup_steps >= dqn.steps:
        if "warmup_steps" in given.model_fields_set:
            raise InputError(
                f"{name}.warmup_steps must be below {name}.steps, or nothing is learned"
            )
        dqn = dqn.model_copy(update={"warmup_steps": dqn.steps // 2})
    check_memory(f"{name}.replay_steps", replay_bytes(task, dqn))
    return dqn


def _checked_finetune(config: FinetuneExperiment, source: _Known, target: Task) -> FinetuneConfig:
    start, shape = config.finetune.start, source.shape
    if isinstance(config.source, list):
        raise InputError("fine-tuning takes one source; a transfer chooses it, as chosen_source")
    if source.dqn is None:
        raise InputError("fine-tuning needs a source that raytransfer trained, not one given as q")
    if not target.live:
        raise InputError("fine-tuning needs a target with an env")
    if isinstance(config.source, str) and config.dqn.model_dump() != DQNConfig().model_dump():
        raise InputError(
            "the dqn keys train a new source; put those for fine-tuning under finetune"
        )
    if start == "source_q" and not shape.fits(TaskShape.of(target)):
        raise InputError(
            f"finetune.start source_q needs the source's {shape.actions} actions and states of "
            f"shape {shape.state_shape}, and {target} has {target.actions} and {target.state_shape}"
        )
    defaults = {k: v for k, v in source.dqn.items() if k not in ("stop_score", "runners", "device")}
    defaults |= TRANSFERRED_DQN_DEFAULTS if start == "transfer" else {}
    return _checked_dqn("finetune", config.finetune, defaults, target)
