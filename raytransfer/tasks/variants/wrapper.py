"""The variants as a Gymnasium wrapper."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from raytransfer.errors import InputError
from raytransfer.tasks.copies import sample_observations
from raytransfer.tasks.observations import Layout
from raytransfer.tasks.variants.chain import Chain


class Disguise(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """`Disguise(env, rotate=30, noise=8)` applies its variants in order. Wrappers may be nested."""

    def __init__(self, env: gym.Env, **variants: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, **variants)
        gym.Wrapper.__init__(self, env)
        space, actions = env.observation_space, env.action_space
        if not (isinstance(space, gym.spaces.Box) and isinstance(actions, gym.spaces.Discrete)):
            raise InputError("Disguise needs Box observations and Discrete actions")
        self._layout, self._first_action = (
            Layout.of(space, lambda: sample_observations(env)),
            int(actions.start),
        )
        entries = [{name: argument} for name, argument in variants.items()]
        self._chain = Chain(entries, self._layout.state_shape, int(actions.n))
        self.action_space = gym.spaces.Discrete(len(self._chain.actions), start=self._first_action)
        if self._chain.changes_states and not self._layout.pixels:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, space.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._chain.restart(seed, 1)
        return self._disguised(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        own = self._chain.actions[action - self._first_action] + self._first_action
        observation, reward, terminated, truncated, info = self.env.step(own)
        return self._disguised(observation), reward, terminated, truncated, info

    def _disguised(self, observation: np.ndarray) -> np.ndarray:
        if not self._chain.changes_states:
            return observation
        states = self._chain.advance(self._layout.states(np.array(observation)[None]))
        return self._layout.observations(states)[0].astype(self.observation_space.dtype)
