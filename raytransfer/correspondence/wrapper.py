"""A map as a Gymnasium wrapper."""

from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.generators import Acting
from raytransfer.correspondence.pair import Correspondence
from raytransfer.errors import InputError
from raytransfer.tasks.actions import Actuators, action_size, to_env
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
        self._pair, self._forecast = pair, pair.forecast()
        self._state: Tensor | None = None
        """The latest that it gave, which a correction of the next action needs."""
        self._mapped = pair.action_map.module() if pair.action_map else nn.Identity()

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """None if Gymnasium could not rebuild the target from it, as `check_env` tries to."""
        inner = self.env.spec
        if inner and all(wrapper.kwargs is not None for wrapper in inner.additional_wrappers):
            return super().spec
        return None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if self._forecast:
            self._forecast.restart(np.ones(1, bool))
        return self.observation(observation), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        taken, space = self.action(action), self._target.actions
        if self._forecast and isinstance(space, gym.spaces.Discrete):
            self._forecast.took(np.array([taken - space.start]))
        elif self._forecast:
            self._forecast.took(taken.astype(np.float32).reshape(1, -1))
        observation, reward, terminated, truncated, info = self.env.step(taken)
        return self.observation(observation), reward, terminated, truncated, info

    @torch.inference_mode()
    def observation(self, observation: Any) -> Any:
        """The source's observation that corresponds to one of the target's."""
        state = self._to_source(torch.tensor(self._target.states([observation])).float())
        self._state = state = self._forecast(state) if self._forecast else state
        return self._source.observation(state[0].numpy())

    @torch.inference_mode()
    def action(self, action: Any) -> Any:
        """The target's action that performs one of the source's, in the latest state."""
        proposed = self._proposed(action)
        if self._pair.correction:
            if self._state is None:
                raise gym.error.ResetNeeded("call reset before step")
            proposed = self._pair.correction(self._state, proposed)
        return to_env(self._target.actions, proposed.numpy())[0]

    def _proposed(self, action: Any) -> Tensor:
        """As an agent would give it for the target's actions: Box actions, or one-hot."""
        space, action_map = self._source.actions, self._pair.action_map
        if isinstance(space, gym.spaces.Box):
            return self._mapped(
                torch.from_numpy(Actuators(space).clipped(np.asarray(action)[None]))
            )
        place = int(action) - int(space.start)
        if not 0 <= place < action_size(space):
            raise InputError(f"the action {action} is outside {self.action_space}")
        if isinstance(action_map, ActionMap):
            place = action_map.target_action(place)
        return functional.one_hot(torch.tensor([place]), action_size(self._target.actions))
