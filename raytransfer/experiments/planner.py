"""Checking a source, transfer or finetune config against its tasks, and filling in its defaults."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from pydantic import JsonValue

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.imported import why_untrainable
from raytransfer.agents.saved import agent_spaces, load_agent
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
from raytransfer.correspondence.method import Method
from raytransfer.correspondence.methods import find_method
from raytransfer.correspondence.problem import TaskShape
from raytransfer.errors import InputError
from raytransfer.experiments.agent_files import import_agent
from raytransfer.experiments.plans import SourcePlan, TransferPlan, check_memory, replay_bytes
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.trust import Trust
from raytransfer.sources.entry import shape_of
from raytransfer.sources.library import LibrarySource, find_choices, find_source
from raytransfer.sources.ranking import unfit_reasons
from raytransfer.sources.source import load_task_data
from raytransfer.tasks.environments import Task
from raytransfer.tasks.recorded import RecordedTask, recorded_memory

# At the rate that suits ours, a plain MLP hardly learns changed physics within the default steps.
IMPORTED_VECTOR_RATE = 5e-4
NOT_INHERITED = ("stop_score", "runners", "device")
# Parts of a method's settings, each with the key that turns it off at 0.
UNSEEN_BY_DQN = {"correction": "rounds", "delay": "most"}
THROUGH_WRAP = "transfer the agent, and train it further through wrap, as docs/sb3.md shows"


class _Known(NamedTuple):
    """Of a source, before it is loaded or trained."""

    origin: RunFolder | SourcePlan
    shape: TaskShape

    def dqn(self) -> dict[str, Any] | None:
        """What trains it, unless it is the user's own."""
        origin = self.origin
        if isinstance(origin, SourcePlan):
            return None if origin.agent else origin.config.dqn.model_dump()
        *_, is_imported = agent_spaces(origin)
        return None if is_imported else origin.config["dqn"]


class Planner:
    """Checks each task and source once, however many trials use it."""

    def __init__(self) -> None:
        self._tasks: dict[str, Task] = {}
        self._saved: dict[str, dict[str, _Known]] = {}
        self._agents: dict[str, Agent] = {}
        self._targets: dict[str, Task] = {}

    def task(self, config: TaskConfig) -> Task:
        key = config.model_dump_json(include={"env", "env_kwargs"})
        if key not in self._tasks:
            self._tasks[key] = Task(config)
        return self._tasks[key].sibling(config)

    def source(self, config: SourceExperiment) -> SourcePlan:
        task, given = self.task(config.source), config.source
        if task.continuous and task.layout.pixels:
            raise InputError(
                f"{task} gives frames, and Box actions are mapped between vectors only"
            )
        if given.agent:
            if (key := given.model_dump_json()) not in self._agents:
                self._agents[key] = import_agent(given.agent, task, given.allow_pickle)
            return SourcePlan(config, task, self._agents[key])
        if task.continuous:
            raise InputError(
                f"{task} has Box actions, and the DQN that trains a source needs Discrete ones; "
                "give your own agent as the source's policy"
            )
        dqn = _checked_dqn("dqn", config.dqn, _dqn_defaults(task), task)
        return SourcePlan(config.model_copy(update={"dqn": dqn}), task)

    def source_for(self, config: Experiment, task: TaskConfig) -> SourcePlan:
        """A source that another experiment trains first, under the keys that all kinds share."""
        shared = {key: getattr(config, key) for key in Experiment.model_fields}
        return self.source(SourceExperiment(source=SourceConfig(**dict(task)), **shared))

    def transfer(self, config: TargetExperiment, source_seed: int) -> TransferPlan:
        target = self._target(config.target)
        if isinstance(config, FinetuneExperiment):
            _check_finetune_target(target)
        method = find_method(config.correspondence, config.loss, target.layout.pixels)
        listed = config.source if isinstance(config.source, list) else [config.source]
        first = config.model_copy(update={"seed": source_seed})
        found = [self._know(each, first) for each in listed]
        known = {name: each for part in found for name, each in part.items()}
        if len(known) < sum(map(len, found)):
            raise InputError("source lists the same source twice")
        is_library = any(isinstance(each.origin, LibrarySource) for each in known.values())
        chooses = is_library or isinstance(config.source, list)
        unfit = unfit_reasons({name: each.shape for name, each in known.items()}, target, method)
        if isinstance(config, FinetuneExperiment) and config.finetune.start != "scratch":
            others = (name for name in known if name not in unfit)
            reasons = {name: _why_not_finetuned(name, known[name]) for name in others}
            unfit |= {name: reason for name, reason in reasons.items() if reason}
        if len(unfit) == len(known):
            raise InputError("; ".join(dict.fromkeys(unfit.values())))
        method.check(target.live, chooses_source=chooses)
        fitting = [each for name, each in known.items() if name not in unfit]
        changes: dict[str, Any] = {"correspondence": method.config}
        if isinstance(config.source, SourceConfig) and (dqn := fitting[0].dqn()):
            changes["dqn"] = DQNConfig(**dqn)
        if isinstance(config, FinetuneExperiment):
            changes["finetune"] = _checked_finetune(config, fitting, target, chooses)
            method = _for_finetuning(method)
        sources = {name: each.origin for name, each in known.items() if name not in unfit}
        config = config.model_copy(update=changes)
        finetune = changes.get("finetune")
        return TransferPlan(config, method, sources, target, finetune, unfit, chooses=chooses)

    def _target(self, config: TargetConfig) -> Task:
        if not config.transitions:
            return self.task(config)
        if (key := config.model_dump_json()) not in self._targets:
            task = self.task(config) if config.env else RecordedTask(config)
            recorded_memory(config.transitions, task)
            self._targets[key] = task
        return self._targets[key]

    def _know(self, given: str | SourceConfig, config: TargetExperiment) -> dict[str, _Known]:
        """One source, or all of a library's, by name."""
        if isinstance(given, SourceConfig):
            plan = self.source_for(config, given)
            name = f"{given.agent} on {plan.task}" if given.agent else str(plan.task)
            return {name: _Known(plan, TaskShape.of(plan.task))}
        if given not in self._saved:
            trust = Trust(config.allow_code)
            if library := find_choices(given, trust):
                known = {name: _Known(each, each.entry.shape) for name, each in library.items()}
            else:
                folder = find_source(given, trust)
                # Of a long list, only what is shortlisted is ever read whole.
                if not isinstance(config.source, list):
                    load_task_data(folder)
                known = {given: _Known(folder, shape_of(folder))}
            self._saved[given] = known
        return self._saved[given]


