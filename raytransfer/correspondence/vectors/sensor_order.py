"""Which target sensor each of the source's is, if they differ only in their order and units."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from raytransfer.correspondence.vectors.moments import Steps, spreads
from raytransfer.correspondence.vectors.settings import OrderSettings


class Order(NamedTuple):
    places: tuple[int, ...]
    """For each source sensor, a different one of the target's."""
    signs: tuple[int, ...]
    """For each source sensor, 1 or -1."""


def nearest_order(matrix: np.ndarray, target: Steps) -> Order:
    """The order in which the target's sensors best follow what `matrix` makes of them."""
    own, mapped = (_standardised(x) for x in (target.states, target.states @ matrix))
    alike = mapped.T @ own
    return _order(_cheapest(np.c_[-alike, alike]), alike.shape[1])


def likely_orders(
    source: Steps, target: Steps, settings: OrderSettings, rng: np.random.Generator
) -> list[Order]:
    """The best few, by each sensor's own distribution and by its correlations with the others.

    The cost of a pair depends on how the other sensors are paired, so assignment is repeated.
    """
    count, offered = source.states.shape[1], target.states.shape[1]
    own_alone, own_together = _behaviour(source, [1], settings.quantiles)
    alone, together = _behaviour(target, [1, -1], settings.quantiles)
    unlike = cdist(own_alone, alone, "sqeuclidean")

    def costs_given(chosen: np.ndarray) -> np.ndarray:
        rows = (each.reshape(len(each), -1) for each in (own_together, together[:, chosen]))
        return unlike + cdist(*rows, "sqeuclidean")

    found = {}
    for start in range(int(np.clip(settings.work // offered**3, 1, settings.most_starts))):
        chosen = _cheapest(unlike * rng.lognormal(0, min(start, 1), unlike.shape))
        for _ in range(settings.rounds):
            before, chosen = chosen, _cheapest(costs_given(chosen))
            if np.array_equal(before, chosen):
                break
        found[_order(chosen, offered)] = costs_given(chosen)[np.arange(count), chosen].sum()
    return sorted(found, key=found.__getitem__)[: settings.kept]


def _cheapest(costs: np.ndarray) -> np.ndarray:
    """A column for each row. Columns are the target's sensors and then their negatives.

    No sensor is taken under both signs.
    """
    signed = np.stack(np.hsplit(costs, 2))
    rows, columns = linear_sum_assignment(signed.min(axis=0))
    return columns + signed.shape[2] * signed.argmin(axis=0)[rows, columns]


def _order(chosen: np.ndarray, offered: int) -> Order:
    return Order(tuple((chosen % offered).tolist()), tuple((1 - chosen // offered * 2).tolist()))


def _standardised(states: np.ndarray) -> np.ndarray:
    return (states - states.mean(axis=0)) / spreads(states)


def _behaviour(steps: Steps, signs: list[int], quantiles: int) -> tuple[np.ndarray, np.ndarray]:
    """For each standardised sensor under each sign: its distribution, and its correlations."""
    visited = _standardised(steps.visited())
    states, after = np.vsplit(np.hstack([sign * visited for sign in signs]), 2)
    changes, weights = after - states, steps.subsets[:, 1:]
    weights = weights / (weights.sum(axis=0) + 1e-9)
    levels = np.linspace(0.02, 0.98, quantiles)
    alone = np.r_[
        np.quantile(states, levels, axis=0),
        np.quantile(changes, levels, axis=0),
        weights.T @ states,
        weights.T @ after,
    ]
    lagged = states.T @ after / len(states)
    together = np.stack([states.T @ states / len(states), lagged, lagged.T], axis=-1)
    # Square roots, since a weak correlation identifies a sensor nearly as well as a strong one.
    return np.arcsinh(alone.T) / 2, np.sign(together) * np.sqrt(np.abs(together))
