"""A written controller for `Pendulum-v1`, so that examples with Box actions need no download."""

import torch
from torch import Tensor, nn


class SwingUp(nn.Module):
    """Pumps energy until the pendulum has enough to stand, and then balances it."""

    def forward(self, observations: Tensor) -> Tensor:
        cosine, sine, speed = observations.split(1, dim=1)
        energy = speed**2 / 2 + 15 * (cosine - 1)
        return torch.where(cosine > 0.9, -10 * sine - 2 * speed, -energy * speed).clamp(-2, 2)
