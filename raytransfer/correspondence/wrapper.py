"""A map as a Gymnasium wrapper."""

from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec

from raytransfer.correspondence.generators import Acting
from raytransfer.correspondence.pair import Correspondence
from raytransfer.errors import InputError
from raytransfer.tasks.observations import TaskSpaces


class AsSource(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """The target, with the source's observations and actions. Rewards stay the target's own."""

    def __init__(
        self, env: gym.Env, pair: Correspondence, source: TaskSpaces, target: TaskSpaces
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, pair=pair, source=source, target=target)
        gym.Wrapper.__init__(self, env)
        own = env.observation_space
        if (own.shape, env.action_space) != (target.observations.shape, target.actions):
            raise InputError(
                f"the map is for observations of shape {target.observations.shape} and actions "
                f"{target.actions}, and {env} has {own.shape} and {env.action_space}; give it "
                "the wrappers that the target had"
            )
        self._source, self._target, self._to_source = source, target, Acting(pair.to_source)
        # Copies, since a space holds a random generator of its own.
        self.observation_space, self.action_space = map(deepcopy, source[:2])
        actions = range(int(source.actions.n))
        if pair.action_map:
            actions = map(pair.action_map.target_action, actions)  # type: ignore[assignment]
        self._actions = [np.int64(action + int(target.actions.start)) for action in actions]

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """None if Gymnasium could not rebuild the target from it, as `check_env` tries to."""
        inner = self.env.spec
        if inner and all(wrapper.kwargs is not None for wrapper in inner.additional_wrappers):
            return super().spec
        return None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self.observation(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self.action(action))
        return self.observation(observation), reward, terminated, truncated, info

    def observation(self, observation: Any) -> Any:
        """The source's observation that corresponds to one of the target's."""
        states = torch.tensor(self._target.states([observation])).float()
        with torch.inference_mode():
            return self._source.observation(self._to_source(states)[0].numpy())

    def action(self, action: Any) -> Any:
        """The target's action that performs one of the source's."""
        place = int(action) - int(self._source.actions.start)
        if not 0 <= place < len(self._actions):
            raise InputError(f"the action {action} is outside {self.action_space}")
        return self._actions[place]
