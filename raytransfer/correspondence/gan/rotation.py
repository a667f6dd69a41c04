"""The rotation layer. An angle converges only from nearby, so the layer holds many."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from raytransfer.correspondence.frames.alignment import warp

STARTS = 64


class Rotation(nn.Module):
    """Turns (n, planes, height, width) about the centre onto `size`, by the angle in use."""

    in_use: Tensor

    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.size = size
        # A random offset, so that no start sits on a quarter turn.
        self.angles = nn.Parameter((torch.arange(STARTS) + torch.rand(())) * 2 * torch.pi / STARTS)
        self.register_buffer("in_use", torch.zeros((), dtype=torch.long))
        self.sign = 1

    def undo(self, other: "Rotation") -> None:
        """Share `other`'s angles. Two free ones stall: the cycle loss punishes any lone move."""
        self.angles, self.sign = other.angles, -1

    def forward(self, images: Tensor) -> Tensor:
        angle = self.sign * self.angles[self.in_use.clone()]
        cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
        # Coordinates run from -1 to 1 on both sides, so an oblong frame's are stretched.
        aspect = self.size[0] / self.size[1]
        theta = torch.stack([cos, -sin * aspect, zero, sin / aspect, cos, zero]).view(1, 2, 3)
        turned = warp(images.flatten(0, 1)[None], theta, self.size)
        return turned.view(*images.shape[:2], *self.size)
