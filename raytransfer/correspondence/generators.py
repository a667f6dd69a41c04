"""Maps between the frames of two tasks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.agents.networks import Normaliser
from raytransfer.correspondence.alignment import Alignment, invert, warp
from raytransfer.correspondence.batches import gather
from raytransfer.tasks.memory import Memory


class WarpGenerator(nn.Module):
    """An affine warp, a contrast and a small learned residual, the same for each frame.

    It maps only what differs from the median frame, then lays that on the other task's median
    frame. So walls stay sharp, and whatever one task crops or paints over is restored.
    """

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__()
        self.input, self.output = Normaliser(input_shape), Normaliser(output_shape)
        self.theta = nn.Parameter(torch.eye(2, 3))
        self.contrast = nn.Parameter(torch.ones(()))
        # No biases, so an empty frame stays empty; a zero last layer, so it starts as the warp.
        last = nn.Conv2d(16, 4, 1, bias=False)
        nn.init.zeros_(last.weight)
        self.residual = nn.Sequential(
            nn.Conv2d(1, 16, 6, stride=2, padding=(3, 3), bias=False),
            nn.LeakyReLU(0.2, inplace=True),
            last,
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, states: Tensor) -> Tensor:
        height, width = self.output.background.shape[1:]
        foreground = self.input(states)
        # Bicubic, since a second bilinear blur costs the agent small objects such as a ball.
        frames = warp(foreground.flatten(0, 1)[None], self.theta[None], (height, width), "bicubic")
        frames = self.contrast * frames.transpose(0, 1)
        residual = functional.pixel_shuffle(self.residual(frames), 2)
        frames = frames + residual[..., 1 : height + 1, 1 : width + 1]
        return self.output.restore(frames.reshape(len(foreground), -1, height, width))

    @torch.no_grad()
    def start(self, inputs: Memory, outputs: Memory, theta: Tensor, contrast: float) -> None:
        self.input.calibrate(inputs)
        self.output.calibrate(outputs)
        self.theta.copy_(theta)
        self.contrast.fill_(contrast)
        # A pixel lit half of the time, such as a score's, may be lit in one median and dark in the
        # other. Its other quantiles still agree, and show the offset that this leaves.
        mapped, real = self(_spread_states(inputs)).numpy(), _spread_states(outputs).numpy()
        levels = np.linspace(0.1, 0.9, 9)
        planes = slice(-1, None) if outputs.stacked else slice(None)
        real, mapped = (np.quantile(s[:, planes], levels, axis=0) for s in (real, mapped))
        self.output.background += torch.from_numpy(np.median(real - mapped, axis=0))


def _spread_states(memory: Memory) -> Tensor:
    return gather(memory, np.linspace(0, len(memory) - 1, 200).astype(int)).states


class Correspondence(nn.Module):
    """The pair of generators of eq. 3."""

    def __init__(self, source_shape: Sequence[int], target_shape: Sequence[int]) -> None:
        super().__init__()
        self.arguments = {"source_shape": list(source_shape), "target_shape": list(target_shape)}
        self.to_source = WarpGenerator(target_shape, source_shape)
        self.to_target = WarpGenerator(source_shape, target_shape)

    @classmethod
    def starting_at(cls, alignment: Alignment, source: Memory, target: Memory) -> "Correspondence":
        pair = cls(source.background.shape, target.background.shape)
        pair.to_source.start(target, source, alignment.theta, alignment.contrast)
        pair.to_target.start(source, target, invert(alignment.theta), 1 / alignment.contrast)
        return pair

    def target_q(self, source_q: nn.Module) -> nn.Module:
        """Eq. 9: the target's action values are the source's, at the corresponding state."""
        return nn.Sequential(self.to_source, source_q)
