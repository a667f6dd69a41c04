"""Resampling and blurring images of shape (n, planes, height, width).

Coordinates are (x, y), to the right and down, and run from -1 to 1 across a frame. An affine warp,
`theta`, is a (2, 3) matrix from the output's coordinates to the input's.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def pixel_centres(side: int) -> Tensor:
    return (2 * torch.arange(side) + 1) / side - 1


def pixel_grid(size: Sequence[int]) -> Tensor:
    """The coordinates of the centres of a frame's pixels: (height, width, 2)."""
    rows, columns = map(pixel_centres, size)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)


def affine_grid(thetas: Tensor, size: Sequence[int]) -> Tensor:
    """The input point that each output pixel shows: from (n, 2, 3) to (n, *size, 2)."""
    rows, columns = (pixel_centres(side).to(thetas.device) for side in size)
    # By broadcasting: torch's affine_grid takes several times as long.
    across, down, shift = thetas[:, None, None].unbind(dim=-1)
    return across * columns[:, None] + (down * rows[:, None, None] + shift)


def warp(images: Tensor, thetas: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """Resample n images by n affine warps onto `size`, with zeros outside."""
    return functional.grid_sample(images, affine_grid(thetas, size), mode, align_corners=False)


def invert(thetas: Tensor) -> Tensor:
    """The inverses of affine warps, (..., 2, 3)."""
    linear = torch.linalg.inv(thetas[..., :2])
    return torch.cat([linear, -linear @ thetas[..., 2:]], dim=-1)


def blurred(images: Tensor, spill: float | Tensor) -> Tensor:
    """Convolve rows, then columns, with (spill, 1 - 2 spill, spill). Below zero, it sharpens."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    images = padded[..., 1:-1].lerp((padded[..., :-2] + padded[..., 2:]).mul_(0.5), 2 * spill)
    return images[..., 1:-1, :].lerp(
        (images[..., :-2, :] + images[..., 2:, :]).mul_(0.5), 2 * spill
    )
