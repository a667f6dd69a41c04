"""Judges of whether a state is really from a task."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.normaliser import Normaliser

# A score sums over every place, so each place's weight must move slowly.
PLACE_SCALE = 0.1


class PatchDiscriminator(nn.Module):
    """Scores overlapping patches of all of a state's frames, so that it also sees motion."""

    def __init__(self, normaliser: Normaliser) -> None:
        super().__init__()
        self.normaliser = normaliser
        planes, height, width = normaliser.background.shape
        self.pool = QNetwork.pool_size(normaliser.background.shape)
        verdict = nn.Conv2d(32, 1, 3, padding=1)
        # Undecided from the first update, midway between fake and real.
        nn.init.constant_(cast(Tensor, verdict.bias), 0.5)
        self.layers = nn.Sequential(
            nn.Conv2d(planes, 16, 4, stride=2, padding=1),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2, inplace=True),
            verdict,
        )
        # With the background gone, a patch cannot tell whether it lies where it should.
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


def swap_with_pool(
    fakes: Tensor, pool: list[Tensor], size: int, rng: np.random.Generator
) -> Tensor:
    """Once `pool` holds `size` earlier fakes, each new one has an even chance to trade places."""
    shown = list(fakes)
    for index, fake in enumerate(fakes):
        if len(pool) < size:
            pool.append(fake.clone())
        elif size and rng.random() < 0.5:
            place = rng.integers(size)
            shown[index], pool[place] = pool[place].to(fake.device), fake.clone()
    return torch.stack(shown)
