"""Acting on late observations: the model carries them forward through the actions since taken."""

import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.correspondence.vectors.model import VectorModel


class Forecast(nn.Module):
    """From mapped states that are `delay` steps old to the present ones.

    It keeps the latest actions, so whoever plays it must call `restart` and `took`. `model` takes
    the target's actions.
    """

    def __init__(self, model: VectorModel, delay: int) -> None:
        super().__init__()
        self.model, self.delay = model, delay
        self._actions: list[Tensor] = []
        self._ages = np.zeros(0, int)

    def restart(self, ended: np.ndarray) -> None:
        if ended.all():
            self._actions, self._ages = [], np.zeros(len(ended), int)
        self._ages[ended] = 0

    def took(self, actions: np.ndarray) -> None:
        self._actions = [*self._actions, torch.tensor(actions)][-self.delay :]
        self._ages += 1

    def forward(self, states: Tensor) -> Tensor:
        for place, actions in enumerate(self._actions):
            # Early in an episode, the older actions belong to the one before.
            applies = torch.from_numpy(self._ages >= len(self._actions) - place)
            states = torch.where(applies[:, None, None], self.model(states, actions), states)
        return states


class WithMemory(nn.Sequential):
    """A policy that has a `Forecast` among its layers."""

    def restart(self, ended: np.ndarray) -> None:
        self._forecast.restart(ended)

    def took(self, actions: np.ndarray) -> None:
        self._forecast.took(actions)

    @property
    def _forecast(self) -> Forecast:
        return next(layer for layer in self if isinstance(layer, Forecast))
