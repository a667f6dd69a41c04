"""What every generator is: a map from one task's states to the other's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional

from raytransfer.agents.normaliser import Normaliser
from raytransfer.correspondence.batches import gather
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.stacks import NewFramesOnly


class Generator(nn.Module):
    """Subclass it, write `translate`, and name the class as `correspondence.generator`.

    It maps only the foreground, a frame's difference from its task's median frame, and adds the
    result to the other task's median frame. So walls stay sharp, and scenery that one task crops
    or paints over comes back.

    Args:
        input_shape: The shape of the states that it takes, (planes, height, width).
        output_shape: The shape of those that it gives.
    """

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__()
        self.input, self.output = Normaliser(input_shape), Normaliser(output_shape)
        self.size = tuple(output_shape[1:])

    @classmethod
    def both_ways(
        cls, source_shape: Sequence[int], target_shape: Sequence[int], stacked: bool
    ) -> tuple[Generator, Generator]:
        """The generator to the source, then that to the target. See `Correspondence`."""
        return cls(target_shape, source_shape), cls(source_shape, target_shape)

    def translate(self, frames: Tensor) -> Tensor:
        """From (n, 1, height, width) to (n, 1, *self.size), with zero as the background."""
        raise NotImplementedError

    def forward(self, states: Tensor) -> Tensor:
        """Maps (n, planes, height, width): whole states, or only their last planes."""
        planes = states.shape[1]
        foreground = (states - self.input.background[-planes:]) / self.input.scale
        frames = self.translate(foreground.flatten(0, 1)[:, None]).reshape(-1, planes, *self.size)
        return frames * self.output.scale + self.output.background[-planes:]

    @property
    def treats_frames_alike(self) -> bool:
        """Whether a frame maps to the same result wherever it stands in a stack."""
        backgrounds = (self.input.background, self.output.background)
        return all(bool((background == background[-1]).all()) for background in backgrounds)

    def calibrate(self, inputs: Memory, outputs: Memory) -> None:
        """Take the backgrounds and scales from the two tasks' random play."""
        self.input.calibrate(inputs)
        self.output.calibrate(outputs)

    @torch.no_grad()
    def settle_background(self, inputs: Memory, outputs: Memory) -> None:
        """Correct the output's background, so that mapped `inputs` have the levels of `outputs`.

        A pixel that is lit half of the time may be lit in one task's median and dark in the
        other's. Its other quantiles still agree, and so reveal the offset that this causes.
        """
        mapped, real = self(_spread_states(inputs)).numpy(), _spread_states(outputs).numpy()
        levels = np.linspace(0.1, 0.9, 9)
        planes = slice(-1, None) if outputs.stacked else slice(None)
        real, mapped = (np.quantile(s[:, planes], levels, axis=0) for s in (real, mapped))
        self.output.background += torch.from_numpy(np.median(real - mapped, axis=0))


def _spread_states(memory: Memory) -> Tensor:
    return gather(memory, np.linspace(0, len(memory) - 1, 200).astype(int)).states


class Acting(nn.Module):
    """Applies a trained generator. In inference mode it maps only the new frame of each stack."""

    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.generator = generator
        self._streamed = (
            NewFramesOnly(generator, torch.cat) if generator.treats_frames_alike else None
        )

    def forward(self, states: Tensor) -> Tensor:
        if self._streamed and not is_exporting() and torch.is_inference_mode_enabled():
            return self._streamed(states)
        return self.generator(states)


class HalfSizeBranch(nn.Sequential):
    """Takes (n, 1, height, width) down to half size, through `layers`, and up again.

    `layers` go from `width` channels to 4. There are no biases, so an empty frame stays empty.
    """

    width = 16

    def __init__(self, *layers: nn.Module) -> None:
        first = nn.Conv2d(1, self.width, 6, stride=2, padding=3, bias=False)
        super().__init__(first, nn.LeakyReLU(0.2, inplace=True), *layers)
        self.to(memory_format=torch.channels_last)

    def forward(self, frames: Tensor) -> Tensor:
        height, width = frames.shape[2:]
        full = functional.pixel_shuffle(super().forward(frames), 2)
        return full[..., 1 : height + 1, 1 : width + 1]


class Identity(Generator):
    """Leaves states as they are, for a target that needs no map, or only an action map."""

    treats_frames_alike = False

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        nn.Module.__init__(self)

    def forward(self, states: Tensor) -> Tensor:
        return states

    def calibrate(self, inputs: Memory, outputs: Memory) -> None:
        """It uses no background."""

    def settle_background(self, inputs: Memory, outputs: Memory) -> None:
        """It uses no background."""
