"""The jobs that workers do: training sources, and running a method on a target."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from raytransfer.config.schema import LearnerConfig, MatchExperiment, SourceTraining
from raytransfer.errors import InputError
from raytransfer.matching.attempt import Attempt
from raytransfer.matching.features import Basis
from raytransfer.matching.final_policy import choose_final_policy
from raytransfer.matching.library import Library
from raytransfer.matching.methods import find_method
from raytransfer.matching.q_learning import Rule, frozen_player, new_learner
from raytransfer.tasks.environments import Task
from raytransfer.tasks.maze import MazeModel, exact_return
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.worlds import World, action_count, discrete_sizes, world_of

REMEMBERED_STEPS = 20_000
CURVE_POINTS = 100
EPISODES_AT_ONCE = 100_000


@dataclass(frozen=True)
class Case:
    target: int
    method: str
    explore_prob: float
    seed: int


class Outcome(NamedTuple):
    row: dict[str, Any]
    curve: np.ndarray
    """Mean return in each of up to 100 equal stretches of episodes."""
    curve_steps: np.ndarray
    """Steps taken by the end of each."""
    weights: np.ndarray


@contextmanager
def named_env(task: Task) -> Iterator[gym.Env]:
    """An environment of `task`. Any InputError raised while it is open names the task."""
    with closing(task.make_env()) as env:
        try:
            yield env
        except InputError as error:
            raise InputError(f"{task}: {error}") from None


@contextmanager
def checked_env(task: Task, basis: Basis, actions: int) -> Iterator[gym.Env]:
    """The same, if the task's observations fit `basis` and it has so many `actions`."""
    with named_env(task) as env:
        _check_fits(env, basis, actions)
        yield env


def _check_fits(env: gym.Env, basis: Basis, actions: int) -> None:
    space = env.observation_space
    if sizes := discrete_sizes(space):
        fits = basis.tabular and math.prod(sizes) == basis.features
    else:
        fits = not basis.tabular and gym.spaces.flatdim(space) == basis.state_size
    if not fits or action_count(env) != actions:
        raise InputError(
            f"it has observations {space} and {action_count(env)} actions, which do not fit "
            f"the first target's basis, {basis}, and its {actions} actions"
        )


def train_sources(shared: tuple[MatchExperiment, Basis, int], tasks: Sequence[Task]) -> Library:
    config, basis, actions = shared
    weights = []
    for task in tasks:
        with checked_env(task, basis, actions) as env:
            seed = derive_seed(config.seed, str(task))
            weights.append(train_source(env, basis, config.learner, config.source_training, seed))
    return Library(np.stack(weights), np.array([str(task) for task in tasks]), basis)


