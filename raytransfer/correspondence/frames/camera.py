"""A smooth warp from a target's pixels to the source's, and its fit to pairs of images.

It is a homography, a radial lens, and a polynomial for whatever a camera does not explain.
Coordinates run from -1 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

POWERS = torch.tensor([(x, degree - x) for degree in range(2, 6) for x in range(degree + 1)])
# The sizes expected of the affine part, the tilt, the lens and its centre; then of the polynomial.
CAMERA_SIZES = torch.tensor([1.0] * 6 + [0.2] * 2 + [0.1] + [0.005] * 2).double()
POLYNOMIAL_SIZES = (0.05 * 0.7 ** (POWERS.sum(dim=1) - 2)).repeat_interleave(2).double()
PRIOR_SIZES = torch.cat([CAMERA_SIZES, POLYNOMIAL_SIZES])
# Beyond the source's frame nothing is known, and a polynomial would fold back into it.
REACH = 1.5
# Differences between pixels understate the slopes of sharp images, so whole steps overshoot.
DAMPING = 0.65


def pixel_centres(side: int) -> Tensor:
    return (2 * torch.arange(side) + 1) / side - 1


def pixel_grid(size: Sequence[int]) -> Tensor:
    """The centres of a frame's pixels, as (height, width, 2) of x and y."""
    rows, columns = map(pixel_centres, size)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)


class Evidence(NamedTuple):
    """Images on the target's grid, (images, height, width)."""

    predicted: Tensor
    errors: Tensor
    weights: Tensor
    """Inverse variances, so that they trade off with the prior."""


@dataclass(frozen=True)
class Camera:
    numbers: Tensor
    size: tuple[int, ...]
    """Of the target's frames."""

    @classmethod
    def affine(cls, theta: Tensor, size: Sequence[int]) -> "Camera":
        numbers = torch.zeros(len(CAMERA_SIZES))
        numbers[:6] = theta.flatten()
        return cls(numbers, tuple(size))

    def tilted(self, tilt: Tensor) -> "Camera":
        """The same view at the centre of the target's frame, with depth along `tilt`."""
        numbers = self.numbers.clone()
        affine = numbers[:6].view(2, 3)
        affine[:, :2] += affine[:, 2:] * tilt
        numbers[6:8] = tilt
        return replace(self, numbers=numbers)

    def freed(self) -> "Camera":
        """The same warp, with the polynomial to fit as well."""
        return replace(self, numbers=torch.cat([self.numbers, torch.zeros(len(POLYNOMIAL_SIZES))]))

    @cached_property
    def grid(self) -> Tensor:
        """The source point that each target pixel shows."""
        return self.at(pixel_grid(self.size))

    def at(self, points: Tensor) -> Tensor:
        projected = self._projected(points, self.numbers[:8])
        return projected + self._bends(projected) @ self.numbers[8:]

    def inverse_grid(self, size: Sequence[int]) -> Tensor:
        """The target point that shows each source pixel, or one far outside if none does."""
        wanted = pixel_grid(size)
        points = torch.zeros_like(wanted)
        for _ in range(12):
            here = self.at(points)
            slopes = torch.stack([self.at(points + step) - here for step in torch.eye(2) / 100], -1)
            move = torch.linalg.solve_ex(100 * slopes, wanted - here)[0].nan_to_num(0, 0, 0)
            points = (points + move.clamp(-0.4, 0.4)).clamp(-REACH, REACH)
        return points.where((self.at(points) - wanted).abs().amax(-1, keepdim=True) < 0.01, 3)

    def refined(self, evidence: Sequence[Evidence]) -> "Camera":
        """One Gauss-Newton step on the weighted squares of the errors."""
        columns = zip(*(torch.broadcast_tensors(*each) for each in evidence), strict=True)
        predicted, errors, weights = map(torch.cat, columns)
        slopes = torch.stack(torch.gradient(predicted, dim=(2, 1)))
        weighted = slopes * weights
        curvature = torch.stack([(weighted * slope).sum(dim=1) for slope in slopes])
        curvature = curvature.flatten(2).permute(2, 0, 1)
        pull = (weighted * errors).sum(dim=1).flatten(1).T[..., None]
        moves = self._moves()
        flat = moves.flatten(0, 1).double()
        precision = PRIOR_SIZES[: len(self.numbers)] ** -2
        matrix = flat.T @ (curvature @ moves).flatten(0, 1).double() + precision.diag()
        bent = self.numbers.double() * (torch.arange(len(precision)) >= 6)
        step = torch.linalg.solve(matrix, flat.T @ pull.flatten().double() - precision * bent)
        return replace(self, numbers=self.numbers + DAMPING * step.float())

    def _moves(self) -> Tensor:
        """How far each number moves each pixel's view, in target pixels: (pixels, 2, numbers)."""
        points, step = pixel_grid(self.size), 1e-3
        nudged = self.numbers + step * torch.eye(8, len(self.numbers))
        projected = self._projected(points, self.numbers[:8])
        linear = [(self._projected(points, each[:8]) - projected) / step for each in nudged]
        bends = self._bends(projected)
        (xy, yy), (xx, yx) = (each.unbind(-1) for each in torch.gradient(projected, dim=(0, 1)))
        area = (xx * yy - xy * yx)[..., None, None]
        to_pixels = torch.stack([yy, -xy, -yx, xx], dim=-1).unflatten(-1, (2, 2)) / area
        moves = to_pixels @ torch.cat([torch.stack(linear, dim=-1), bends], dim=-1)
        return moves.flatten(0, 1).nan_to_num(0, 0, 0)

    @staticmethod
    def _projected(points: Tensor, numbers: Tensor) -> Tensor:
        affine = numbers[:6].view(2, 3)
        depth = (1 + points @ numbers[6:8]).clamp(min=0.1)
        return (points @ affine[:, :2].T + affine[:, 2]) / depth[..., None]

    def _bends(self, points: Tensor) -> Tensor:
        """The displacement that each of the other numbers adds: (..., 2, numbers)."""
        points = points.clamp(-REACH, REACH)
        radius = points.square().sum(dim=-1)[..., None, None]
        lens = torch.cat([points[..., None] * radius, torch.eye(2) * radius], dim=-1)
        if len(self.numbers) == len(CAMERA_SIZES):
            return lens
        ladder = torch.linalg.vander(points, N=int(POWERS.max()) + 1)
        terms = ladder[..., 0, POWERS[:, 0]] * ladder[..., 1, POWERS[:, 1]]
        polynomial = (terms[..., None, :, None] * torch.eye(2)[:, None]).flatten(-2)
        return torch.cat([lens, polynomial], dim=-1)
