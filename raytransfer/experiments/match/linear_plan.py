"""A match that learns tables or RBF weights, checked before Ray starts."""

from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Self

from raytransfer.config.schema import MatchExperiment, SourceFamily
from raytransfer.errors import InputError
from raytransfer.experiments.match.plan import MatchPlan, list_trials
from raytransfer.experiments.plans import check_memory
from raytransfer.matching.cases import checked_env, named_env
from raytransfer.matching.families import members
from raytransfer.matching.features import Basis
from raytransfer.matching.importing import import_library
from raytransfer.matching.library import Library
from raytransfer.matching.methods import find_method
from raytransfer.runs.storage import place
from raytransfer.tasks.environments import Task

MOST_FOR_HINDSIGHT = 200
# Making every task of a large family would take long, and workers check the rest.
CHECKED_PER_FAMILY = 100


@dataclass
class LinearMatchPlan(MatchPlan):
    basis: Basis
    imported: list[Library] = field(default_factory=list)
    to_train: dict[str, Task] = field(default_factory=dict)

    @property
    def library_depends_on(self) -> tuple[object, ...]:
        return (*super().library_depends_on, self.basis)

    @property
    def sources(self) -> int:
        return super().sources + len(self.to_train) + sum(map(len, self.imported))

    def without_sources(self) -> Self:
        return replace(self, deep_runs={}, imported=[], to_train={})

    def _length_and_library(self) -> tuple[str, str]:
        return (
            f"{self.config.episodes:,} episodes",
            f" on {self.basis}; {len(self.to_train):,} to train by Q-learning and "
            f"{len(self.deep_to_train)} by DQN",
        )


def plan_linear_match(config: MatchExperiment) -> LinearMatchPlan:
    for method in config.methods:
        find_method(method)
    if config.learner.goal is not None:
        raise InputError("learner.goal needs learner.trainer dqn")
    families, targets, groups, cases = list_trials(config)
    if targets[0].layout.pixels:
        raise InputError(
            f"{targets[0]} gives frames; use `learner.trainer: dqn` or `experiment: transfer`"
        )
    with named_env(targets[0]) as env:
        plan = LinearMatchPlan(config, targets, groups, cases, Basis.for_env(env))
    for family in families:
        _check_tasks(plan, family)
    _add_sources(plan)
    return plan


def _add_sources(plan: LinearMatchPlan) -> None:
    config = plan.config
    for name in dict.fromkeys(part for part in config.source if isinstance(part, str)):
        _add_saved(plan, name)
    known = {name for library in plan.imported for name in library.names.tolist()}
    for family in (part for part in config.source if isinstance(part, SourceFamily)):
        tasks = members(family, config.seed, "source")
        _check_tasks(plan, tasks)
        label = "DQN on {}" if family.trainer == "dqn" else "{}"
        new = {name: task for task in tasks if (name := label.format(task)) not in known}
        if family.trainer == "q_learning":
            plan.to_train |= new
        else:
            plan.add_to_train(new)
    # Joining holds two copies, and LSM two more in double precision.
    check_memory("the library", 24 * plan.sources * plan.basis.features * plan.targets[0].actions)
    if "hindsight" in config.methods and plan.sources > MOST_FOR_HINDSIGHT:
        raise InputError(
            f"hindsight runs every source, so it takes at most {MOST_FOR_HINDSIGHT}, "
            f"not {plan.sources:,}"
        )


def _add_saved(plan: LinearMatchPlan, name: str) -> None:
    path, target, discount = place(name), plan.targets[0], plan.config.learner.discount
    if (path / "library.npz").exists():
        path /= "library.npz"
    if not PurePath(path.name).suffix or (path / "run.json").exists():
        plan.add_runs(name)
        return
    library = import_library(path, plan.basis, target.actions, discount)
    if plan.imported and library.basis != plan.basis:
        raise InputError(f"{name} is on another basis than the library before it")
    plan.basis = library.basis
    plan.imported.append(library)


def _check_tasks(plan: LinearMatchPlan, tasks: list[Task]) -> None:
    for task in tasks[:CHECKED_PER_FAMILY]:
        with checked_env(task, plan.basis, plan.targets[0].actions):
            pass
