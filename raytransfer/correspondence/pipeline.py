"""A transfer from start to end: gather, align, train, select. It knows of no files and no Ray."""

from copy import deepcopy
from dataclasses import dataclass, field, replace

import torch

from raytransfer.agents.modules import as_policy
from raytransfer.config.schema import EvaluationConfig
from raytransfer.correspondence.actions.effects import match_actions
from raytransfer.correspondence.candidates import Selection, select_map
from raytransfer.correspondence.method import Method, Start
from raytransfer.correspondence.problem import Problem, RandomPlay, RoughFit, SourceData
from raytransfer.correspondence.selection import Race
from raytransfer.correspondence.training import Trained, Trainer, TrainingLoop, train_here
from raytransfer.progress import Progress
from raytransfer.runs.folder import Row
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import random_play
from raytransfer.tasks.seeds import derive_seed


def gather_memory(target: Task, steps: int, seed: int) -> Memory:
    """M_T: random play in the target."""
    return random_play(target, steps, derive_seed(seed, "target"))


def rough_fit(method: Method, random: RandomPlay, seed: int) -> RoughFit:
    """What `Pipeline.align` begins by finding, on this `seed`."""
    torch.default_generator.manual_seed(derive_seed(seed, "generators"))
    return method.rough_fit(random)._replace(random_state=torch.get_rng_state())


@dataclass
class Pipeline:
    """Each stage is a method that takes and gives values, so a subclass can save them."""

    source: SourceData
    target: Task
    """Its `steps` count all that learning and choosing have spent."""
    method: Method
    seed: int = 0
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    """How the paper's rounds of play are run."""
    progress: Progress = field(default_factory=lambda: Progress(quiet=True))
    trainer: Trainer = train_here
    step_limit: int = 0
    """The count of the target's steps at which play ends. `run` sets it."""

    def __post_init__(self) -> None:
        self.target = self.target.counting_from(0)

    def run(self) -> Selection:
        memory = self.gather()
        problem = self.source.facing(memory, self.target.action_space)
        self.step_limit = len(memory)
        if self.target.live:
            self.step_limit += self.method.config.selection_steps
        start = self.align(problem)
        trained = self.train(start, problem)
        # The paper's rounds of play come on top of the budget.
        self.step_limit += trained.play_steps
        return self.select(start, trained, problem)

    def gather(self) -> Memory:
        with self.progress.stage("Gathering the target's steps"):
            return gather_memory(self.target, self.method.config.memory_steps, self.seed)

    def align(self, problem: Problem) -> Start:
        """The start to train. Among near ties, play decides."""
        torch.default_generator.manual_seed(derive_seed(self.seed, "generators"))
        # Aligning finishes the fit in place.
        rough = deepcopy(self.source.rough_fit)
        if rough and rough.random_state is not None:
            torch.set_rng_state(rough.random_state)
        with self.progress.stage("Aligning"):
            starts = self.method.align(replace(problem, rough_fit=rough))
            starts = [self._with_actions(start, problem) for start in starts]
            if len(starts) == 1:
                return starts[0]
            settings, left = self.method.settings.selection, self._steps_left
            race = Race(self.target, problem, settings, left, derive_seed(self.seed, "starts"))
            policies = {
                str(place): as_policy(start.pair.adapted(problem.agent))
                for place, start in enumerate(starts)
            }
            race.run(policies, int(min(settings.share_for_each_start * len(starts), 0.5) * left))
            return starts[int(race.best(list(policies)))]

    def train(self, start: Start, problem: Problem) -> Trained:
        config = self.method.config
        if not config.updates:
            return Trained()
        if (action_map := start.pair.action_map) and not self.method.plays_in_training:
            # The model loss needs the source's name for each action that the target took.
            target = problem.random.target
            target = replace(target, actions=action_map.performed(target.actions))
            problem = replace(problem, random=problem.random._replace(target=target))
        loop = TrainingLoop(
            self.method, start, problem, self.target, self.evaluation, self.seed, self._steps_left
        )
        with self.progress.stage("Learning the correspondence", config.updates) as advance:

            def show(row: Row) -> None:
                note = f"loss {row['total']:.3f}" if "total" in row else "correcting actions"
                advance(min(row["update"], config.updates), note)

            trained = self.trainer(loop, show)
        self.target.steps += trained.play_steps + trained.learning_steps
        return trained

    def select(self, start: Start, trained: Trained, problem: Problem) -> Selection:
        with self.progress.stage("Choosing the map to keep"):
            seed = derive_seed(self.seed, "selection")
            return select_map(
                self.method, start, trained, problem, self.target, self._steps_left, seed
            )

    @property
    def _steps_left(self) -> int:
        return max(self.step_limit - self.target.steps, 0)

    def _with_actions(self, start: Start, problem: Problem) -> Start:
        if self.target.continuous or not self.method.maps_actions:
            return start
        random = problem.random.undelayed(start.pair.delay)
        match = match_actions(random, start.pair.to_source, self.method.settings.actions)
        return replace(start, pair=start.pair.with_actions(match.action_map))
