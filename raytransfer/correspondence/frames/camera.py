"""A smooth warp from a target's pixels to the source's, and its fit to pairs of images.

It is a homography, a radial lens, and a polynomial for whatever a camera does not explain.
Coordinates are as in `images.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from raytransfer.correspondence.frames.images import pixel_grid
from raytransfer.correspondence.frames.settings import CameraSettings

# A camera's parameters: 6 of an affine warp and 2 of perspective, which make the homography; then
# 1 of the lens and 2 of its centre. The polynomial adds two for each of these powers of (x, y).
AFFINE, HOMOGRAPHY, WITH_LENS = 6, 8, 11
POWERS = torch.tensor([(x, degree - x) for degree in range(2, 6) for x in range(degree + 1)])
# The distortion stops growing here, since further out a polynomial would fold back into the frame.
REACH = 1.5
OUTSIDE = 3.0


class Evidence(NamedTuple):
    """What a camera is fitted to. Each is (images, height, width), on the target's grid."""

    predicted: Tensor
    """The source's images, as the camera shows them."""
    errors: Tensor
    """The target's images, less those."""
    weights: Tensor
    """Inverse variances, so that they trade off with the prior."""


@dataclass(frozen=True)
class Camera:
    parameters: Tensor
    size: tuple[int, ...]
    """Of the target's frames."""

    @classmethod
    def affine(cls, theta: Tensor, size: Sequence[int]) -> Camera:
        parameters = torch.zeros(WITH_LENS)
        parameters[:AFFINE] = theta.flatten()
        return cls(parameters, tuple(size))

    def tilted(self, tilt: Tensor) -> Camera:
        """The same view at the centre of the target's frame, with `tilt`, (2,), as perspective."""
        parameters = self.parameters.clone()
        affine = parameters[:AFFINE].view(2, 3)
        affine[:, :2] += affine[:, 2:] * tilt
        parameters[AFFINE:HOMOGRAPHY] = tilt
        return replace(self, parameters=parameters)

    def with_polynomial(self) -> Camera:
        """The same warp, with the polynomial to fit as well."""
        return replace(self, parameters=torch.cat([self.parameters, torch.zeros(2 * len(POWERS))]))

    @cached_property
    def grid(self) -> Tensor:
        """The source point that each target pixel shows: (height, width, 2)."""
        return self.at(pixel_grid(self.size))

    def at(self, points: Tensor) -> Tensor:
        """The source points that these target points, (..., 2), show."""
        projected = self._projected(points, self.parameters[:HOMOGRAPHY])
        return projected + self._bends(projected) @ self.parameters[HOMOGRAPHY:]

    def inverse_grid(self, size: Sequence[int]) -> Tensor:
        """The target point that shows each source pixel, (*size, 2), by Newton's method.

        Where there is none, it is a point far outside the frame.
        """
        wanted = pixel_grid(size)
        points = torch.zeros_like(wanted)
        for _ in range(12):
            here = self.at(points)
            slopes = torch.stack([self.at(points + step) - here for step in torch.eye(2) / 100], -1)
            move = torch.linalg.solve_ex(100 * slopes, wanted - here)[0].nan_to_num(0, 0, 0)
            points = (points + move.clamp(-0.4, 0.4)).clamp(-REACH, REACH)
        return points.where((self.at(points) - wanted).abs().amax(-1, keepdim=True) < 0.01, OUTSIDE)

    def refined(self, evidence: Sequence[Evidence], settings: CameraSettings) -> Camera:
        """One Gauss-Newton step on the weighted squared errors and the prior."""
        columns = zip(*(torch.broadcast_tensors(*each) for each in evidence), strict=True)
        predicted, errors, weights = map(torch.cat, columns)
        gradients = torch.stack(torch.gradient(predicted, dim=(2, 1)))
        weighted = gradients * weights
        # The normal equations for a move of each pixel: (pixels, 2, 2) and (pixels, 2, 1).
        curvature = torch.stack([(weighted * each).sum(dim=1) for each in gradients])
        curvature = curvature.flatten(2).permute(2, 0, 1)
        descent = (weighted * errors).sum(dim=1).flatten(1).T[..., None]

        jacobian = self._jacobian()
        flat = jacobian.flatten(0, 1).double()
        precision = _prior_deviations(settings)[: len(self.parameters)] ** -2
        from_prior = self.parameters.to(torch.double, copy=True)
        from_prior[:AFFINE] = 0
        matrix = flat.T @ (curvature @ jacobian).flatten(0, 1).double() + precision.diag()
        right_side = flat.T @ descent.flatten().double() - precision * from_prior
        step = torch.linalg.solve(matrix, right_side).float()
        return replace(self, parameters=self.parameters + settings.damping * step)

    def _jacobian(self) -> Tensor:
        """How far each parameter moves each pixel, in target pixels: (pixels, 2, parameters)."""
        points, step = pixel_grid(self.size), 1e-3
        nudged = self.parameters + step * torch.eye(HOMOGRAPHY, len(self.parameters))
        projected = self._projected(points, self.parameters[:HOMOGRAPHY])
        linear = [
            (self._projected(points, each[:HOMOGRAPHY]) - projected) / step for each in nudged
        ]
        bends = self._bends(projected)
        (xy, yy), (xx, yx) = (each.unbind(-1) for each in torch.gradient(projected, dim=(0, 1)))
        area = (xx * yy - xy * yx)[..., None, None]
        to_pixels = torch.stack([yy, -xy, -yx, xx], dim=-1).unflatten(-1, (2, 2)) / area
        moves = to_pixels @ torch.cat([torch.stack(linear, dim=-1), bends], dim=-1)
        return moves.flatten(0, 1).nan_to_num(0, 0, 0)

    @staticmethod
    def _projected(points: Tensor, parameters: Tensor) -> Tensor:
        affine = parameters[:AFFINE].view(2, 3)
        depth = (1 + points @ parameters[AFFINE:HOMOGRAPHY]).clamp(min=0.1)
        return (points @ affine[:, :2].T + affine[:, 2]) / depth[..., None]

    def _bends(self, points: Tensor) -> Tensor:
        """The displacement by each parameter after the homography's: (..., 2, parameters)."""
        points = points.clamp(-REACH, REACH)
        radius = points.square().sum(dim=-1)[..., None, None]
        lens = torch.cat([points[..., None] * radius, torch.eye(2) * radius], dim=-1)
        if len(self.parameters) == WITH_LENS:
            return lens
        powers = torch.linalg.vander(points, N=int(POWERS.max()) + 1)
        terms = powers[..., 0, POWERS[:, 0]] * powers[..., 1, POWERS[:, 1]]
        polynomial = (terms[..., None, :, None] * torch.eye(2)[:, None]).flatten(-2)
        return torch.cat([lens, polynomial], dim=-1)


def _prior_deviations(settings: CameraSettings) -> Tensor:
    """The prior's standard deviation for each parameter, the polynomial's included."""
    homography = [settings.affine_prior] * AFFINE + [settings.tilt_prior] * 2
    lens = [settings.lens_prior] + [settings.lens_centre_prior] * 2
    polynomial = settings.polynomial_prior * settings.polynomial_decay ** (POWERS.sum(dim=1) - 2)
    return torch.cat([torch.tensor(homography + lens), polynomial.repeat_interleave(2)]).double()
