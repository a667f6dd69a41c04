"""The default generator between vectors."""

from collections.abc import Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from raytransfer.correspondence.generators import Generator
from raytransfer.tasks.memory import Memory

WIDTH = 64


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
