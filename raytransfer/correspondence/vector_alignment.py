"""Blind affine alignment of two vector tasks, by the method of moments.

Under random play, corresponding tasks have the same linear dynamics, and the same moments overall,
at an episode's start and at its end. Whitened, they differ only by a turn, which is searched for
from many starts. Any affine map is then allowed, and each moment counts by how well it is known.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from raytransfer.correspondence.moments import Moments, Steps
from raytransfer.tasks.memory import Memory

MOST_STARTS = 128
# Starts times the cube of the number of sensors.
SEARCH_WORK = 4_000_000
SEARCH_STEPS = 150
MOST_CANDIDATES = 4
SAME_TURN, SAME_FIT = 0.5, 0.05
# In turn: a floor under each standard error, since exact moments make a narrow valley, and the
# standard errors beyond which a moment is taken for an outlier.
STAGES = ((1e-3, 100), (1e-4, 20), (1e-4, 2))
STEPS_A_STAGE = 15
# Numbers in a matrix. Beyond them a step takes too long, and the turn stands.
MOST_REFINED = 24 * 24
NEAR_TIE = 0.15


class AffineFit(NamedTuple):
    matrix: Tensor
    offset: Tensor
    """A source state is `target @ matrix + offset`."""
    misfit: float
    resemblance: float
    """The share of the source's dynamics that the mapped target repeats."""


def align_vectors(source: Memory, target: Memory, counts: tuple[int, int]) -> list[AffineFit]:
    """The best fit between two random-policy memories with `counts` actions, then near ties."""
    own, seen = Steps.of(source, counts[0]), Steps.of(target, counts[1])
    (own_white, own_shift), (seen_white, seen_shift) = own.whitening(), seen.whitening()
    whitened = seen.mapped(seen_white, seen_shift)
    turns = _search(own.mapped(own_white, own_shift), whitened)
    # Fitted to the source's own sensors, since what is exact is exact for one of them.
    mean, spread = own.states.mean(dim=0), own.states.std(dim=0)
    spread = spread.where(spread > 0, 1)
    standard = own.mapped((1 / spread).diag(), -mean / spread)
    colouring = torch.linalg.pinv(own_white) / spread
    inflation = (1 + len(source) / len(target)) ** 0.5
    errors = Moments(*(inflation * each for each in standard.errors()))
    fits, wanted, found = [], standard.moments(), whitened.moments()
    matrices: list[Tensor] = []
    for turn in turns:
        fit = _refine(turn @ colouring, found, wanted, errors)
        if any((fit.matrix - other).abs().max() < SAME_FIT for other in matrices):
            continue
        matrices.append(fit.matrix)
        offset = (seen_shift @ fit.matrix + fit.offset) * spread + mean
        fits.append(fit._replace(matrix=seen_white @ fit.matrix * spread, offset=offset))
    fits.sort(key=lambda fit: fit.misfit)
    return [fit for fit in fits if fit.misfit <= fits[0].misfit + NEAR_TIE]


