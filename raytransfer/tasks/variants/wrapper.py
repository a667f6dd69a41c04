"""The variants as a Gymnasium wrapper."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from raytransfer.tasks.actions import Actuators, checked_actions
from raytransfer.tasks.copies import sample_observations
from raytransfer.tasks.observations import Layout, TaskSpaces
from raytransfer.tasks.spaces import leaves, unbounded
from raytransfer.tasks.variants.chain import Chain


class Disguise(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """`Disguise(env, rotate=30, noise=8)` applies its variants in order. Wrappers may be nested.

    Changed vectors are unbounded float32. They keep their shape, and a Dict or Tuple of vectors
    its parts, unless the number of sensors changes. Any other observation becomes one flat vector.
    """

    def __init__(self, env: gym.Env, **variants: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, **variants)
        space, actions = env.observation_space, checked_actions(env.action_space, env)
        layout = Layout.of(space, lambda: sample_observations(env))
        entries = [{name: argument} for name, argument in variants.items()]
        chain = self._chain = Chain(entries, layout.state_shape, actions)
        gym.Wrapper.__init__(self, env)
        self._changed = chain.wrap(env)
        self._own = TaskSpaces(space, actions, layout)
        if chain.changes_values and not layout.pixels:
            keeps_form = chain.state_shape == layout.state_shape and all(
                isinstance(leaf, gym.spaces.Box) for leaf in leaves(space)
            )
            flat = gym.spaces.Box(-np.inf, np.inf, chain.state_shape[1:])
            space = unbounded(space) if keeps_form else flat
            layout = Layout.of(space)
        self._new = TaskSpaces(space, chain.action_space, layout)
        self.observation_space, self.action_space = space, chain.action_space
        box = chain.action_space
        self._actuators = Actuators(box) if isinstance(box, gym.spaces.Box) else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self._changed.reset(seed=seed, options=options)
        if seed is not None:
            self._chain.restart(seed, 1)
        return self._disguised(observation, np.ones(1, bool)), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        batch, space = np.asarray(action)[None], self._new.actions
        if isinstance(space, gym.spaces.Discrete):
            batch = batch - space.start
        elif self._actuators:
            batch = self._actuators.clipped(batch)
        observation, *outcome = self._changed.step(self._chain.perform(batch)[0])
        return self._disguised(observation), *outcome  # type: ignore[return-value]

    def _disguised(self, observation: Any, begun: np.ndarray | None = None) -> Any:
        if not self._chain.changes_states:
            return observation
        states = self._chain.advance(self._own.states([observation]), begun)
        if (layout := self._new.layout).flattened:
            return self._new.observation(states[0])
        return layout.observations(states)[0].astype(self.observation_space.dtype)