def _dqn_defaults(task: Task) -> dict[str, Any]:
    if not task.layout.pixels:
        return VECTOR_DQN_DEFAULTS
    return ATARI_DQN_DEFAULTS if task.atari else {}


def _checked_dqn[D: DQNConfig](
    name: str, given: D, defaults: Mapping[str, Any], task: Task, pooled: bool = True
) -> D:
    dqn = with_defaults(given, defaults)
    if dqn.warmup_steps >= dqn.steps:
        if "warmup_steps" in given.model_fields_set:
            raise InputError(
                f"{name}.warmup_steps must be below {name}.steps, or nothing is learned"
            )
        dqn = dqn.model_copy(update={"warmup_steps": dqn.steps // 2})
    check_memory(f"{name}.replay_steps", replay_bytes(task, dqn, pooled))
    return dqn


def _check_finetune_target(target: Task) -> None:
    if not target.live:
        raise InputError("fine-tuning needs a target with an env")
    if target.continuous:
        raise InputError(f"fine-tuning is DQN, and {target} has Box actions; {THROUGH_WRAP}")


def _why_not_finetuned(name: str, source: _Known) -> str | None:
    if source.dqn() is not None:
        return None
    origin = source.origin
    agent = origin.agent if isinstance(origin, SourcePlan) else load_agent(origin)
    reason = agent and why_untrainable(agent)
    return f"fine-tuning is DQN, and {name} {reason}; {THROUGH_WRAP}" if reason else None


def _for_finetuning(method: Method) -> Method:
    """The same method, without the parts of a map that DQN would not see the target through."""
    settings = dict(method.config.settings)
    for part, key in UNSEEN_BY_DQN.items():
        if hasattr(method.settings, part):
            given = cast(dict[str, JsonValue], settings.get(part, {}))
            if given.get(key):
                raise InputError(
                    f"fine-tuning maps only states and actions, so correspondence.settings.{part}."
                    f"{key} must be 0"
                )
            settings[part] = given | {key: 0}
    return type(method)(method.config.model_copy(update={"settings": settings}), method.loss)


def _checked_finetune(
    config: FinetuneExperiment, sources: list[_Known], target: Task, chooses: bool
) -> FinetuneConfig:
    start, shape = config.finetune.start, sources[0].shape
    if chooses and start != "transfer":
        raise InputError(f"finetune.start {start} is a baseline for one source, not for a list")
    dqns = [each.dqn() for each in sources]
    trains = any(isinstance(each.origin, SourcePlan) and each.dqn() for each in sources)
    if not trains and config.dqn.model_dump() != DQNConfig().model_dump():
        raise InputError(
            "the dqn keys train a new source; put those for fine-tuning under finetune"
        )
    if start == "source_q" and not shape.fits(TaskShape.of(target)):
        raise InputError(
            f"finetune.start source_q needs the source's {shape.actions} actions and states of "
            f"shape {shape.state_shape}, and {target} has {target.actions} and {target.state_shape}"
        )
    has_imported = start != "scratch" and None in dqns
    defaults = _dqn_defaults(target) | _shared_dqn(dqns)
    # An imported network was not trained on such frames.
    defaults |= {"augmentation": 0.0} if has_imported else {}
    if start == "transfer":
        defaults |= TRANSFERRED_DQN_DEFAULTS
        if not target.layout.pixels and not any(dqns):
            defaults["learning_rate"] = IMPORTED_VECTOR_RATE
    return _checked_dqn("finetune", config.finetune, defaults, target, pooled=not has_imported)


def _shared_dqn(dqns: list[dict[str, Any] | None]) -> dict[str, Any]:
    """The values that trained them all. A run saves its config before it has chosen one."""
    first, *others = (dqn or {} for dqn in dqns)
    return {
        key: value
        for key, value in first.items()
        if key not in NOT_INHERITED and all(other.get(key) == value for other in others)
    }
