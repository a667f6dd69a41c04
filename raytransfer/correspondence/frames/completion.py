"""Filling in what a target crops or covers, from the rest of the frame.

For example, a paddle that is nowhere in view must be in the hidden part.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional

# The regression's rank, and the most values to which its input is pooled.
RANK = 32
COARSE_VALUES = 28 * 28


class Completion(nn.Module):
    """A linear regression of the hidden pixels on the others, with zero as the background.

    It takes and gives (n, channels, height, width).
    """

    hidden: Tensor
    weights: Tensor
    patterns: Tensor
    constant: Tensor
    row_pooling: Tensor
    column_pooling: Tensor

    def __init__(self, channels: int, size: Sequence[int]) -> None:
        super().__init__()
        self.side = min(int((COARSE_VALUES / channels) ** 0.5), *size)
        self.register_buffer("hidden", torch.zeros(*size, dtype=torch.bool))
        self.register_buffer("weights", torch.zeros(channels * self.side**2, RANK))
        self.register_buffer("patterns", torch.zeros(RANK, channels, *size))
        self.register_buffer("constant", torch.zeros(channels, *size))
        for name, length in zip(("row_pooling", "column_pooling"), size, strict=True):
            matrix = functional.adaptive_avg_pool1d(torch.eye(length), self.side)
            self.register_buffer(name, matrix, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if not is_exporting() and not self.hidden.any():
            return images
        filled = torch.tensordot(self._coarse(images) @ self.weights, self.patterns, 1)
        return torch.where(self.hidden, filled + self.constant, images)

    def fit(self, images: Tensor, hidden: Tensor, penalty: float) -> None:
        """Fit the source's `images`, given a (height, width) mask and a ridge penalty."""
        self.hidden.copy_(hidden & images.any(dim=(0, 1)))
        if not self.hidden.any():
            return
        inputs, outputs = self._coarse(images), images[..., self.hidden].flatten(1)
        centred, mean = inputs - inputs.mean(dim=0), outputs.mean(dim=0)
        gram = centred.T @ centred + penalty * len(inputs) * torch.eye(inputs.shape[1])
        weights = torch.linalg.solve(gram, centred.T @ (outputs - mean))
        rank = min(RANK, *weights.shape)
        _, _, patterns = torch.svd_lowrank(centred @ weights, rank, niter=3)
        self.weights[:, :rank] = weights @ patterns
        constant = mean - inputs.mean(dim=0) @ weights @ patterns @ patterns.T
        self.patterns[:rank, :, self.hidden] = patterns.T.unflatten(1, (images.shape[1], -1))
        self.constant[:, self.hidden] = constant.view(images.shape[1], -1)

    def _coarse(self, images: Tensor) -> Tensor:
        visible = images.masked_fill(self.hidden, 0)
        if is_exporting():
            # ONNX cannot pool over windows of unequal sizes.
            return (self.row_pooling.T @ visible @ self.column_pooling).flatten(1)
        return functional.adaptive_avg_pool2d(visible, self.side).flatten(1)
