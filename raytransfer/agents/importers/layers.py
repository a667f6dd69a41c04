"""The layers that imported networks need and torch.nn lacks."""

import numpy as np
import torch
from gymnasium import spaces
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


class StandardiseStack(Standardise):
    """For vectors side by side, the newest last. The zeros that pad a new episode stay zeros."""

    def forward(self, observations: Tensor) -> Tensor:
        stack = observations.unflatten(1, (-1, self.mean.shape[0]))
        standard = super().forward(stack)
        older = standard[:, :-1] * (stack[:, :-1] != 0).any(dim=2, keepdim=True)
        return torch.cat([older, standard[:, -1:]], dim=1).flatten(1)


class Concatenate(nn.ModuleList):
    """The outputs of several branches, side by side."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self], dim=1)


class Rescale(nn.Module):
    """x * scale + shift."""

    scale: Tensor
    shift: Tensor

    def __init__(self, scale: ArrayLike, shift: ArrayLike) -> None:
        super().__init__()
        self.register_buffer("scale", torch.tensor(np.ravel(scale), dtype=torch.float32))
        self.register_buffer("shift", torch.tensor(np.ravel(shift), dtype=torch.float32))

    def forward(self, actions: Tensor) -> Tensor:
        return torch.addcmul(self.shift, actions, self.scale)


class Unsquash(Rescale):
    """From between -1 and 1. It rounds as Stable-Baselines3 does, so episodes are the same too."""

    def forward(self, actions: Tensor) -> Tensor:
        return (actions + 1) * self.scale + self.shift


def rescaling(box: spaces.Box) -> list[nn.Module]:
    """Layers that stretch flat actions from between -1 and 1 to the bounds of `box`, if any."""
    return [Unsquash((box.high - box.low) / 2, box.low)] if box.is_bounded() else []


def layer_of(weight: Tensor, bias: Tensor, stride: int = 1) -> nn.Module:
    """A linear or convolutional layer with these weights."""
    outputs, inputs, *kernel = weight.shape
    with torch.device("meta"):
        layer = (
            nn.Conv2d(inputs, outputs, kernel[0], stride) if kernel else nn.Linear(inputs, outputs)
        )
    layer.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
    return layer


class Dueling(nn.Module):
    """The head of an RLlib DQN, in runs of format 1."""

    value: nn.Module
    advantages: nn.Module

    def forward(self, features: Tensor) -> Tensor:
        advantages = self.advantages(features)
        return self.value(features) + advantages - advantages.mean(dim=1, keepdim=True)
