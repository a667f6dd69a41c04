"""The layers that imported networks need and torch.nn lacks."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn


class ChannelsFirst(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        return frames.movedim(-1, -3).contiguous()


class ChannelsLast(nn.Module):
    def forward(self, frames: Tensor) -> Tensor:
        return frames.movedim(1, -1)


class Select(nn.Module):
    """Reorders the features of a vector."""

    places: Tensor

    def __init__(self, places: ArrayLike) -> None:
        super().__init__()
        self.register_buffer("places", torch.tensor(places, dtype=torch.int64))

    def forward(self, features: Tensor) -> Tensor:
        return features.index_select(1, self.places)


class Standardise(nn.Module):
    """(x - mean) / scale, kept between -clip and clip if there is one."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: ArrayLike, scale: ArrayLike, clip: float | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float32))
        self.clip = None if clip is None or clip == float("inf") else float(clip)

    def forward(self, observations: Tensor) -> Tensor:
        standard = (observations - self.mean) / self.scale
        return standard if self.clip is None else standard.clamp(-self.clip, self.clip)


class Dueling(nn.Module):
    """The head of an RLlib DQN, in runs of format 1."""

    value: nn.Module
    advantages: nn.Module

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantages(features)
        return self.value(features) + advantages - advantages.mean(dim=1, keepdim=True)
