"""What a match experiment will train and run, checked before Ray starts."""

from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import PurePath

from raytransfer.analysis.comparison import WITHOUT_EXPLORE_PROB
from raytransfer.config.schema import MatchExperiment, SourceFamily
from raytransfer.config.sweeps import Needs
from raytransfer.errors import InputError
from raytransfer.experiments.planner import Planner
from raytransfer.experiments.plans import SourcePlan, check_memory
from raytransfer.matching.cases import Case, checked_env, named_env
from raytransfer.matching.families import family_size, members
from raytransfer.matching.features import Basis
from raytransfer.matching.importing import import_library
from raytransfer.matching.library import Library
from raytransfer.matching.methods import find_method
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import place
from raytransfer.runs.trust import Trust
from raytransfer.sources.library import find_source
from raytransfer.tasks.environments import Task

MOST_CASES = 1_000_000
MOST_FOR_HINDSIGHT = 200
MOST_DEEP_SOURCES = 1_000
# Making every task of a large family would take long, and workers check the rest.
CHECKED_PER_FAMILY = 100


@dataclass
class MatchPlan:
    config: MatchExperiment
    targets: list[Task]
    groups: list[str]
    """Each target's family."""
    basis: Basis
    cases: list[Case]
    imported: list[Library] = field(default_factory=list)
    to_train: dict[str, Task] = field(default_factory=dict)
    deep_to_train: dict[str, SourcePlan] = field(default_factory=dict)
    deep_runs: dict[str, RunFolder] = field(default_factory=dict)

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
        shared = (config.seed, config.source_training, config.learner.discount, self.basis)
        return (*config.source, *trained[:1], *shared)

    @property
    def sources(self) -> int:
        new = len(self.to_train) + len(self.deep_to_train)
        return new + len(self.deep_runs) + sum(map(len, self.imported))

    def describe(self) -> list[str]:
        config = self.config
        return [
            f"{len(self.cases):,} trials: {', '.join(config.methods)} on {len(self.targets):,} "
            f"targets and {config.seeds} seeds, for {config.episodes:,} episodes each",
            f"Library: {self.sources:,} sources on {self.basis}; {len(self.to_train):,} to train "
            f"by Q-learning and {len(self.deep_to_train)} by DQN",
            "CPUs: any number, one for each batch of trials",
        ]


def plan_match(config: MatchExperiment) -> MatchPlan:
    for method in config.methods:
        find_method(method)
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
    if targets[0].layout.pixels:
        raise InputError(f"{targets[0]} gives frames; use `experiment: transfer` for those")
    with named_env(targets[0]) as env:
        basis = Basis.for_env(env)
    seeds = range(config.seed, config.seed + config.seeds)
    cases = [
        Case(t, *setting, s) for t in range(len(targets)) for setting in settings for s in seeds
    ]
    plan = MatchPlan(config, targets, groups, basis, cases)
    for family in families:
        _check_tasks(plan, family)
    _add_sources(plan)
    return plan


def _add_sources(plan: MatchPlan) -> None:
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
        elif len(new) > MOST_DEEP_SOURCES:
            raise InputError(f"a family has at most {MOST_DEEP_SOURCES:,} DQN sources")
        else:
            plan.deep_to_train |= {name: _deep_plan(config, task) for name, task in new.items()}
    # Joining holds two copies, and LSM two more in double precision.
    check_memory("the library", 24 * plan.sources * plan.basis.features * plan.targets[0].actions)
    if "hindsight" in config.methods and plan.sources > MOST_FOR_HINDSIGHT:
        raise InputError(
            f"hindsight runs every source, so it takes at most {MOST_FOR_HINDSIGHT}, "
            f"not {plan.sources:,}"
        )


def _add_saved(plan: MatchPlan, name: str) -> None:
    path, target, discount = place(name), plan.targets[0], plan.config.learner.discount
    if (path / "library.npz").exists():
        path /= "library.npz"
    if PurePath(path.name).suffix and not (path / "run.json").exists():
        library = import_library(path, plan.basis, target.actions, discount)
        if plan.imported and library.basis != plan.basis:
            raise InputError(f"{name} is on another basis than the library before it")
        plan.basis = library.basis
        plan.imported.append(library)
        return
    run = find_source(name, Trust(plan.config.allow_code))
    shape, actions = itemgetter("state_shape", "actions")(run.read_weights("q")[1])
    if (tuple(shape), actions) != (target.layout.state_shape, target.actions):
        raise InputError(
            f"source {name} has states {tuple(shape)} and {actions} actions, and the targets "
            f"have {target.layout.state_shape} and {target.actions}"
        )
    if (theirs := run.config["dqn"]["discount"]) != discount:
        raise InputError(
            f"{name} was trained with discount {theirs}; learner.discount is {discount}"
        )
    plan.deep_runs[name] = run


def _deep_plan(config: MatchExperiment, task: Task) -> SourcePlan:
    dqn = config.dqn.model_copy(update={"discount": config.learner.discount})
    return Planner().source_for(config.model_copy(update={"dqn": dqn}), task.config)


def _check_tasks(plan: MatchPlan, tasks: list[Task]) -> None:
    for task in tasks[:CHECKED_PER_FAMILY]:
        with checked_env(task, plan.basis, plan.targets[0].actions):
            pass
