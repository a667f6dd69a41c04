"""Acting with the policy of a match run's best trial."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from raytransfer.analysis.statistics import Estimate, mean_interval
from raytransfer.config.schema import TaskConfig
from raytransfer.errors import InputError
from raytransfer.matching.cases import checked_env, greedy_returns
from raytransfer.matching.library import Library
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.environments import Task
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.worlds import to_states

if TYPE_CHECKING:
    from torch import nn


def raw_policy(folder: RunFolder) -> Callable[[Any], np.ndarray]:
    """A function from a batch of raw observations to action values, (batch, actions)."""
    return _action_values(*_load(folder))


def raw_actions(folder: RunFolder) -> Callable[[Any], np.ndarray]:
    """A function from a batch of raw observations to actions that the environment accepts."""
    saved, task = _load(folder)
    values = _action_values(saved, task)
    return lambda observations: values(observations).argmax(axis=1) + task.first_action


def exportable(folder: RunFolder) -> tuple["nn.Module", gym.Space]:
    """The policy as a `LinearPolicy`, and the space of the observations that it takes."""
    # Nothing else in a match needs torch, which is slow to import.
    from raytransfer.matching.network import LinearPolicy

    saved, task = _load(folder)
    space = task.observation_space
    return LinearPolicy(saved.weights[0], saved.basis, space, task.first_action).eval(), space


def evaluate(folder: RunFolder, episodes: int, seed: int, gif: Any) -> Estimate:
    """The policy's mean return over `episodes` new episodes, drawn by `seed`."""
    if gif:
        raise InputError("a match run's tasks have no frames to record")
    saved, task = _load(folder)
    max_steps, seed = folder.config["learner"]["max_steps"], derive_seed(seed, "replay")
    with checked_env(task, saved.basis, saved.weights.shape[1]) as env:
        returns = greedy_returns(env, saved.basis, saved.weights[0], episodes, max_steps, seed)
    return mean_interval(returns.tolist())


def _action_values(saved: Library, task: Task) -> Callable[[Any], np.ndarray]:
    def values(observations: Any) -> np.ndarray:
        states = to_states(task.observation_space, observations)
        return saved.basis.values(saved.weights[0], states).T

    return values


def _load(folder: RunFolder) -> tuple[Library, Task]:
    if "best_task" not in folder.summary:
        raise InputError(f"{folder.path} has not saved a policy yet")
    config = TaskConfig(**folder.summary["best_task"])
    folder.trust.check_import(config.env, folder.path)
    saved, task = Library.from_arrays(folder.read_arrays("policy")), Task(config)
    # The environment's code may have changed since the run.
    with checked_env(task, saved.basis, saved.weights.shape[1]):
        return saved, task
