"""An agent that is only a function of NumPy observations."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.agents.importers.batches import unflatten
from raytransfer.errors import InputError


class NumpyFunction(nn.Module):
    """A function of NumPy observations as a network. A Discrete action becomes one-hot."""

    def __init__(
        self, function: Callable[..., Any], space: gym.Space, actions: Any, name: str
    ) -> None:
        super().__init__()
        self.function, self.space, self.name = function, space, name
        self.continuous = isinstance(actions, gym.spaces.Box)
        if not self.continuous:
            self.actions = np.arange(actions.n) + actions.start

    def forward(self, observations: Tensor) -> Tensor:
        answer = self._answer(observations)
        if answer.ndim == 1 and not self.continuous:
            one_hot = answer[:, None] == self.actions
            if not (known := one_hot.any(axis=1)).all():
                raise InputError(
                    f"{self.name} chose the action {answer[~known][0]}, and the task's are the "
                    f"whole numbers from {self.actions[0]} to {self.actions[-1]}"
                )
            answer = one_hot
        return torch.from_numpy(answer.astype(np.float32)).to(observations.device)

    def names_actions(self, observations: Tensor) -> bool:
        return self._answer(observations).ndim == 1 or self.continuous

    def _answer(self, observations: Tensor) -> np.ndarray:
        answer = self.function(unflatten(self.space, observations.detach().cpu().numpy()))
        if isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None:
            raise InputError(
                f"{self.name} returns a pair, as `predict` does; return its first item"
            )
        answer = np.asarray(answer.detach().cpu() if isinstance(answer, Tensor) else answer)
        if self.continuous:
            return answer
        # A column of actions, or the one action of a batch of one.
        return answer.reshape(-1) if answer.size == len(observations) else answer
