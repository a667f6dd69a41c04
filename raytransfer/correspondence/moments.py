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
from torch.nn import functional

from raytransfer.errors import InputError
from raytransfer.tasks.memory import Memory

MOST_ROWS = 20_000
BLOCKS = 8
MOST_STARTS = 128
# Starts times the cube of the number of sensors.
SEARCH_WORK = 4_000_000
SEARCH_STEPS = 150
MOST_CANDIDATES = 4
SAME_TURN = 0.5
# Floors under a moment's standard error, lowered in turn: exact ones make a narrow valley.
FLOORS = (3e-2, 3e-3, 3e-4)
NEAR_TIE = 0.4


class AffineFit(NamedTuple):
    matrix: Tensor
    offset: Tensor
    """A source state is `target @ matrix + offset`."""
    misfit: float
    resemblance: float
    """The share of the source's dynamics that the mapped target repeats."""


class Moments(NamedTuple):
    matrices: Tensor
    """The first is the dynamics: the change of state, as a function of the state."""
    vectors: Tensor
    effects: Tensor
    """The change that each action adds."""


class Steps(NamedTuple):
    states: Tensor
    changes: Tensor
    actions: Tensor
    """One-hot."""
    marks: Tensor
    """Columns of weights: every step, the first of an episode, a terminal one, and the reward."""

    @classmethod
    def of(cls, memory: Memory, actions: int) -> "Steps":
        states, after = (
            torch.from_numpy(memory.frames[each[:MOST_ROWS, 0]]).double()
            for each in (memory.states, memory.next_states)
        )
        rewards = (memory.rewards - memory.rewards.mean()) / (memory.rewards.std() + 1e-6)
        marks = np.c_[np.ones(len(memory)), np.roll(memory.last, 1), memory.terminated, rewards]
        marks = torch.from_numpy(marks[:MOST_ROWS])
        taken = functional.one_hot(torch.tensor(memory.actions[:MOST_ROWS]).long(), actions)
        return cls(states, after - states, taken.double(), marks)

    def mapped(self, matrix: Tensor, offset: Tensor) -> "Steps":
        return self._replace(states=self.states @ matrix + offset, changes=self.changes @ matrix)

    def moments(self) -> Moments:
        states, size = self.states, self.states.shape[1]
        inputs = torch.cat([states, self.actions], dim=1)
        gram = inputs.T @ inputs + 1e-6 * len(inputs) * torch.eye(inputs.shape[1])
        dynamics, effects = torch.linalg.solve(gram, inputs.T @ self.changes).tensor_split([size])
        far = states.square().mean(dim=1, keepdim=True)
        weights = torch.cat(
            [self.marks / self.marks.abs().sum(dim=0).clamp(min=1), far / len(far)], 1
        )
        seconds = (weights.T[:, None] * states.T) @ states
        return Moments(torch.cat([dynamics[None], seconds]), weights.T @ states, effects)

    def errors(self) -> Moments:
        """The standard error of each moment, from its spread between stretches of play."""
        blocks = zip(*(column.tensor_split(BLOCKS) for column in self), strict=True)
        moments = zip(*(Steps(*block).moments() for block in blocks), strict=True)
        return Moments(*(torch.stack(each).std(dim=0) / BLOCKS**0.5 for each in moments))


def align_vectors(source: Memory, target: Memory, counts: tuple[int, int]) -> list[AffineFit]:
    """The best fit between two random-policy memories with `counts` actions, then near ties."""
    own, seen = Steps.of(source, counts[0]), Steps.of(target, counts[1])
    (own_white, own_shift), (seen_white, seen_shift) = _whitening(own), _whitening(seen)
    whitened = seen.mapped(seen_white, seen_shift)
    turns = _search(own.mapped(own_white, own_shift), whitened)
    # Fitted to the source's own sensors, since what is exact is exact for one of them.
    mean, spread = own.states.mean(dim=0), own.states.std(dim=0)
    spread = spread.where(spread > 0, 1)
    standard = own.mapped((1 / spread).diag(), -mean / spread)
    colouring = torch.linalg.pinv(own_white) / spread
    fits = []
    for turn in turns:
        fit = _refine(turn @ colouring, standard, whitened)
        offset = (seen_shift @ fit.matrix + fit.offset) * spread + mean
        fits.append(fit._replace(matrix=seen_white @ fit.matrix * spread, offset=offset))
    fits.sort(key=lambda fit: fit.misfit)
    return [fit for fit in fits if fit.misfit <= fits[0].misfit + NEAR_TIE]


