"""Blind affine alignment of two tasks, by where their frames change under a random policy.

A warp is a (2, 3) matrix from the output's coordinates to the input's, each from -1 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from raytransfer.correspondence.frames.activity import PixelStatistics, blurred, pixel_statistics
from raytransfer.correspondence.frames.camera import pixel_centres, pixel_grid
from raytransfer.errors import InputError
from raytransfer.tasks.memory import Memory

ANGLES = 16
MOST_CANDIDATES = 4
# A nearly symmetric scene gives near ties, which only play can settle.
NEAR_TIE = 0.15
SAME_WARP = 0.15


class Level(NamedTuple):
    side: int
    steps: int
    rate: float
    survivors: int


LEVELS = (Level(14, 40, 0.03, 24), Level(28, 50, 0.01, 8), Level(84, 80, 0.004, MOST_CANDIDATES))


@dataclass(frozen=True)
class Alignment:
    theta: Tensor
    """Samples target frames onto the source's grid."""
    contrast: float = 1.0
    correlation: float | None = None


IDENTITY = Alignment(torch.eye(2, 3))


def warp(images: Tensor, thetas: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """Resample (n, planes, height, width) by n warps onto `size`, with zeros outside."""
    rows, columns = (pixel_centres(side).to(thetas.device) for side in size)
    # The grid by broadcasting: affine_grid's batched product takes several times as long.
    across, down, shift = thetas[:, None, None].unbind(dim=-1)
    grid = across * columns[:, None] + (down * rows[:, None, None] + shift)
    return functional.grid_sample(images, grid, mode, align_corners=False)


def invert(thetas: Tensor) -> Tensor:
    linear = torch.linalg.inv(thetas[..., :2])
    return torch.cat([linear, -linear @ thetas[..., 2:]], dim=-1)


def align(source: Memory, target: Memory) -> list[Alignment]:
    """The best alignment of two random-policy memories, then any that nearly tie with it."""
    source_maps, target_maps = activity_maps(source, target)
    thetas, correlations = search(source_maps.activity, target_maps.activity, LEVELS)
    return [
        Alignment(theta, _contrast(theta, source_maps, target_maps), correlation.item())
        for theta, correlation in zip(thetas, correlations, strict=True)
        if correlation >= correlations[0] - NEAR_TIE
    ]


def activity_maps(source: Memory, target: Memory) -> list[PixelStatistics]:
    both = [pixel_statistics(memory, source.stacked) for memory in (source, target)]
    for name, maps in zip(("source", "target"), both, strict=True):
        if not maps.movement.any():
            raise InputError(f"nothing moves in the {name}'s frames, so they cannot be aligned")
    # The source hides nothing: where it is still, the target should be too.
    both[0].activity[0, -1] = 1
    return both


def search(source: Tensor, target: Tensor, levels: Sequence[Level]) -> tuple[Tensor, Tensor]:
    """Distinct warps of the target's activity onto the source's, and their correlations."""
    thetas = _starts(source, target)
    for level in levels:
        pair = [_shrink(maps, level.side) for maps in (source, target)]
        thetas, correlations = _refine(thetas, pair[0], pair[1], level)
        best = _distinct_best(thetas, correlations, level.survivors)
        thetas, correlations = thetas[best], correlations[best]
    return thetas, correlations


def _starts(source: Tensor, target: Tensor) -> Tensor:
    """Every turn and mirror image, at the frames' own scale and at that of their activity."""
    angles = torch.arange(ANGLES) * 2 * torch.pi / ANGLES
    turns = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)
    turns = torch.cat([turns, turns * torch.tensor([1, -1])])
    (source_centre, source_spread), (target_centre, target_spread) = map(moments, (source, target))
    fitted = target_spread @ turns @ torch.linalg.inv(source_spread)
    shifts = target_centre - fitted @ source_centre
    return torch.cat([functional.pad(turns, (0, 1)), torch.cat([fitted, shifts[..., None]], 2)])


def moments(activity: Tensor) -> tuple[Tensor, Tensor]:
    """The centre of an activity map and a square root of its covariance."""
    points = pixel_grid(activity.shape[2:]).view(-1, 2)
    weights = (activity[0, 1] if activity[0, 1].any() else activity[0, 0]).flatten()
    covariance = torch.cov(points.T, correction=0, aweights=weights) + 1e-4 * torch.eye(2)
    return weights @ points / weights.sum(), torch.linalg.cholesky(covariance)


def _shrink(activity: Tensor, side: int) -> Tensor:
    """To at most `side` pixels, lightly blurred so that correlation is smooth in the warp."""
    size = [min(side, length) for length in activity.shape[2:]]
    small = functional.interpolate(activity, size, mode="bilinear", antialias=True)
    return blurred(small, 1 / 6)


def _refine(thetas: Tensor, source: Tensor, target: Tensor, level: Level) -> tuple[Tensor, Tensor]:
    """Climb the correlation, both ways round so that neither map's activity can be left out."""
    thetas = thetas.clone().requires_grad_()
    optimiser = torch.optim.Adam([thetas], level.rate, betas=(0.8, 0.95), maximize=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, level.steps)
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


def correlation(fixed: Tensor, covered: Tensor) -> Tensor:
    """Pearson's, over the maps of activity. What either task hides or crops counts neither way."""
    moved, cover = covered.flatten(2)[:, :-1], covered.flatten(2)[:, -1:]
    fixed, weights = fixed[:, :-1], cover.detach() * fixed[:, -1:].flatten(2)
    weights = weights / (weights.sum(dim=2, keepdim=True) + 1e-6)
    first, second = (
        values - (weights * values).sum(dim=2, keepdim=True) for values in (fixed.flatten(2), moved)
    )
    variances = (weights * first.square()).sum(dim=2) * (weights * second.square()).sum(dim=2)
    each = (weights * first * second).sum(dim=2) / (variances + 1e-12).sqrt()
    # Squares, so that a map which a distractor has ruined has little say.
    square = (each * each.abs())[:, fixed[0].flatten(1).any(dim=1)].mean(dim=1)
    return square / (square.abs() + 1e-6).sqrt()


def _distinct_best(thetas: Tensor, correlations: Tensor, count: int) -> list[int]:
    best: list[int] = []
    for index in correlations.argsort(descending=True).tolist():
        if all((thetas[index] - thetas[other]).abs().max() > SAME_WARP for other in best):
            best.append(index)
    return best[:count]


def _contrast(theta: Tensor, source: PixelStatistics, target: PixelStatistics) -> float:
    maps = torch.cat([target.movement, target.foreground, torch.ones_like(target.movement)], dim=1)
    movement, foreground, cover = warp(maps, theta[None], source.movement.shape[2:])[0]
    size = ((source.movement * cover).sum() + 1e-6) / (movement.sum() + 1e-6)
    # Judged where things move: a slow pixel's median may be either of its values.
    inverted = (source.foreground * foreground * source.movement * movement).sum() < 0
    return float(-size if inverted else size)
