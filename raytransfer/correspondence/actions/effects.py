"""The action half of C(s, a): which source action each of the target's is, by its effects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.problem import RandomPlay
from raytransfer.tasks.memory import Memory

MOST_ROWS = 10_000
CELLS_A_SIDE = 4
SHRINKAGE = 0.05
# In standard errors: actions nearer than this are twins, and a smaller gain keeps the identity.
TWINS_WITHIN = 5
CLEAR_GAIN = 4


@dataclass(frozen=True)
class ActionSettings:
    """The numbers of matching actions by their effects, and of telling equivalent ones apart."""


class ActionMatch(NamedTuple):
    action_map: ActionMap
    equivalent: list[list[int]]
    """Groups of source actions that their effects do not tell apart."""


def match_actions(
    random: RandomPlay, to_source: Callable[[Tensor], Tensor], settings: ActionSettings
) -> ActionMatch:
    source, target, counts = random.source, random.target, random.action_counts
    own, own_actions = _effects(source, source, lambda states: states)
    seen, seen_actions = _effects(target, source, to_source)
    if not source.pixels:
        # A few collisions would drown what the actions do.
        low, middle, high = np.quantile(own, [0.1, 0.5, 0.9], axis=0)
        usual = np.where(high > low, high - low, own.std(axis=0) + 1e-9)
        own, seen = (np.tanh((each - middle) / usual) for each in (own, seen))
    # The directions come from one half and the means from the other, or twins would seem to differ.
    half = len(own) // 2
    directions = _telling_directions(own[:half], own_actions[:half], counts[0])
    own, own_actions, seen = own[half:] @ directions, own_actions[half:], seen @ directions
    own_means = _means(own, own_actions, counts[0])
    scale = (own - own_means[own_actions]).std(axis=0) + 1e-9
    own_means, seen_means = own_means / scale, _means(seen, seen_actions, counts[1]) / scale
    costs = cdist(seen_means, own_means, "sqeuclidean")
    error = np.sqrt(counts[0] / len(own) + counts[1] / len(seen))
    _, groups = connected_components(cdist(own_means, own_means) < TWINS_WITHIN * error)
    twins = [np.flatnonzero(groups == group).tolist() for group in np.unique(groups)]
    twins = [group for group in twins if len(group) > 1]
    if counts[0] == counts[1]:
        best = linear_sum_assignment(costs)[1]
        gain = costs.trace() - costs[np.arange(len(best)), best].sum()
        if gain <= CLEAR_GAIN * 2 * error * np.linalg.norm(own_means - own_means[best]):
            costs = 1 - np.eye(len(best))
    # Among twins only the identity is preferred.
    costs = np.stack([costs[:, groups == group].mean(axis=1) for group in groups], axis=1)
    return ActionMatch(cheapest_wiring(costs - 1e-6 * np.eye(*costs.shape)), twins)


def cheapest_wiring(costs: np.ndarray) -> ActionMap:
    """`costs` are (target actions, source actions)."""
    paired, partners = linear_sum_assignment(costs)
    actions = costs.argmin(axis=1)
    actions[paired] = partners
    return ActionMap(actions.tolist(), np.setdiff1d(np.arange(len(costs)), paired).tolist())


@torch.no_grad()
def _effects(
    memory: Memory, source: Memory, to_source: Callable[[Tensor], Tensor]
) -> tuple[np.ndarray, np.ndarray]:
    """What moved on each step, on the one before and on the one after; and the step's action."""
    planes = slice(-1, None) if source.stacked else slice(None)
    background = torch.from_numpy(source.background[planes])
    count, features = min(len(memory), MOST_ROWS), []
    for rows in np.array_split(np.arange(count), count // 32 + 1):
        indices = np.r_[memory.states[rows, planes], memory.next_states[rows, planes]]
        distinct, places = np.unique(indices, axis=0, return_inverse=True)
        mapped = to_source(torch.from_numpy(memory.frames[distinct]).float()) - background
        if mapped.ndim == 4:
            features.append(_motion(mapped, places))
        else:
            state, following = mapped[places].flatten(1).chunk(2)
            features.append(torch.cat([state, following - state], dim=1))
    now = torch.cat(features).double().numpy()
    starts = np.roll(memory.last[:count], 1)[:, None]
    before = np.roll(now, 1, axis=0) * ~starts
    after = np.roll(now, -1, axis=0) * ~memory.last[:count, None]
    return np.c_[before, now, after] if source.pixels else now, memory.actions[:count]


def _motion(frames: Tensor, places: np.ndarray) -> Tensor:
    """In each part of the screen, for light and dark things: their flow, growth and change."""
    frames = functional.avg_pool2d(frames, QNetwork.pool_size(frames.shape[1:]))
    before, after = torch.cat([frames.relu(), (-frames).relu()], dim=1)[places].chunk(2)
    change, middle = after - before, after + before
    products = [change * each for each in (*torch.gradient(middle, dim=(2, 3)), middle, change)]
    sums = functional.adaptive_avg_pool2d(torch.cat(products, dim=1), CELLS_A_SIDE).flatten(1)
    return sums.sign() * sums.abs().sqrt()


def _telling_directions(features: np.ndarray, actions: np.ndarray, count: int) -> np.ndarray:
    """Fisher's discriminants."""
    spread = features.std(axis=0)
    spread = spread + 0.1 * np.median(spread[spread > 0]) if spread.any() else spread + 1
    standard = (features - features.mean(axis=0)) / spread
    means = _means(standard, actions, count)
    within = np.cov((standard - means[actions]).T) + SHRINKAGE * np.eye(len(spread))
    whiten = np.linalg.inv(np.linalg.cholesky(within)).T
    return (
        whiten
        @ np.linalg.svd(means @ whiten, full_matrices=False)[2][: count - 1].T
        / spread[:, None]
    )


def _means(features: np.ndarray, actions: np.ndarray, count: int) -> np.ndarray:
    taken = np.eye(count)[actions]
    return taken.T @ features / np.maximum(taken.sum(axis=0), 1)[:, None]