def _search(source: Steps, target: Steps) -> list[Tensor]:
    """Distinct turns of the whitened target, the best first."""
    wanted, errors, seen = source.moments(), source.errors(), target.moments()
    shape = (target.states.shape[1], source.states.shape[1])
    count = int(np.clip(SEARCH_WORK // max(shape) ** 3, 4, MOST_STARTS))
    turns = torch.randn(count, *shape, dtype=torch.double, requires_grad=True)
    optimiser = torch.optim.Adam([turns], 0.3 / max(shape) ** 0.5, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, SEARCH_STEPS)
    floors = [each.square().flatten(1).sum(dim=1) + 1e-12 for each in errors]
    floors[0] += 1e-2 * wanted.dynamics.square().sum(dim=(1, 2))
    for _ in range(SEARCH_STEPS + 1):
        left, _, right = torch.linalg.svd(turns.detach(), full_matrices=False)
        turns.data = turned = left @ right
        found = seen.mapped(turns, turned.new_zeros(1, shape[1]), turns.mT)
        effects = (found.effects[:, :, None] - wanted.effects).square().sum(dim=3)
        nearest = effects.amin(dim=1).mean(dim=1) + effects.amin(dim=2).mean(dim=1)
        # Logarithms, so that a moment which cannot be matched does not spoil the others.
        losses = (nearest + 1e-2 * wanted.effects.square().mean() + 1e-12).log()
        for part, weight in ((0, 1), (2, 1 / shape[1]), (3, 1)):
            gaps = (found[part] - wanted[part]).square().flatten(2).sum(dim=2)
            losses = losses + weight * (gaps + floors[part]).log().sum(dim=1)
        (gradient,) = torch.autograd.grad(losses.sum(), turns)
        turns.grad = (gradient - turned @ gradient.mT @ turned) / 2
        best = turned.clone()
        optimiser.step()
        schedule.step()
    distinct: list[Tensor] = []
    for turn in best[losses.argsort()]:
        if all(torch.linalg.matrix_norm(turn - other, 2) > SAME_TURN for other in distinct):
            distinct.append(turn)
    return distinct[:MOST_CANDIDATES]


def _refine(matrix: Tensor, seen: Moments, wanted: Moments, errors: Moments) -> AffineFit:
    """Levenberg and Marquardt's method, under a Cauchy loss."""
    shape = matrix.shape
    theirs, own = linear_sum_assignment(torch.cdist(seen.effects @ matrix, wanted.effects) ** 2)
    seen = seen._replace(effects=seen.effects[theirs])
    wanted, errors = (each._replace(effects=each.effects[own]) for each in (wanted, errors))
    known = torch.cat([each.flatten() for each in errors])

    def gaps(numbers: Tensor) -> Tensor:
        matrix, offset = numbers.view(-1, shape[1]).tensor_split([shape[0]])
        inverse = torch.linalg.solve(matrix.T @ matrix + 1e-9 * torch.eye(shape[1]), matrix.T)
        pairs = zip(seen.mapped(matrix, offset, inverse), wanted, strict=True)
        return torch.cat([(found - each).flatten() for found, each in pairs])

    def misfit(numbers: Tensor, floor: float, reach: float) -> float:
        return (gaps(numbers) / (reach * (known + floor))).square().log1p().mean().item()

    numbers = torch.cat([matrix.flatten(), matrix.new_zeros(shape[1])])
    for floor, reach in STAGES * (matrix.numel() <= MOST_REFINED):
        damping = 1e-4
        for _ in range(STEPS_A_STAGE):
            gap, slopes = gaps(numbers), torch.func.jacfwd(gaps)(numbers)
            weighted = slopes.T / ((reach * (known + floor)).square() + gap.square())
            curvature, before = weighted @ slopes, misfit(numbers, floor, reach)
            steady = curvature + (damping * curvature.diag() + 1e-9).diag()
            moved = numbers - torch.linalg.solve(steady, weighted @ gap)
            is_better = misfit(moved, floor, reach) < before
            numbers, damping = (moved, damping / 5) if is_better else (numbers, damping * 10)
    # Judged by the smooth dynamics and the actions' effects, less what chance explains.
    sizes = [wanted.dynamics[0].numel()] * 2 + [wanted.effects.numel()]
    smooth, _, effects = (gaps(numbers).abs() - known).relu()[: sum(sizes)].split(sizes)
    missed = torch.cat([smooth, effects]).norm()
    whole = torch.cat([wanted.dynamics[0], wanted.effects]).norm() + 1e-12
    matrix, offset = numbers.view(-1, shape[1]).tensor_split([shape[0]])
    resemblance = (1 - missed / whole).clamp(min=0).item() ** 2
    # A small source fits some corner of many a larger target.
    resemblance *= min(1, shape[1] / shape[0]) ** 0.5
    return AffineFit(matrix, offset[0], misfit(numbers, *STAGES[-1]), resemblance)
