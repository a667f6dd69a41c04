"""The generator of `generator: warp`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from raytransfer.correspondence.frames.alignment import Alignment
from raytransfer.correspondence.frames.images import invert, warp
from raytransfer.correspondence.generators import Generator, HalfSizeBranch
from raytransfer.correspondence.pair import Correspondence
from raytransfer.tasks.memory import Memory


class WarpGenerator(Generator):
    """An affine warp, a contrast and a learned residual, started from an alignment."""

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape)
        self.theta = nn.Parameter(torch.eye(2, 3))
        self.contrast = nn.Parameter(torch.ones(()))
        # A zero last layer, so that it starts as the warp.
        last = nn.Conv2d(HalfSizeBranch.width, 4, 1, bias=False)
        nn.init.zeros_(last.weight)
        self.residual = HalfSizeBranch(last)

    def translate(self, frames: Tensor) -> Tensor:
        # Bicubic, since a second bilinear blur costs the agent small objects such as a ball.
        frames = warp(frames.transpose(0, 1), self.theta[None], self.size, "bicubic")
        frames = self.contrast * frames.transpose(0, 1)
        return frames + self.residual(frames)


def starting_at(alignment: Alignment, source: Memory, target: Memory) -> Correspondence:
    """A pair of `warp` generators that apply `alignment` and its inverse."""
    pair = Correspondence.between(source, target, "warp", "fast")
    theta, contrast = alignment.theta, torch.tensor(alignment.contrast)
    there, back = (theta, contrast), (invert(theta), 1 / contrast)
    for generator, values in ((pair.to_source, there), (pair.to_target, back)):
        weights = dict(zip(("theta", "contrast"), values, strict=True))
        generator.load_state_dict(weights, strict=False)
    pair.to_target.settle_background(source, target)
    return pair.for_play(source, target)
