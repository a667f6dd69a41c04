"""Centring and scaling states for a network."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.tasks.memory import Memory

PIXEL_SCALE = 16.0


class Normaliser(nn.Module):
    """Turns states into their scaled difference from the task's median state."""

    background: Tensor
    scale: Tensor

    def __init__(self, state_shape: Sequence[int]) -> None:
        super().__init__()
        pixels = len(state_shape) == 3
        self.register_buffer("background", torch.zeros(*state_shape))
        scale = torch.tensor(PIXEL_SCALE) if pixels else torch.ones(*state_shape)
        self.register_buffer("scale", scale)

    def calibrate(self, memory: Memory) -> None:
        self.background.copy_(torch.from_numpy(memory.background))
        if self.scale.ndim:
            spread = np.ptp(memory.frames, axis=0) / 2
            self.scale.copy_(torch.from_numpy(np.where(spread > 1e-6, spread, 1)))

    def forward(self, states: Tensor) -> Tensor:
        return (states.reshape(-1, *self.background.shape) - self.background) / self.scale
