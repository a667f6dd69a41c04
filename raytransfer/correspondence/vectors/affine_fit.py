"""Refining a map between vectors until their moments agree, each by how well it is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from raytransfer.correspondence.vectors.moments import Moments, Steps
from raytransfer.correspondence.vectors.sensor_order import Order

# In turn: a floor under each standard error, since exact moments make a narrow valley, and the
# standard errors beyond which a moment is taken for an outlier.
STAGES = ((1e-3, 100), (1e-4, 20), (1e-4, 2))
STEPS_A_STAGE = 15
# Numbers in a matrix. Beyond them a step takes too long, and the start stands.
MOST_REFINED = 24 * 24
Affine = tuple[Tensor, Tensor]


class AffineFit(NamedTuple):
    matrix: Tensor
    offset: Tensor
    """A source state is `target @ matrix + offset`."""
    misfit: float
    resemblance: float
    """The share of the source's dynamics that the mapped target repeats."""


class AffineFitter:
    """It maps the whitened target to the source's own sensors, standardised.

    What is exact, such as a position's rate of change, is exact for one of those.
    """

    def __init__(self, source: Steps, target: Steps) -> None:
        self.source, self.target = source, target
        self.mean, spread = source.states.mean(dim=0), source.states.std(dim=0)
        self.spread = spread.where(spread > 0, 1)
        standard = source.mapped((1 / self.spread).diag(), -self.mean / self.spread)
        inflation = (1 + len(source.states) / len(target.states)) ** 0.5
        self.errors = Moments(*(inflation * each for each in standard.errors()))
        self.source_whitening = source.whitening()
        self.colouring = torch.linalg.pinv(self.source_whitening[0]) / self.spread
        self.white, self.shift = target.whitening()
        self.whitened = target.mapped(self.white, self.shift)
        self.wanted, self.found = standard.moments(), self.whitened.moments()

    def from_turn(self, turn: Tensor) -> AffineFit:
        """Any affine map, from a turn of the whitened target onto the whitened source."""
        start = turn @ self.colouring

        def unpack(numbers: Tensor) -> Affine:
            matrix, offset = numbers.view(-1, start.shape[1]).tensor_split([len(start)])
            return matrix, offset

        numbers = torch.cat([start.flatten(), torch.zeros_like(self.mean)])
        matrix, offset = unpack(self._refine(numbers, unpack))
        offset = (self.shift @ matrix + offset[0]) * self.spread + self.mean
        return self._judged(self.white @ matrix * self.spread, offset)

    def from_order(self, order: Order) -> AffineFit:
        """A scale and an offset for each sensor. A switch's two levels give them exactly."""
        places, signs = list(order.places), torch.tensor(order.signs).double()
        picks = torch.eye(self.target.states.shape[1]).double()[:, places] * signs
        own, seen = self.source.visited(), self.target.visited() @ picks
        is_switch = _is_switch(own) & _is_switch(seen)
        (own_place, own_size), (place, size) = (_place_and_size(x, is_switch) for x in (own, seen))
        scales = (own_size / size).where(size > 0, 0)
        picked = self.target.states @ picks
        centre = picked.mean(dim=0)
        coloured = self.whitened.states.T @ (picked - centre) / (len(picked) - 1)

        def lines(numbers: Tensor) -> Affine:
            """Each sensor's slope, and its value at the target's mean."""
            stretch, move = numbers.view(2, -1) * ~is_switch
            return scales * (1 + stretch), own_place + scales * (centre - place) + own_size * move

        def unpack(numbers: Tensor) -> Affine:
            slopes, values = lines(numbers)
            return coloured * slopes / self.spread, ((values - self.mean) / self.spread)[None]

        slopes, values = lines(self._refine(torch.zeros(2 * len(places)).double(), unpack))
        return self._judged(picks * slopes, values - slopes * centre)

    def gap(self, first: AffineFit, second: AffineFit) -> float:
        """How far apart they put the worst sensor, in its standard deviations."""
        apart = self.target.states @ (first.matrix - second.matrix) + first.offset - second.offset
        return (apart / self.spread).square().mean(dim=0).max().sqrt().item()

    def _refine(self, numbers: Tensor, unpack: Callable[[Tensor], Affine]) -> Tensor:
        """Levenberg and Marquardt's method."""
        start = unpack(numbers)[0]
        theirs, wanted, known = self._paired(self.found.effects @ start)
        seen = self.found._replace(effects=self.found.effects[theirs])
        ridge = 1e-9 * torch.eye(start.shape[1])

        def gaps(numbers: Tensor) -> Tensor:
            matrix, offset = unpack(numbers)
            inverse = torch.linalg.solve(matrix.T @ matrix + ridge, matrix.T)
            return _flat(seen.mapped(matrix, offset, inverse)) - _flat(wanted)

        for floor, reach in STAGES * (start.numel() <= MOST_REFINED):
            damping, scale = 1e-4, reach * (known + floor)
            for _ in range(STEPS_A_STAGE):
                gap, slopes = gaps(numbers), torch.func.jacfwd(gaps)(numbers)
                weighted = slopes.T / (scale.square() + gap.square())
                curvature = weighted @ slopes
                steady = curvature + (damping * curvature.diag() + 1e-9).diag()
                moved = numbers - torch.linalg.solve(steady, weighted @ gap)
                is_better = _cauchy(gaps(moved) / scale) < _cauchy(gap / scale)
                numbers, damping = (moved, damping / 5) if is_better else (numbers, damping * 10)
        return numbers

    def _judged(self, matrix: Tensor, offset: Tensor) -> AffineFit:
        """On the mapped steps themselves, since whitening drops what only ends an episode."""
        standard = self.target.mapped(matrix / self.spread, (offset - self.mean) / self.spread)
        theirs, wanted, known = self._paired((found := standard.moments()).effects)
        gaps = _flat(found._replace(effects=found.effects[theirs])) - _flat(wanted)
        floor, reach = STAGES[-1]
        # A small source fits some corner of many a larger target.
        share = min(1, matrix.shape[1] / self.white.shape[1]) ** 0.5
        resemblance = share * _resemblance((gaps.abs() - known).relu(), wanted)
        return AffineFit(matrix, offset, _cauchy(gaps / (reach * (known + floor))), resemblance)

    def _paired(self, effects: Tensor) -> tuple[np.ndarray, Moments, Tensor]:
        """The target's actions that have partners; the source's moments and errors under those."""
        theirs, own = linear_sum_assignment(torch.cdist(effects, self.wanted.effects) ** 2)
        wanted, errors = (x._replace(effects=x.effects[own]) for x in (self.wanted, self.errors))
        return theirs, wanted, _flat(errors)