def _whitening(steps: Steps) -> tuple[Tensor, Tensor]:
    """Sensors that only repeat others are dropped."""
    spread = steps.states.std(dim=0)
    if not spread.any():
        raise InputError("a task's observations never change, so they cannot be aligned")
    spread = spread.where(spread > 0, 1)
    variances, axes = torch.linalg.eigh(torch.atleast_2d((steps.states / spread).T.cov()))
    kept = variances > 1e-9
    matrix = axes[:, kept] / variances[kept].sqrt() / spread[:, None]
    return matrix, -steps.states.mean(dim=0) @ matrix


def _search(source: Steps, target: Steps) -> list[Tensor]:
    """Distinct turns of the whitened target, the best first."""
    wanted, errors, seen = source.moments(), source.errors(), target.moments()
    shape = (target.states.shape[1], source.states.shape[1])
    count = int(np.clip(SEARCH_WORK // max(shape) ** 3, 4, MOST_STARTS))
    turns = torch.randn(count, *shape, dtype=torch.double, requires_grad=True)
    optimiser = torch.optim.Adam([turns], 0.3 / max(shape) ** 0.5, betas=(0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, SEARCH_STEPS)
    matrix_floor = (
        errors.matrices.square().sum(dim=(1, 2)) + 1e-2 * wanted.matrices[0].square().sum()
    )
    for _ in range(SEARCH_STEPS + 1):
        left, _, right = torch.linalg.svd(turns.detach(), full_matrices=False)
        turns.data = turned = left @ right
        matrices = turns.mT[:, None] @ seen.matrices @ turns[:, None] - wanted.matrices
        vectors = (seen.vectors @ turns - wanted.vectors).square().sum(dim=2)
        effects = ((seen.effects @ turns)[:, :, None] - wanted.effects).square().sum(dim=3)
        nearest = effects.amin(dim=1).mean(dim=1) + effects.amin(dim=2).mean(dim=1)
        # Logarithms, so that a moment which cannot be matched does not spoil the others.
        losses = (
            (matrices.square().sum(dim=(2, 3)) + matrix_floor + 1e-12).log().sum(dim=1)
            + (vectors + errors.vectors.square().sum(dim=1) + 1e-3).log().sum(dim=1) / shape[1]
            + (nearest + 1e-2 * wanted.effects.square().mean() + 1e-12).log()
        )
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


def _refine(matrix: Tensor, source: Steps, target: Steps) -> AffineFit:
    wanted, errors = source.moments(), source.errors()
    inflation = (1 + len(source.states) / len(target.states)) ** 0.5
    matrix = matrix.clone().contiguous().requires_grad_()
    offset = torch.zeros(matrix.shape[1], dtype=torch.double, requires_grad=True)
    costs = torch.cdist(target.moments().effects @ matrix, wanted.effects).detach()
    theirs, own = linear_sum_assignment(costs.square())

    def gaps() -> Moments:
        seen = target.mapped(matrix, offset).moments()
        effects = seen.effects[theirs] - wanted.effects[own]
        return Moments(seen.matrices - wanted.matrices, seen.vectors - wanted.vectors, effects)

    def misfit(floor: float) -> Tensor:
        known = errors._replace(effects=errors.effects[own])
        scores = [
            gap / (inflation * error + floor) for gap, error in zip(gaps(), known, strict=True)
        ]
        return torch.cat([score.flatten() for score in scores]).square().log1p().mean()

    for floor in FLOORS:
        optimiser = torch.optim.LBFGS([matrix, offset], max_iter=80, line_search_fn="strong_wolfe")

        def closure(floor: float = floor) -> Tensor:
            matrix.grad = offset.grad = None
            (loss := misfit(floor)).backward()
            return loss.detach()

        optimiser.step(closure)
    with torch.no_grad():
        left = gaps()
        missed = left.matrices[0].square().sum() + left.effects.square().mean(dim=0).sum()
        whole = wanted.matrices[0].square().sum() + wanted.effects.square().mean(dim=0).sum()
        resemblance = (1 - (missed / (whole + 1e-12)).sqrt()).clamp(min=0) ** 2
        return AffineFit(
            matrix.detach(), offset.detach(), misfit(FLOORS[-1]).item(), resemblance.item()
        )
