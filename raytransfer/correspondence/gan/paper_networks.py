"""Ruman and Guy's networks at their published size. They see whole frames, from -1 to 1."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from raytransfer.correspondence.gan.networks import resized
from raytransfer.correspondence.gan.rotation import RotatingGenerator, Rotation
from raytransfer.tasks.memory import Memory

FILTERS = 64
HALF_RANGE = 127.5


class _WholeFrameGenerator(RotatingGenerator):
    """A residual network of this many `blocks`, if any, then a rotation if it `rotates`."""

    def __init__(
        self, input_shape: Sequence[int], output_shape: Sequence[int], blocks: int, rotates: bool
    ) -> None:
        super().__init__(input_shape, output_shape)
        self.resnet = _resnet(blocks) if blocks else None
        self.rotation = Rotation(self.size) if rotates else None

    def forward(self, states: Tensor) -> Tensor:
        frames = resized(states / HALF_RANGE - 1, self.size)
        if self.resnet:
            image = tile(frames)
            height, width = image.shape[2:]
            frames = untile(self.resnet(image)[..., :height, :width], frames.shape[1])
        if self.rotation:
            frames = self.rotation(frames)
        return (frames + 1) * HALF_RANGE

    @property
    def treats_frames_alike(self) -> bool:
        return self.resnet is None

    def settle_background(self, inputs: Memory, outputs: Memory) -> None:
        """No background is taken away, so there is none to settle."""


class PaperResNet(_WholeFrameGenerator):
    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape, blocks=6, rotates=False)


class PaperRotation(_WholeFrameGenerator):
    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape, blocks=0, rotates=True)


class PaperResNetRotation(_WholeFrameGenerator):
    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape, blocks=9, rotates=True)


class PaperPatchGAN(nn.Module):
    """Isola et al.'s discriminator of three layers, whose patches are 70 pixels a side."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(1, FILTERS, 4, 2, 1), nn.LeakyReLU(0.2)]
        for width, stride in ((FILTERS, 2), (2 * FILTERS, 2), (4 * FILTERS, 1)):
            layers += [nn.Conv2d(width, 2 * width, 4, stride, 1), nn.InstanceNorm2d(2 * width)]
            layers += [nn.LeakyReLU(0.2)]
        self.layers = _initialised(*layers, nn.Conv2d(8 * FILTERS, 1, 4, 1, 1))

    def forward(self, states: Tensor) -> Tensor:
        image = tile(states / HALF_RANGE - 1)
        # Its layers would shrink a side under 24 pixels to nothing.
        below, right = (max(0, 24 - side) for side in image.shape[2:])
        return self.layers(functional.pad(image, (0, right, 0, below)))


def tile(states: Tensor) -> Tensor:
    """Each state's frames as one image, (n, 1, ...), as near square as can be: four make 2x2."""
    batch, planes, height, width = states.shape
    rows = _rows(planes)
    tiles = states.reshape(batch, rows, -1, height, width).transpose(2, 3)
    return tiles.reshape(batch, 1, rows * height, -1)


def untile(images: Tensor, planes: int) -> Tensor:
    """The inverse of `tile`."""
    rows = _rows(planes)
    tiles = images.reshape(images.shape[0], rows, images.shape[2] // rows, planes // rows, -1)
    return tiles.transpose(2, 3).flatten(1, 2)


def _rows(planes: int) -> int:
    return max(rows for rows in range(1, math.isqrt(planes) + 1) if planes % rows == 0)


class _Block(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def _resnet(blocks: int) -> nn.Sequential:
    """Johnson et al.'s: two steps down, residual blocks, and two steps up."""

    def normalised(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
        return [layer, nn.InstanceNorm2d(layer.out_channels), nn.ReLU()]

    def reflecting(inputs: int, outputs: int, side: int) -> nn.Conv2d:
        return nn.Conv2d(inputs, outputs, side, padding=side // 2, padding_mode="reflect")

    layers = normalised(reflecting(1, FILTERS, 7))
    for width in (FILTERS, 2 * FILTERS):
        layers += normalised(nn.Conv2d(width, 2 * width, 3, 2, 1))
    for _ in range(blocks):
        first, second = (normalised(reflecting(4 * FILTERS, 4 * FILTERS, 3)) for _ in range(2))
        layers.append(_Block(*first, *second[:-1]))
    for width in (2 * FILTERS, FILTERS):
        layers += normalised(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, output_padding=1))
    return _initialised(*layers, reflecting(FILTERS, 1, 7), nn.Tanh())


def _initialised(*layers: nn.Module) -> nn.Sequential:
    network = nn.Sequential(*layers)
    for name, parameter in network.named_parameters():
        nn.init.normal_(parameter, std=0.02 if name.endswith("weight") else 0.0)
    return network
