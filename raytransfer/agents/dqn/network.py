"""Q-networks: plain torch modules from states (pixels 0 to 255) to action values."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.agents.agent import Agent
from raytransfer.agents.normaliser import Normaliser

POOLED_SIDE = 42
WIDTH = 256


class QNetwork(Agent):
    """A dueling network, in three stages so that replay can hold the first one's output."""

    def __init__(self, state_shape: Sequence[int], actions: int) -> None:
        super().__init__(state_shape, gym.spaces.Discrete(actions))
        self.arguments = {"state_shape": list(state_shape), "actions": actions}
        self.pixels = len(state_shape) == 3
        self.normaliser = Normaliser(state_shape)
        self.pool = self.pool_size(state_shape)
        if self.pixels:
            encoder = nn.Sequential(
                *(nn.Conv2d(state_shape[0], 16, 4, stride=2), nn.ReLU(inplace=True)),
                *(nn.Conv2d(16, 32, 4, stride=2), nn.ReLU(inplace=True)),
                *(nn.Conv2d(32, 32, 3, stride=2), nn.ReLU(inplace=True)),
                _FlattenChannelsLast(),
            ).to(memory_format=torch.channels_last)
        else:
            encoder = nn.Sequential(nn.Flatten(), *_dense(state_shape[1]))
        features = encoder(self._padded(self.shrink(torch.zeros(1, *state_shape)))).shape[1]
        self.trunk = nn.Sequential(*encoder, *_dense(features))
        self.head = nn.Linear(WIDTH, 1 + actions)

    @staticmethod
    def pool_size(state_shape: Sequence[int]) -> int:
        return max(1, round(min(state_shape[1:]) / POOLED_SIDE)) if len(state_shape) == 3 else 1

    def forward(self, states: Tensor) -> Tensor:
        return self.values(self.foreground(self.shrink(states.float())))

    @torch.no_grad()
    def with_actions(self, actions: list[int]) -> QNetwork:
        """A copy that gives the values of these actions."""
        network, weights = QNetwork(self.state_shape, len(actions)), self.state_dict()
        for name in ("head.weight", "head.bias"):
            value, advantages = weights[name][:1], weights[name][1:]
            # Advantages count from their mean, which is now another.
            shift = advantages[actions].mean(dim=0) - advantages.mean(dim=0)
            weights[name] = torch.cat([value + shift, advantages[actions]])
        network.load_state_dict(weights)
        return network

    def shrink(self, frames: Tensor) -> Tensor:
        pool = self.pool
        if pool == 1:
            return frames
        if frames.requires_grad:
            return functional.avg_pool2d(frames, pool)
        # The same sums in the same order, in a quarter of the time.
        height, width = (side - side % pool for side in frames.shape[-2:])
        first, second, *rest = (
            frames[..., row:height:pool, column:width:pool]
            for row, column in product(range(pool), repeat=2)
        )
        return reduce(Tensor.add_, rest, first + second).div_(pool**2)

    def foreground(self, shrunk: Tensor) -> Tensor:
        if not self.pixels:
            return self.normaliser(shrunk)
        return (shrunk - self.shrink(self.normaliser.background)).div_(self.normaliser.scale)

    def values(self, foreground: Tensor) -> Tensor:
        hidden = self.trunk(self._padded(foreground))
        # Gaps between actions are finer than bfloat16 resolves.
        with torch.autocast(hidden.device.type, enabled=False):
            output = self.head(hidden.float())
        advantages = output[:, 1:]
        return output[:, :1] + advantages - advantages.mean(dim=1, keepdim=True)

    def _padded(self, foreground: Tensor) -> Tensor:
        """The strides cover a side of 8 n + 2 pixels exactly, and would miss the rest of others."""
        below, right = ((2 - side) % 8 for side in foreground.shape[-2:])
        if self.pixels and (below or right):
            return functional.pad(foreground, (0, right, 0, below))
        return foreground

    def compress(self, frames: np.ndarray) -> np.ndarray:
        """Frames as replay stores them: already shrunk."""
        if self.pool == 1:
            return frames
        return self.shrink(torch.tensor(frames).float()).round_().byte().numpy()


class _FlattenChannelsLast(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


def _dense(features: int) -> list[nn.Module]:
    return [nn.Linear(features, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU()]
