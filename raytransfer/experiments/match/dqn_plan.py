"""A match that learns with RLlib's DQN, checked before Ray starts."""

from dataclasses import dataclass
from operator import attrgetter

from raytransfer.agents.dqn.imported import why_untrainable
from raytransfer.agents.saved import agent_spaces, load_agent
from raytransfer.config.schema import MatchExperiment, SourceFamily
from raytransfer.correspondence.problem import TaskShape
from raytransfer.errors import InputError
from raytransfer.experiments.match.plan import MatchPlan, list_trials, unfit_text
from raytransfer.experiments.planner import Planner
from raytransfer.matching.families import members
from raytransfer.runs.storage import place
from raytransfer.tasks.environments import Task

METHODS = ("auto", "lsm", "cosine", "random_source", "epsilon_greedy", "greedy")
KEYS_OF_Q_LEARNING = ("episodes", "learner.learning_rate", "learner.max_steps", "source_training")


@dataclass
class DQNMatchPlan(MatchPlan):
    @property
    def library_depends_on(self) -> tuple[object, ...]:
        return (*super().library_depends_on, "dqn", *self.deep_runs)

    def _length_and_library(self) -> tuple[str, str]:
        return f"{self.config.dqn.steps:,} steps of DQN", f"; {len(self.deep_to_train)} to train"


def plan_dqn_match(config: MatchExperiment) -> DQNMatchPlan:
    _check_keys(config)
    first = members(config.target[0], config.seed, "target")[0]
    dqn = config.dqn.model_copy(update={"discount": config.learner.discount})
    dqn = Planner().source_for(config.model_copy(update={"dqn": dqn}), first.config).config.dqn
    changes: dict[str, object] = {"dqn": dqn}
    if "explore_prob" not in config.model_fields_set:
        changes["explore_prob"] = [dqn.explore_prob]
    config = config.model_copy(update=changes)
    _, targets, groups, cases = list_trials(config)
    plan = DQNMatchPlan(config, targets, groups, cases)
    _check_spaces(targets, first)
    for part in config.source:
        if isinstance(part, SourceFamily):
            _check_spaces(tasks := members(part, config.seed, "source"), first)
            plan.add_to_train({f"DQN on {task}": task for task in tasks})
        elif place(part).is_file() or (place(part) / "library.npz").exists():
            raise InputError(f"{part} holds tables or RBF weights, and DQN needs source runs")
        else:
            plan.add_runs(part)
    for name, run in plan.deep_runs.items():
        *_, is_imported = agent_spaces(run)
        if is_imported and (reason := why_untrainable(load_agent(run))):
            raise InputError(f"this match learns with DQN, and source {name} {reason}")
    return plan


def _check_keys(config: MatchExperiment) -> None:
    for method in config.methods:
        if method not in METHODS:
            raise InputError(f"with DQN the methods are {', '.join(METHODS)}; not {method}")
    defaults = MatchExperiment.model_construct()
    for key in KEYS_OF_Q_LEARNING:
        if attrgetter(key)(config) != attrgetter(key)(defaults):
            raise InputError(f"{key} is for Q-learning; DQN takes the dqn and evaluation keys")


def _check_spaces(tasks: list[Task], first: Task) -> None:
    wanted = TaskShape.of(first)
    for task in tasks:
        # A sibling keeps the spaces of its family's first task, and this one's may differ.
        if not (own := TaskShape.of(Task(task.config))).fits(wanted):
            raise InputError(unfit_text(str(task), own, wanted))
