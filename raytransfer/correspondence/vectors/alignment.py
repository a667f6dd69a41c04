"""Blind affine alignment of two vector tasks, by the method of moments.

Under random play, corresponding tasks have the same linear dynamics, and the same moments overall,
at an episode's start and at its end. Whitened, they differ only by a turn, which is searched for
from many starts. Any affine map is then allowed, and so is one that only reorders and rescales.
"""

from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from raytransfer.correspondence.vectors.affine_fit import AffineFit, AffineFitter
from raytransfer.correspondence.vectors.moments import Steps
from raytransfer.correspondence.vectors.sensor_order import likely_orders, nearest_order
from raytransfer.tasks.memory import Memory

MOST_STARTS = 128
# Starts times the cube of the number of sensors.
SEARCH_WORK = 4_000_000
SEARCH_STEPS = 150
MOST_CANDIDATES = 4
SAME_TURN, SAME_FIT = 0.5, 0.05
NEAR_TIE = 0.15


def align_vectors(source: Memory, target: Memory, counts: tuple[int, int]) -> list[AffineFit]:
    """The best fit between two random-policy memories with `counts` actions, then near ties."""
    own, seen = Steps.of(source, counts[0]), Steps.of(target, counts[1])
    fitter = AffineFitter(own, seen)
    turns = _search(own.mapped(*fitter.source_whitening), fitter.whitened)
    fits = sorted(map(fitter.from_turn, turns), key=attrgetter("misfit"))
    if seen.states.shape[1] >= own.states.shape[1]:
        orders = {*likely_orders(own, seen), *(nearest_order(fit.matrix, seen) for fit in fits)}
        reordered = sorted(map(fitter.from_order, sorted(orders)), key=attrgetter("misfit"))
        # With so few numbers to fit they are the more exact, so a near tie goes to them.
        fits = _distinct(reordered, fitter)[: MOST_CANDIDATES // 2] + fits
    bar = min(fit.misfit for fit in fits) + NEAR_TIE
    return _distinct([fit for fit in fits if fit.misfit <= bar], fitter)[:MOST_CANDIDATES]


def _distinct(fits: list[AffineFit], fitter: AffineFitter) -> list[AffineFit]:
    distinct: list[AffineFit] = []
    for fit in fits:
        if all(fitter.gap(fit, other) > SAME_FIT for other in distinct):
            distinct.append(fit)
    return distinct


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
