"""Maps between the frames of two tasks, small enough to train on a CPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from raytransfer.agents.normaliser import Normaliser
from raytransfer.correspondence.batches import gather
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.stacks import NewFramesOnly


class Generator(nn.Module):
    """Maps what differs from the median frame, then lays that on the other task's median frame.

    So walls stay sharp, and whatever one task crops or paints over is restored.
    """

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__()
        self.input, self.output = Normaliser(input_shape), Normaliser(output_shape)
        self.size = tuple(output_shape[1:])

    @classmethod
    def both_ways(
        cls, source_shape: Sequence[int], target_shape: Sequence[int], stacked: bool
    ) -> tuple["Generator", "Generator"]:
        """To the source, and to the target. The planes of a `stacked` state are its history."""
        return cls(target_shape, source_shape), cls(source_shape, target_shape)

    def translate(self, frames: Tensor) -> Tensor:
        """From (n, 1, height, width) to (n, 1, *self.size), with zero as the background."""
        raise NotImplementedError

    def forward(self, states: Tensor) -> Tensor:
        """Whole states, or their last planes alone."""
        planes = states.shape[1]
        foreground = (states - self.input.background[-planes:]) / self.input.scale
        frames = self.translate(foreground.flatten(0, 1)[:, None]).reshape(-1, planes, *self.size)
        return frames * self.output.scale + self.output.background[-planes:]

    @property
    def treats_frames_alike(self) -> bool:
        backgrounds = (self.input.background, self.output.background)
        return all(bool((background == background[-1]).all()) for background in backgrounds)

    def calibrate(self, inputs: Memory, outputs: Memory) -> None:
        self.input.calibrate(inputs)
        self.output.calibrate(outputs)

    @torch.no_grad()
    def settle_background(self, inputs: Memory, outputs: Memory) -> None:
        """A pixel lit half of the time may be lit in one task's median and dark in the other's.

        Its other quantiles still agree, and show the offset that this leaves.
        """
        mapped, real = self(_spread_states(inputs)).numpy(), _spread_states(outputs).numpy()
        levels = np.linspace(0.1, 0.9, 9)
        planes = slice(-1, None) if outputs.stacked else slice(None)
        real, mapped = (np.quantile(s[:, planes], levels, axis=0) for s in (real, mapped))
        self.output.background += torch.from_numpy(np.median(real - mapped, axis=0))


def _spread_states(memory: Memory) -> Tensor:
    return gather(memory, np.linspace(0, len(memory) - 1, 200).astype(int)).states


class Acting(nn.Module):
    """A finished generator, which maps each frame of a stream of stacks only once."""

    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.generator = generator
        self._streamed = (
            NewFramesOnly(generator, torch.cat) if generator.treats_frames_alike else None
        )

    def forward(self, states: Tensor) -> Tensor:
        if self._streamed and torch.is_inference_mode_enabled():
            return self._streamed(states)
        return self.generator(states)


class HalfSizeBranch(nn.Sequential):
    """Down to half size, through `layers`, and up again. No biases: an empty frame stays empty."""

    width = 16

    def __init__(self, *layers: nn.Module) -> None:
        first = nn.Conv2d(1, self.width, 6, stride=2, padding=3, bias=False)
        super().__init__(first, nn.LeakyReLU(0.2, inplace=True), *layers)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, frames: Tensor) -> Tensor:
        height, width = frames.shape[2:]
        full = functional.pixel_shuffle(super().forward(frames), 2)
        return full[..., 1 : height + 1, 1 : width + 1]


class Identity(Generator):
    """Leaves states as they are, for a target that needs no map, or one of its actions alone."""

    treats_frames_alike = False

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        nn.Module.__init__(self)

    def forward(self, states: Tensor) -> Tensor:
        return states
