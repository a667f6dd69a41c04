"""The rotation layer. An angle converges only from nearby, so the layer holds many starts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from raytransfer.correspondence.frames.images import warp
from raytransfer.correspondence.generators import Generator

STARTS = 64


class Rotation(nn.Module):
    """Turns (n, planes, height, width) anticlockwise about the centre, and resamples to `size`."""

    in_use: Tensor
    """The index of the start that the layer applies."""

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.size = size
        # A random offset, so that no start sits on a quarter turn.
        self.angles = nn.Parameter((torch.arange(STARTS) + torch.rand(())) * 2 * torch.pi / STARTS)
        self.register_buffer("in_use", torch.zeros((), dtype=torch.long))
        self.sign = 1

    @property
    def angle(self) -> Tensor:
        """In radians."""
        # A copy of the index, since it may change before the backward pass.
        return self.sign * self.angles.index_select(0, self.in_use.view(1).clone())[0]

    def forward(self, images: Tensor) -> Tensor:
        angle = self.angle
        cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
        # Coordinates run from -1 to 1 on both sides, so an oblong frame's are stretched.
        aspect = self.size[0] / self.size[1]
        theta = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero]).view(1, 2, 3)
        turned = warp(images.flatten(0, 1)[None], theta, self.size)
        return turned.view(*images.shape[:2], *self.size)


class RotatingGenerator(Generator):
    """A generator whose rotation layers, if it has any, share their angles with the way back.

    Two free angles stall, since the cycle loss punishes any move that only one of them makes.
    """

    @classmethod
    def both_ways(
        cls, source_shape: Sequence[int], target_shape: Sequence[int], stacked: bool
    ) -> tuple[Generator, Generator]:
        to_source, to_target = super().both_ways(source_shape, target_shape, stacked)
        for there, back in zip(rotation_layers(to_source), rotation_layers(to_target), strict=True):
            back.angles, back.sign = there.angles, -1
        return to_source, to_target


def rotation_layers(network: nn.Module) -> list[Rotation]:
    return [layer for layer in network.modules() if isinstance(layer, Rotation)]