def _flat(moments: Moments) -> Tensor:
    return torch.cat([each.flatten() for each in moments])


def _cauchy(gaps: Tensor) -> float:
    return gaps.square().log1p().mean().item()


def _resemblance(unexplained: Tensor, wanted: Moments) -> float:
    """Judged by the dynamics and the actions' effects, less what chance explains.

    Either dynamics will do: collisions spoil the plain ones, and in a grid every move is a jolt.
    """
    sizes = [wanted.dynamics[0].numel()] * 2 + [wanted.effects.numel()]
    *dynamics, effects = unexplained[: sum(sizes)].split(sizes)
    missed = min(
        torch.cat([gaps, effects]).norm() / (torch.cat([whole, wanted.effects]).norm() + 1e-12)
        for gaps, whole in zip(dynamics, wanted.dynamics, strict=True)
    )
    return (1 - missed).clamp(min=0).item() ** 2


def _is_switch(states: Tensor) -> Tensor:
    low, high = states.aminmax(dim=0)
    return (torch.minimum(states - low, high - states) <= 1e-4 * (high - low)).all(dim=0)


def _place_and_size(states: Tensor, is_switch: Tensor) -> tuple[Tensor, Tensor]:
    low, high = states.aminmax(dim=0)
    return low.where(is_switch, states.mean(dim=0)), (high - low).where(is_switch, states.std(0))
