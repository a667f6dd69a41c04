"""Which target sensor each of the source's is, if they differ only in their order and units."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

from raytransfer.correspondence.vectors.moments import Steps

QUANTILES = np.linspace(0.02, 0.98, 9)
MOST_STARTS = 60
# Starts times the cube of the number of sensors.
SEARCH_WORK = 50_000_000
MOST_ROUNDS = 12
MOST_ORDERS = 3


class Order(NamedTuple):
    places: tuple[int, ...]
    """For each source sensor, a different one of the target's."""
    signs: tuple[int, ...]


def nearest_order(matrix: Tensor, target: Steps) -> Order:
    """The order in which the target's sensors best follow what `matrix` makes of them."""
    own, mapped = (_standardised(x.numpy()) for x in (target.states, target.states @ matrix))
    alike = mapped.T @ own
    return _order(_cheapest(np.c_[-alike, alike]), alike.shape[1])


def likely_orders(source: Steps, target: Steps) -> list[Order]:
    """The best few, by how each sensor behaves alone, and with the others as they are paired."""
    count, offered = source.states.shape[1], target.states.shape[1]
    own_alone, own_together = _behaviour(source, [1])
    alone, together = _behaviour(target, [1, -1])
    unlike = cdist(own_alone, alone, "sqeuclidean")

    def costs_given(chosen: np.ndarray) -> np.ndarray:
        rows = (each.reshape(len(each), -1) for each in (own_together, together[:, chosen]))
        return unlike + cdist(*rows, "sqeuclidean")

    rng, found = np.random.default_rng(0), {}
    for start in range(int(np.clip(SEARCH_WORK // offered**3, 1, MOST_STARTS))):
        chosen = _cheapest(unlike * rng.lognormal(0, min(start, 1), unlike.shape))
        for _ in range(MOST_ROUNDS):
            before, chosen = chosen, _cheapest(costs_given(chosen))
            if np.array_equal(before, chosen):
                break
        found[_order(chosen, offered)] = costs_given(chosen)[np.arange(count), chosen].sum()
    return sorted(found, key=found.__getitem__)[:MOST_ORDERS]


def _cheapest(costs: np.ndarray) -> np.ndarray:
    """Columns are the target's sensors, then their negatives. One of each two may be taken."""
    signed = np.stack(np.hsplit(costs, 2))
    rows, columns = linear_sum_assignment(signed.min(axis=0))
    return columns + signed.shape[2] * signed.argmin(axis=0)[rows, columns]


def _order(chosen: np.ndarray, offered: int) -> Order:
    return Order(tuple((chosen % offered).tolist()), tuple((1 - chosen // offered * 2).tolist()))


def _standardised(states: np.ndarray) -> np.ndarray:
    spread = np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), 1)
    return (states - states.mean(axis=0)) / spread


def _behaviour(steps: Steps, signs: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Of each standardised sensor under each sign: alone, and with each of the others."""
    visited = _standardised(steps.visited().numpy())
    states, after = np.vsplit(np.hstack([sign * visited for sign in signs]), 2)
    changes, weights = after - states, steps.marks.numpy()[:, 1:]
    weights = weights / (weights.sum(axis=0) + 1e-9)
    alone = np.r_[
        np.quantile(states, QUANTILES, axis=0),
        np.quantile(changes, QUANTILES, axis=0),
        weights.T @ states,
        weights.T @ after,
    ]
    lagged = states.T @ after / len(states)
    together = np.stack([states.T @ states / len(states), lagged, lagged.T], axis=-1)
    # Roots, since a weak link between two sensors tells nearly as much as a strong one.
    return np.arcsinh(alone.T) / 2, np.sign(together) * np.sqrt(np.abs(together))
