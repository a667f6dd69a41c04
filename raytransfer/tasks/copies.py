"""Several copies of a Gymnasium environment, stepped in turn."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from raytransfer.tasks.actions import Actuators
from raytransfer.tasks.seeds import seeded_globals
from raytransfer.tasks.spaces import flatten


class Outcome(NamedTuple):
    """Of one step of each copy."""

    observations: np.ndarray
    """Where an episode ended, the next one's first."""
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    last_observations: np.ndarray | None
    """Of the episodes that ended, if any did."""


class Copies:
    """Each restarts as its episode ends. Observations that are not a Box's come flattened."""

    def __init__(self, envs: Sequence[gym.Env], closes: bool = True) -> None:
        self._envs, self._closes = envs, closes
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.time_limit = _time_limit(envs[0])
        self._is_box = isinstance(self.observation_space, gym.spaces.Box)

    def reset(self, seed: int) -> np.ndarray:
        starts = enumerate(self._envs, start=seed)
        return np.array([self._array(env.reset(seed=own_seed)[0]) for own_seed, env in starts])

    def step(self, actions: np.ndarray, cut: np.ndarray | None = None) -> Outcome:
        """`cut` marks the copies whose episodes are truncated after this step."""
        count = len(self._envs)
        rewards, terminated, ended = np.empty(count), np.empty(count, bool), np.empty(count, bool)
        observations, last = [], []
        for index, env in enumerate(self._envs):
            observation, rewards[index], terminal, truncated, _ = env.step(actions[index])
            truncated = truncated or (cut is not None and cut[index])
            terminated[index], ended[index] = terminal, terminal or truncated
            if terminal or truncated:
                last.append(self._array(observation))
                observation = env.reset()[0]
            observations.append(self._array(observation))
        return Outcome(
            np.array(observations), rewards, terminated, ended, np.array(last) if last else None
        )

    def close(self) -> None:
        if self._closes:
            for env in self._envs:
                env.close()

    def _array(self, observation: Any) -> np.ndarray:
        """A copy, since an environment may write its next observation into the same array."""
        return (
            np.array(observation) if self._is_box else flatten(self.observation_space, observation)
        )


def _time_limit(env: gym.Env) -> int | None:
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def sample_observations(env: gym.Env, steps: int = 8) -> np.ndarray:
    """The first few of an episode, under one action."""
    copies, space = Copies([env]), env.action_space
    if isinstance(space, gym.spaces.Box):
        actuators = Actuators(space)
        action = actuators.for_env(actuators.clipped(actuators.middle[None]))
    else:
        action = np.array([space.start])  # type: ignore[attr-defined]
    with seeded_globals(0):
        return np.concatenate([copies.reset(0), *(copies.step(action)[0] for _ in range(steps))])
