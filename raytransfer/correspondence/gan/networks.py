"""The paper's three generators, small enough to train on a CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.correspondence.gan.rotation import RotatingGenerator, Rotation
from raytransfer.correspondence.generators import Generator, HalfSizeBranch


class ResNetGenerator(Generator):
    """A residual network that starts from random weights. It cannot move things far."""

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape)
        # The skip connection starts at zero, so that the identity has to be learned like any map.
        self.skip = nn.Parameter(torch.zeros(()))
        last = nn.Conv2d(HalfSizeBranch.width, 4, 1, bias=False)
        nn.init.normal_(last.weight, std=0.02)
        self.branch = HalfSizeBranch(last)

    def translate(self, frames: Tensor) -> Tensor:
        frames = resized(frames, self.size)
        return self.skip * frames + self.branch(frames)


class RotationGenerator(RotatingGenerator):
    """One learned angle, chosen by loss among many starts."""

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape)
        self.rotation = Rotation(self.size)

    def translate(self, frames: Tensor) -> Tensor:
        return self.rotation(frames)


class ResNetRotationGenerator(ResNetGenerator, RotatingGenerator):
    """The residual network, then the learned angle."""

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape)
        self.rotation = Rotation(self.size)

    def translate(self, frames: Tensor) -> Tensor:
        return self.rotation(super().translate(frames))


def resized(images: Tensor, size: Sequence[int]) -> Tensor:
    """From (n, planes, height, width) to (n, planes, *size)."""
    if images.shape[2:] == tuple(size):
        return images
    return functional.interpolate(images, tuple(size), mode="bilinear")
