"""The default generator: a smooth warp, an appearance map and a learned residual."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional

from raytransfer.correspondence.frames.appearance import Appearance
from raytransfer.correspondence.frames.completion import Completion
from raytransfer.correspondence.frames.images import blurred, pixel_grid
from raytransfer.correspondence.generators import Generator
from raytransfer.hardware import mixed_precision
from raytransfer.tasks.memory import Memory

WIDTH = 16
# The grey levels that count as 1 in the residual network's input, and in its output.
LEVEL_UNIT, CORRECTION_UNIT = 64.0, 16.0


class LayeredGenerator(Generator):
    """A warp, a blur and brightness curves, all solved for rather than trained.

    One that `denoises`, the map to the source, then applies a trained residual network and fills
    in hidden pixels. Its images have `channels` planes: 1 for a stack of frames, else a state's.
    """

    grid: Tensor
    """(height, width, 2): the input point that each output pixel shows."""
    spill: Tensor
    """The strength of the blur, as `blurred` takes it."""

    def __init__(
        self, input_shape: Sequence[int], output_shape: Sequence[int], channels: int, denoises: bool
    ) -> None:
        super().__init__(input_shape, output_shape)
        self.channels = channels
        self.register_buffer("grid", pixel_grid(self.size))
        self.register_buffer("spill", torch.zeros(()))
        self.appearance = Appearance(channels, self.size)
        self.residual = Residual(channels, self.size) if denoises else None
        self.completion = Completion(channels, self.size) if denoises else None

    @classmethod
    def both_ways(
        cls, source_shape: Sequence[int], target_shape: Sequence[int], stacked: bool
    ) -> tuple[Generator, Generator]:
        channels = 1 if stacked else source_shape[0]
        return (
            cls(target_shape, source_shape, channels, denoises=True),
            cls(source_shape, target_shape, channels, denoises=False),
        )

    @property
    def treats_frames_alike(self) -> bool:
        return self.channels == 1 and super().treats_frames_alike

    def moved(self, images: Tensor, offset: Tensor | float = 0.0) -> Tensor:
        """Warp and blur (n, channels, height, width), with `offset` added to the grid."""
        # Bicubic, since a second bilinear blur costs the agent small objects such as a ball.
        mode = "bicubic" if self.residual else "bilinear"
        planes = images.reshape(1, -1, *images.shape[2:])
        planes = functional.grid_sample(planes, self.grid[None] + offset, mode, align_corners=False)
        images = planes.view(*images.shape[:2], *self.size)
        return blurred(images, self.spill) if is_exporting() or self.spill else images

    def backgrounds(self) -> list[Tensor]:
        """The input's and the output's, both on the output's grid."""
        moved = self.moved(self.input.background[None, -self.channels :])[0]
        return [moved, self.output.background[-self.channels :]]

    def settle_background(self, inputs: Memory, outputs: Memory) -> None:
        """Fitting has already corrected the background."""

    def translate(self, frames: Tensor) -> Tensor:
        images = frames.view(-1, self.channels, *frames.shape[2:]) * self.input.scale
        images = self.appearance(self.moved(images))
        if self.residual and self.completion:
            images = self.completion(self.residual(images))
        return images / self.output.scale


class Residual(nn.Module):
    """Sharpens (n, channels, height, width) and removes clutter. It starts as the identity."""

    def __init__(self, channels: int, size: Sequence[int]) -> None:
        super().__init__()
        self.fine = nn.Conv2d(channels, WIDTH, 6, stride=2, padding=2)
        self.coarse = nn.Conv2d(WIDTH, 2 * WIDTH, 3, stride=2, padding=1)
        self.context = nn.Conv2d(2 * WIDTH, 2 * WIDTH, 3, padding=1)
        self.up = nn.Conv2d(2 * WIDTH, 4 * WIDTH, 1)
        self.last = nn.Conv2d(WIDTH, 8 * channels, 3, padding=1)
        self.padding = [side for length in size[::-1] for side in (0, -length % 4)]
        self.places = nn.Parameter(torch.zeros(1, 2 * WIDTH, *(-(-side // 4) for side in size)))
        for layer in (self.fine, self.coarse, self.context, self.up):
            nn.init.kaiming_normal_(layer.weight)
        for tensor in (self.last.weight, *(p for n, p in self.named_parameters() if "bias" in n)):
            nn.init.zeros_(tensor)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            with mixed_precision(images.device):
                outputs = self._outputs(images)
        elif is_exporting() or self.last.weight.any():
            outputs = self._outputs(images)
        else:
            return images
        height, width = images.shape[2:]
        outputs = functional.pixel_shuffle(outputs.float().contiguous(), 2)
        gate, added = outputs[..., :height, :width].chunk(2, dim=1)
        # A gate from 0 to 2 with long tails. A sigmoid, once shut, has no gradient to reopen by.
        return (1 + gate * (1 + gate.square()).rsqrt()) * (images + CORRECTION_UNIT * added)

    def _outputs(self, images: Tensor) -> Tensor:
        """A gate and a correction for each pixel, packed at half size."""
        fine = self.fine(functional.pad(images / LEVEL_UNIT, self.padding)).relu_()
        coarse = self.coarse(fine)
        coarse = self.context((coarse + self.places.to(coarse.dtype)).relu_()).relu_()
        return self.last((fine + functional.pixel_shuffle(self.up(coarse), 2)).relu_())
