"""The generators between vectors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from raytransfer.correspondence.generators import Generator
from raytransfer.tasks.memory import Memory

WIDTH = 64


def perceptron(inputs: int, widths: Sequence[int], outputs: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for sizes in pairwise([inputs, *widths]):
        layers += [nn.Linear(*sizes), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(widths[-1], outputs))


def residual_perceptron(inputs: int, widths: Sequence[int], outputs: int) -> nn.Sequential:
    """One that gives zeros until it is trained."""
    network = perceptron(inputs, widths, outputs)
    for parameter in network[-1].parameters():
        nn.init.zeros_(parameter)
    return network


class VectorGenerator(Generator):
    """An affine map, which is solved for, and a learned residual."""

    matrix: Tensor
    offset: Tensor
    # A state is one plane, so there is no stack to save work on.
    treats_frames_alike = False

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape)
        inputs, outputs = input_shape[1], output_shape[1]
        self.register_buffer("matrix", torch.eye(inputs, outputs))
        self.register_buffer("offset", torch.zeros(outputs))
        last = nn.Linear(WIDTH, outputs, bias=False)
        nn.init.zeros_(last.weight)
        self.residual = nn.Sequential(nn.Linear(inputs, WIDTH), nn.Tanh(), last)
        self._is_affine = False

    def forward(self, states: Tensor) -> Tensor:
        affine = (states - self.input.background) @ self.matrix + self.offset
        if self._is_affine:
            return affine
        return affine + self.residual(self.input(states)) * self.output.scale

    def train(self, mode: bool = True) -> Self:
        """In evaluation, a residual that was never trained is left out: it is most of the cost."""
        self._is_affine = not (mode or cast(Tensor, self.residual[-1].weight).any())
        return super().train(mode)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._is_affine = False
        super()._load_from_state_dict(*arguments)

    def start_at(self, matrix: Tensor, offset: Tensor) -> None:
        """As `states @ matrix + offset`. It is kept about the median, where floats are finest."""
        self.matrix.copy_(matrix)
        self.offset.copy_(self.input.background[0].double() @ matrix + offset)

    def settle_background(self, inputs: Memory, outputs: Memory) -> None:
        """Vectors have none."""


class AffineAndResidual(nn.Module):
    """`inputs @ matrix + offset`, plus a perceptron. It starts as near the identity as it can."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.eye(inputs, outputs))
        self.offset = nn.Parameter(torch.zeros(outputs))
        self.residual = residual_perceptron(inputs, [WIDTH] * 2, outputs)
        self.is_affine = True
        """While it is, the perceptron is left out: it is most of the cost."""

    def forward(self, inputs: Tensor) -> Tensor:
        affine = inputs @ self.matrix + self.offset
        return affine if self.is_affine else affine + self.residual(inputs)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.is_affine = not state[f"{prefix}residual.4.weight"].any()
        super()._load_from_state_dict(state, prefix, *rest)


class SensorMap(Generator):
    """What the model loss trains: it whitens, encodes as the other task's sensors, and denoises.

    The encoder and the denoiser work in standard deviations of those sensors.
    """

    whitening: Tensor
    treats_frames_alike = False

    def __init__(self, input_shape: Sequence[int], output_shape: Sequence[int]) -> None:
        super().__init__(input_shape, output_shape)
        inputs, outputs = input_shape[1], output_shape[1]
        self.register_buffer("whitening", torch.eye(inputs))
        self.encoder = AffineAndResidual(inputs, outputs)
        self.denoiser = AffineAndResidual(outputs, outputs)

    def whitened(self, states: Tensor) -> Tensor:
        return (states - self.input.background) @ self.whitening

    def forward(self, states: Tensor) -> Tensor:
        standard = self.denoiser(self.encoder(self.whitened(states)))
        return standard * self.output.scale + self.output.background

    def settle_background(self, inputs: Memory, outputs: Memory) -> None:
        """Vectors have none."""
