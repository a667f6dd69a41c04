"""Networks that score states: 1 for a real state of their task, and 0 for a generated one."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.normaliser import Normaliser

# The score sums over all pixels, so this slows the learning of each pixel's own weight.
PLACE_SCALE = 0.1


class PatchDiscriminator(nn.Module):
    """Scores overlapping patches of all of a state's frames, so that it also sees motion.

    From (n, planes, height, width) to (n, 1, rows of patches, columns of patches).
    """

    def __init__(self, normaliser: Normaliser) -> None:
        super().__init__()
        self.normaliser = normaliser
        planes, height, width = normaliser.background.shape
        self.pool = QNetwork.pool_size(normaliser.background.shape)
        last = nn.Conv2d(32, 1, 3, padding=1)
        # Scores start midway between fake and real.
        nn.init.constant_(cast(Tensor, last.bias), 0.5)
        self.layers = nn.Sequential(
            nn.Conv2d(planes, 16, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2, inplace=True),
            last,
        )
        # A weight for each pixel: without the background, a patch does not show where it lies.
        self.places = nn.Parameter(torch.zeros(height // self.pool, width // self.pool))

    def forward(self, states: Tensor) -> Tensor:
        frames = functional.avg_pool2d(self.normaliser(states), self.pool)
        placed = (self.places * frames.mean(dim=1, keepdim=True)).sum(dim=(2, 3), keepdim=True)
        return self.layers(frames) + PLACE_SCALE * placed


class VectorDiscriminator(nn.Sequential):
    """Scores each vector of a state: from (n, planes, sensors) to (n, planes, 1)."""

    def __init__(self, normaliser: Normaliser, width: int = 64) -> None:
        super().__init__(
            normaliser,
            *(nn.Linear(normaliser.background.shape[1], width), nn.LeakyReLU(0.2)),
            *(nn.Linear(width, width), nn.LeakyReLU(0.2)),
            nn.Linear(width, 1),
        )
