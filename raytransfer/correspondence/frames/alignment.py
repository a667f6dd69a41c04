"""The search for the affine warp between two tasks' activity maps. It needs no paired frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from raytransfer.correspondence.distinct import distinct
from raytransfer.correspondence.frames.activity import CHANGE, RANGE, PixelStatistics
from raytransfer.correspondence.frames.images import blurred, invert, pixel_grid, warp
from raytransfer.correspondence.frames.settings import AlignmentSettings, Level


@dataclass(frozen=True)
class Alignment:
    theta: Tensor
    """(2, 3): from the source's coordinates to the target's."""
    contrast: float = 1.0
    """The factor that takes the target's foreground to the source's."""
    correlation: float | None = None
    """Of the aligned activity maps, if it was measured."""


IDENTITY = Alignment(torch.eye(2, 3))


def align(
    source: PixelStatistics, target: PixelStatistics, settings: AlignmentSettings
) -> list[Alignment]:
    """The best alignment at full resolution, then any that nearly tie with it."""
    levels = (*settings.levels, settings.last_level)
    thetas, correlations = search(source.activity, target.activity, levels, settings)
    return [
        Alignment(theta, _contrast(theta, source, target), correlation.item())
        for theta, correlation in zip(thetas, correlations, strict=True)
        if correlation >= correlations[0] - settings.near_tie
    ]


def search(
    source: Tensor, target: Tensor, levels: Sequence[Level], settings: AlignmentSettings
) -> tuple[Tensor, Tensor]:
    """Distinct warps between two activity maps, (n, 2, 3), and their correlations, best first."""
    thetas = _starts(source, target, settings.angles)
    for level in levels:
        small_source, small_target = (
            blurred(_shrunk(maps, level.side), settings.blur) for maps in (source, target)
        )
        thetas, correlations = _refine(thetas, small_source, small_target, level, settings)
        ranked = [(thetas[index], index) for index in correlations.argsort(descending=True)]
        kept = distinct(ranked, lambda a, b: (a[0] - b[0]).abs().max().item(), settings.same_within)
        best = torch.stack([index for _, index in kept[: level.survivors]])
        thetas, correlations = thetas[best], correlations[best]
    return thetas, correlations


def _starts(source: Tensor, target: Tensor, count: int) -> Tensor:
    """`count` rotations and their mirror images: as they are, and matched to the maps' moments."""
    angles = torch.arange(count) * 2 * torch.pi / count
    rotations = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(
        -1, 2, 2
    )
    rotations = torch.cat([rotations, rotations * torch.tensor([1, -1])])
    (source_centre, source_spread), (target_centre, target_spread) = map(moments, (source, target))
    fitted = target_spread @ rotations @ torch.linalg.inv(source_spread)
    shifts = target_centre - fitted @ source_centre
    return torch.cat([functional.pad(rotations, (0, 1)), torch.cat([fitted, shifts[..., None]], 2)])


def moments(activity: Tensor) -> tuple[Tensor, Tensor]:
    """The centre of an activity map, (2,), and the Cholesky factor of its covariance, (2, 2)."""
    points = pixel_grid(activity.shape[2:]).view(-1, 2)
    weights = activity[0, RANGE if activity[0, RANGE].any() else CHANGE].flatten()
    covariance = torch.cov(points.T, correction=0, aweights=weights) + 1e-4 * torch.eye(2)
    return weights @ points / weights.sum(), torch.linalg.cholesky(covariance)


def _shrunk(activity: Tensor, side: int) -> Tensor:
    size = [min(side, length) for length in activity.shape[2:]]
    return functional.interpolate(activity, size, mode="bilinear", antialias=True)


def _refine(
    thetas: Tensor, source: Tensor, target: Tensor, level: Level, settings: AlignmentSettings
) -> tuple[Tensor, Tensor]:
    """Gradient ascent on the correlation, taken both ways so that neither map can be cropped."""
    thetas = thetas.clone().requires_grad_()
    optimiser = torch.optim.Adam([thetas], level.rate, betas=settings.betas, maximize=True)
    schedule = torch.optim.lr_scheduler.LinearLR(
        optimiser, 1, settings.final_rate_share, level.steps
    )
    for _ in range(level.steps):
        optimiser.zero_grad()
        correlations = (
            _warped_correlation(source, target, thetas)
            + _warped_correlation(target, source, invert(thetas))
        ) / 2
        correlations.sum().backward()
        optimiser.step()
        schedule.step()
    return thetas.detach(), correlations.detach().nan_to_num(-1)


def _warped_correlation(fixed: Tensor, moving: Tensor, thetas: Tensor) -> Tensor:
    images = moving.expand(len(thetas), -1, -1, -1)
    return correlation(fixed, warp(images, thetas, fixed.shape[2:]))


def correlation(fixed: Tensor, warped: Tensor) -> Tensor:
    """Pearson's, (n,), between one activity map and n that have been warped onto its grid.

    Pixels that either task hides or crops are left out.
    """
    moved, visible = warped.flatten(2)[:, :-1], warped.flatten(2)[:, -1:]
    fixed, weights = fixed[:, :-1], visible.detach() * fixed[:, -1:].flatten(2)
    weights = weights / (weights.sum(dim=2, keepdim=True) + 1e-6)
    first, second = (
        values - (weights * values).sum(dim=2, keepdim=True) for values in (fixed.flatten(2), moved)
    )
    variances = (weights * first.square()).sum(dim=2) * (weights * second.square()).sum(dim=2)
    each = (weights * first * second).sum(dim=2) / (variances + 1e-12).sqrt()
    # A signed root mean square of the channels, so one that a distractor has ruined counts little.
    square = (each * each.abs())[:, fixed[0].flatten(1).any(dim=1)].mean(dim=1)
    return square / (square.abs() + 1e-6).sqrt()


def _contrast(theta: Tensor, source: PixelStatistics, target: PixelStatistics) -> float:
    maps = torch.cat([target.movement, target.foreground, torch.ones_like(target.movement)], dim=1)
    movement, foreground, cover = warp(maps, theta[None], source.movement.shape[2:])[0]
    size = ((source.movement * cover).sum() + 1e-6) / (movement.sum() + 1e-6)
    # Weighted by movement, since the median of a pixel that seldom changes may be either level.
    inverted = (source.foreground * foreground * source.movement * movement).sum() < 0
    return float(-size if inverted else size)
