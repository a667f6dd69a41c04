"""Acting with the policy of a match run's best trial."""

from collections.abc import Callable
from contextlib import nullcontext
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
from raytransfer.tasks.given import EnvLike, as_env, as_task
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.worlds import to_states

if TYPE_CHECKING:
    from torch import nn


class MatchReplay:
    """It has the methods of `Replay`."""

    def __init__(self, folder: RunFolder) -> None:
        if "best_task" not in folder.summary:
            raise InputError(f"{folder.path} has not saved a policy yet")
        config = TaskConfig(**folder.summary["best_task"])
        folder.trust.check_import(config.env, folder.path)
        saved = Library.from_arrays(folder.read_arrays("policy"))
        self._task, self._basis, self._weights = Task(config), saved.basis, saved.weights[0]
        self._max_steps = folder.config["learner"]["max_steps"]
        # The environment's code may have changed since the run.
        with checked_env(self._task, self._basis, len(self._weights)):
            pass

    def policy(self) -> Callable[[Any], np.ndarray]:
        return self._values

    def act(self, observations: Any) -> np.ndarray:
        return self._values(observations).argmax(axis=1) + self._task.first_action

    def exportable(self) -> tuple[nn.Module, gym.Space]:
        # Nothing else in a match needs torch, which is slow to import.
        from raytransfer.matching.network import LinearPolicy

        space = self._task.observation_space
        return LinearPolicy(self._weights, self._basis, space, self._task.first_action), space

    def wrap(self, env: EnvLike) -> gym.Env:
        """A match's sources have the target's own spaces."""
        return as_env(env)

    def evaluate(self, episodes: int, seed: int, gif: Any, env: EnvLike | None) -> Estimate:
        if gif:
            raise InputError("a match run's tasks have no frames to record")
        basis, weights, seed = self._basis, self._weights, derive_seed(seed, "replay")
        with (
            as_task(env) if env else nullcontext(self._task) as task,
            checked_env(task, basis, len(weights)) as played,
        ):
            returns = greedy_returns(played, basis, weights, episodes, self._max_steps, seed)
        return mean_interval(returns.tolist())

    def _values(self, observations: Any) -> np.ndarray:
        states = to_states(self._task.observation_space, observations)
        return self._basis.values(self._weights, states).T
