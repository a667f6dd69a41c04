"""Filling in what a target crops or covers, from the rest of the frame.

An agent that cannot see its paddle is lost, though a paddle seen nowhere else must be there.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

RANK = 32
COARSE_VALUES = 28 * 28
# Squared grey levels, added to the variance of each coarse pixel.
RIDGE = 1.0


class Completion(nn.Module):
    """A linear regression of the hidden pixels on the others, with zero as the background."""

    hidden: Tensor
    weights: Tensor
    patterns: Tensor
    constant: Tensor

    def __init__(self, channels: int, size: Sequence[int]) -> None:
        super().__init__()
        self.side = min(int((COARSE_VALUES / channels) ** 0.5), *size)
        self.register_buffer("hidden", torch.zeros(*size, dtype=torch.bool))
        self.register_buffer("weights", torch.zeros(channels * self.side**2, RANK))
        self.register_buffer("patterns", torch.zeros(RANK, channels, *size))
        self.register_buffer("constant", torch.zeros(channels, *size))

    def forward(self, images: Tensor) -> Tensor:
        if not self.hidden.any():
            return images
        filled = torch.tensordot(self._coarse(images) @ self.weights, self.patterns, 1)
        return torch.where(self.hidden, filled + self.constant, images)

    def fit(self, images: Tensor, hidden: Tensor) -> None:
        """`images` are the source's."""
        self.hidden.copy_(hidden & images.any(dim=(0, 1)))
        if not self.hidden.any():
            return
        inputs, outputs = self._coarse(images), images[..., self.hidden].flatten(1)
        centred, mean = inputs - inputs.mean(dim=0), outputs.mean(dim=0)
        gram = centred.T @ centred + RIDGE * len(inputs) * torch.eye(inputs.shape[1])
        weights = torch.linalg.solve(gram, centred.T @ (outputs - mean))
        rank = min(RANK, *weights.shape)
        _, _, patterns = torch.svd_lowrank(centred @ weights, rank, niter=3)
        self.weights[:, :rank] = weights @ patterns
        constant = mean - inputs.mean(dim=0) @ weights @ patterns @ patterns.T
        self.patterns[:rank, :, self.hidden] = patterns.T.unflatten(1, (images.shape[1], -1))
        self.constant[:, self.hidden] = constant.view(images.shape[1], -1)

    def _coarse(self, images: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(images * ~self.hidden, self.side).flatten(1)