def run_cases(
    shared: tuple[MatchExperiment, Library, Sequence[Task], Collection[int]],
    jobs: Sequence[tuple[int, Case]],
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    config, library, targets, wanted = shared
    outcomes = []
    for _, case in jobs:
        with checked_env(targets[case.target], library.basis, library.weights.shape[1]) as env:
            outcomes.append(run_case(env, library, config, case))
    return batch_results(jobs, outcomes, wanted)


def batch_results(
    jobs: Sequence[tuple[int, Case]], outcomes: Sequence[Outcome], wanted: Collection[int]
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Metrics of the batch, and its columns. Weights are kept for the best and the wanted cases."""
    columns = {key: np.array([each.row[key] for each in outcomes]) for key in outcomes[0].row}
    numbers = np.array([number for number, _ in jobs])
    best = best_row([case.method for _, case in jobs], columns["mean_return"])
    kept = [row for row, number in enumerate(numbers) if row == best or number in wanted]
    return {"trials": len(jobs), "mean_return": float(columns["mean_return"].mean())}, {
        **columns,
        "number": numbers,
        "curve": np.array([each.curve for each in outcomes], np.float32),
        "curve_steps": np.array([each.curve_steps for each in outcomes], np.float32),
        "weights_of": numbers[kept],
        "weights": np.stack([outcomes[row].weights for row in kept]),
    }


def best_row(methods: Sequence[str], mean_returns: np.ndarray) -> int:
    """The best trial that someone could really have run, which rules out `hindsight`."""
    return int(np.where(np.array(methods) == "hindsight", -np.inf, mean_returns).argmax())


def greedy_returns(
    env: gym.Env, basis: Basis, weights: np.ndarray, episodes: int, max_steps: int, seed: int
) -> np.ndarray:
    """The returns of taking the `argmax` of `weights`, with no learning."""
    return frozen_player(world_of(env), basis, weights, max_steps, seed).run(episodes).returns


def train_source(
    env: gym.Env, basis: Basis, learner: LearnerConfig, training: SourceTraining, seed: int
) -> np.ndarray:
    """Starts are spread over all states, so that advice is sound wherever it is asked for."""
    rate = training.learning_rate or (0.5 if basis.tabular else 0.02)
    rule = Rule(rate, learner.discount, training.explore_prob, training.max_steps, True)
    source = new_learner(world_of(env), basis, action_count(env), rule, seed)
    # A high rate spreads values quickly, and a low one then averages out the noise.
    for share in (1, 0.4, 0.15, 0.05):
        source.rule = rule._replace(learning_rate=rate * share)
        steps = training.steps // 4
        while steps > 0:
            steps -= int(source.run(min(steps, EPISODES_AT_ONCE), step_limit=steps).steps.sum())
    return source.weights


def run_case(env: gym.Env, library: Library, config: MatchExperiment, case: Case) -> Outcome:
    settings, world = config.learner, world_of(env)
    rate = settings.learning_rate or (0.3 if library.basis.tabular else 0.01)
    rule = Rule(rate, settings.discount, case.explore_prob, settings.max_steps)
    # Every method meets the same seed, so that comparisons are paired.
    seed, own_seed, fresh_seed = (
        derive_seed(case.seed, purpose, case.target) for purpose in ("learner", "method", "score")
    )
    learner = new_learner(world, library.basis, action_count(env), rule, seed, REMEMBERED_STEPS)
    rng = np.random.default_rng(own_seed)
    is_solved = _nearly_optimal(world, settings.max_steps)
    attempt = Attempt(learner, library, config.matching, config.episodes, rng, is_solved)
    find_method(case.method)(attempt)

    returns = attempt.returns()
    weights, selection_steps = choose_final_policy(
        attempt, derive_seed(case.seed, "selection", case.target)
    )
    episodes = config.evaluation.episodes
    scores = greedy_returns(env, library.basis, weights, episodes, settings.max_steps, fresh_seed)
    row = {
        "mean_return": float(returns.mean()),
        "score": float(scores.mean()),
        "target_steps": attempt.steps + selection_steps,
        "probe_steps": attempt.probe_steps,
        "selection_steps": selection_steps,
        "steps_to_90": np.nan if attempt.solved_at is None else attempt.solved_at,
        "source": -1 if attempt.source is None else attempt.source,
    }
    edges = np.linspace(0, len(returns), min(len(returns), CURVE_POINTS) + 1).astype(int)
    curve = np.add.reduceat(returns, edges[:-1]) / np.diff(edges)
    return Outcome(row, curve, attempt.steps_so_far()[edges[1:] - 1], weights)


def _nearly_optimal(world: World, max_steps: int) -> Callable[[np.ndarray], bool] | None:
    """In a maze: whether the greedy policy's exact return is within a tenth of the best."""
    if not isinstance(world, MazeModel):
        return None
    best = exact_return(world, None, max_steps)

    def is_solved(weights: np.ndarray) -> bool:
        policy = np.eye(len(weights))[weights.argmax(axis=0)]
        return exact_return(world, policy, max_steps) >= best - 0.1 * abs(best)

    return is_solved
