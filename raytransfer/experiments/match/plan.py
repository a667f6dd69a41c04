"""What a match experiment will train and run, whichever learner it has."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from raytransfer.analysis.comparison import WITHOUT_EXPLORE_PROB
from raytransfer.config.schema import MatchExperiment
from raytransfer.config.sweeps import Needs
from raytransfer.correspondence.problem import TaskShape
from raytransfer.errors import InputError
from raytransfer.experiments.planner import Planner
from raytransfer.experiments.plans import SourcePlan
from raytransfer.matching.cases import Case
from raytransfer.matching.families import family_size, members
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.trust import Trust
from raytransfer.sources.library import find_choices, find_source, stored_shape
from raytransfer.tasks.environments import Task

MOST_CASES = 1_000_000
MOST_DEEP_SOURCES = 1_000


class Trials(NamedTuple):
    families: list[list[Task]]
    targets: list[Task]
    groups: list[str]
    cases: list[Case]


@dataclass
class MatchPlan:
    config: MatchExperiment
    targets: list[Task]
    groups: list[str]
    """Each target's family."""
    cases: list[Case]
    deep_to_train: dict[str, SourcePlan] = field(default_factory=dict, kw_only=True)
    deep_runs: dict[str, RunFolder] = field(default_factory=dict, kw_only=True)

    as_trial = Needs()

    @property
    def to_train_first(self) -> list[SourcePlan]:
        return list(self.deep_to_train.values())

    @property
    def resources(self) -> dict[str, int]:
        return {"CPU": max((plan.resources["CPU"] for plan in self.to_train_first), default=1)}

    @property
    def driver_needs_gpu(self) -> bool:
        return any(plan.driver_needs_gpu for plan in self.to_train_first)

    @property
    def library_depends_on(self) -> tuple[object, ...]:
        config, trained = self.config, [plan.config.dqn for plan in self.to_train_first]
        shared = (config.seed, config.source_training, config.learner.discount)
        return (*config.source, *trained[:1], *shared)

    @property
    def sources(self) -> int:
        return len(self.deep_to_train) + len(self.deep_runs)

    def describe(self) -> list[str]:
        config, (length, library) = self.config, self._length_and_library()
        return [
            f"{len(self.cases):,} trials: {', '.join(config.methods)} on {len(self.targets):,} "
            f"targets and {config.seeds} seeds, for {length} each",
            f"Library: {self.sources:,} sources{library}",
            "CPUs: any number, one for each batch of trials",
        ]

    def without_sources(self) -> Self:
        """For a trial that is given the finished library."""
        return replace(self, deep_runs={})

    def add_to_train(self, tasks: dict[str, Task]) -> None:
        """By name. Each becomes a source run of RLlib's DQN."""
        if len(tasks) > MOST_DEEP_SOURCES:
            raise InputError(f"a family has at most {MOST_DEEP_SOURCES:,} DQN sources")
        dqn = self.config.dqn.model_copy(update={"discount": self.config.learner.discount})
        config, planner = self.config.model_copy(update={"dqn": dqn}), Planner()
        for name, task in tasks.items():
            self.deep_to_train[name] = planner.source_for(config, task.config)

    def add_runs(self, given: str) -> None:
        """A source run, or those members of a library that have the targets' spaces."""
        trust, target = Trust(self.config.allow_code), TaskShape.of(self.targets[0])
        runs: Mapping[str, RunFolder]
        runs = find_choices(given, trust) or {given: find_source(given, trust)}
        fitting = {name: run for name, run in runs.items() if stored_shape(run).fits(target)}
        if not fitting:
            name, run = next(iter(runs.items()))
            raise InputError(unfit_text(f"source {name}", stored_shape(run), target))
        discount = self.config.learner.discount
        for name, run in fitting.items():
            if (theirs := run.config["dqn"]["discount"]) != discount:
                raise InputError(
                    f"{name} was trained with discount {theirs}; learner.discount is {discount}"
                )
        self.deep_runs |= fitting

    def _length_and_library(self) -> tuple[str, str]:
        """For `describe`."""
        raise NotImplementedError


def unfit_text(name: str, own: TaskShape, target: TaskShape) -> str:
    actions = own.action_space if own.continuous else f"{own.actions} actions"
    return (
        f"{name} has states {own.state_shape} and {actions}, and the targets have "
        f"{target.state_shape} and {target.actions}"
    )


def list_trials(config: MatchExperiment) -> Trials:
    """Every method and chance of exploring, on every target and seed."""
    settings = list(
        dict.fromkeys(
            (method, 0.0 if method in WITHOUT_EXPLORE_PROB else explore_prob)
            for method in config.methods
            for explore_prob in config.explore_prob
        )
    )
    count = sum(map(family_size, config.target)) * len(settings) * config.seeds
    if count > MOST_CASES:
        raise InputError(f"{count:,} trials are too many for one run; the most is {MOST_CASES:,}")
    families = [members(family, config.seed, "target") for family in config.target]
    targets = [task for family in families for task in family]
    groups = [
        family.name or f"targets {number}"
        for number, (family, tasks) in enumerate(zip(config.target, families, strict=True), 1)
        for _ in tasks
    ]
    seeds = range(config.seed, config.seed + config.seeds)
    cases = [
        Case(t, *setting, s) for t in range(len(targets)) for setting in settings for s in seeds
    ]
    return Trials(families, targets, groups, cases)
