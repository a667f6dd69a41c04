"""The action half of C(s, a): which source action each of the target's is, by its effects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.batches import gather
from raytransfer.correspondence.problem import RandomPlay
from raytransfer.tasks.memory import Memory


@dataclass(frozen=True)
class ActionSettings:
    """The numbers of matching actions by their effects, and of telling equivalent ones apart."""

    most_steps: Annotated[int, Field(ge=100)] = 10_000
    """Of each task's random play, to measure effects."""
    cells: PositiveInt = 4
    """Motion in a frame is measured in a grid with this many cells a side."""
    shrinkage: PositiveFloat = 0.05
    """Added to the variance of each standardised feature, in Fisher's discriminants."""
    equivalent_within: NonNegativeFloat = 5.0
    """Source actions whose effects are within this many standard errors are equivalent."""
    clear_gain: NonNegativeFloat = 4.0
    """Actions keep their numbers unless another map fits better by this many standard errors."""
    block_steps: PositiveInt = 64
    """Steps of play under each trial map of equivalent actions."""
    block_steps_without_values: PositiveInt = 128
    """The same for an agent without action values, where a block must see its own rewards."""
    least_blocks: Annotated[int, Field(ge=2)] = 16
    """Blocks are shortened to fit this many in the budget, and evidence is weighed this often."""
    shortest_block: PositiveInt = 16
    """If they would be shorter than this, nothing is played."""
    unused_after: PositiveInt = 256
    """A group is left alone if the agent takes none of its actions in this many steps."""
    swap_gain: NonNegativeFloat = 2.0
    """Standard errors of gain that a swap needs, if all actions have kept their numbers so far."""
    stopping_lead: PositiveFloat = 3.3
    """A group is settled early once its best map leads by this many standard errors."""
    trace_decay: Annotated[float, Field(ge=0, le=1)] = 0.8
    """The λ with which later TD errors are credited to an action."""
    gap_power: NonNegativeFloat = 1.5
    """A step's weight is this power of the gap between the values of the group's actions."""


class ActionMatch(NamedTuple):
    action_map: ActionMap
    equivalent: list[list[int]]
    """Groups of source actions that their effects do not tell apart."""


def match_actions(
    random: RandomPlay, to_source: Callable[[Tensor], Tensor], settings: ActionSettings
) -> ActionMatch:
    """Match each target action to the source action that changes the state most like it.

    Args:
        random: random play in both tasks.
        to_source: maps a batch of the target's states, or of their last frames, to the source's.
        settings: the evidence that a change needs, among other numbers.
    """
    source, target, counts = random.source, random.target, random.action_counts
    own, own_actions = _effects(source, source, lambda states: states, settings)
    seen, seen_actions = _effects(target, source, to_source, settings)
    if not source.pixels:
        # Squashed, or a few collisions would outweigh what the actions do.
        low, middle, high = np.quantile(own, [0.1, 0.5, 0.9], axis=0)
        usual = np.where(high > low, high - low, own.std(axis=0) + 1e-9)
        own, seen = (np.tanh((each - middle) / usual) for each in (own, seen))
    # Discriminants separate even equivalent actions on the steps that they were fitted to, so
    # they are fitted to one half, and the means come from the other.
    half = len(own) // 2
    directions = _discriminants(own[:half], own_actions[:half], counts[0], settings.shrinkage)
    own, own_actions, seen = own[half:] @ directions, own_actions[half:], seen @ directions
    own_means = _means(own, own_actions, counts[0])
    scale = (own - own_means[own_actions]).std(axis=0) + 1e-9
    own_means, seen_means = own_means / scale, _means(seen, seen_actions, counts[1]) / scale
    costs = cdist(seen_means, own_means, "sqeuclidean")
    error = np.sqrt(counts[0] / len(own) + counts[1] / len(seen))
    alike = cdist(own_means, own_means) < settings.equivalent_within * error
    labels = connected_components(alike)[1]
    groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    if counts[0] == counts[1]:
        best = linear_sum_assignment(costs)[1]
        gain = costs.trace() - costs[np.arange(len(best)), best].sum()
        gain_error = 2 * error * np.linalg.norm(own_means - own_means[best])
        if gain <= settings.clear_gain * gain_error:
            costs = 1 - np.eye(len(best))
    # Equivalent actions share one cost, and the tie goes to the one that keeps its number.
    costs = np.stack([costs[:, labels == label].mean(axis=1) for label in labels], axis=1)
    action_map = _cheapest_map(costs - 1e-6 * np.eye(*costs.shape))
    return ActionMatch(action_map, [group for group in groups if len(group) > 1])


def _cheapest_map(costs: np.ndarray) -> ActionMap:
    """`costs` are (target actions, source actions)."""
    paired, partners = linear_sum_assignment(costs)
    performs = costs.argmin(axis=1)
    performs[paired] = partners
    spare = np.setdiff1d(np.arange(len(costs)), paired)
    nearest = costs.argmin(axis=0).tolist() if len(costs) < costs.shape[1] else None
    return ActionMap(performs.tolist(), spare.tolist(), nearest)


@torch.no_grad()
def _effects(
    memory: Memory, source: Memory, to_source: Callable[[Tensor], Tensor], settings: ActionSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Features of each step, and its action.

    For vectors they are the state and its change. For frames they are the motion on that step, on
    the one before and on the one after.
    """
    count = min(len(memory), settings.most_steps)
    if not source.pixels:
        states, actions, next_states = gather(memory, np.arange(count))
        before, after = (to_source(each).flatten(1).double() for each in (states, next_states))
        return torch.cat([before, after - before], dim=1).numpy(), actions.numpy()
    planes = slice(-1, None) if source.stacked else slice(None)
    background, features = torch.from_numpy(source.background[planes]), []
    for rows in np.array_split(np.arange(count), count // 32 + 1):
        indices = np.r_[memory.states[rows, planes], memory.next_states[rows, planes]]
        distinct, places = np.unique(indices, axis=0, return_inverse=True)
        mapped = to_source(torch.from_numpy(memory.frames[distinct]).float()) - background
        features.append(_motion(mapped, places, settings.cells))
    now, last = torch.cat(features).double().numpy(), memory.last[:count, None]
    previous = np.where(np.roll(last, 1), 0, np.roll(now, 1, axis=0))
    following = np.where(last, 0, np.roll(now, -1, axis=0))
    return np.c_[previous, now, following], memory.actions[:count]


def _motion(frames: Tensor, places: np.ndarray, cells: int) -> Tensor:
    """In each cell of the screen, for light and for dark objects: flow, growth and change.

    `places` index `frames`: first the one before each step, then the one after each.
    """
    frames = functional.avg_pool2d(frames, QNetwork.pool_size(frames.shape[1:]))
    before, after = torch.cat([frames.relu(), (-frames).relu()], dim=1)[places].chunk(2)
    change, middle = after - before, after + before
    products = [change * each for each in (*torch.gradient(middle, dim=(2, 3)), middle, change)]
    sums = functional.adaptive_avg_pool2d(torch.cat(products, dim=1), cells).flatten(1)
    return sums.sign() * sums.abs().sqrt()


def _discriminants(
    features: np.ndarray, actions: np.ndarray, count: int, shrinkage: float
) -> np.ndarray:
    """Fisher's: as columns, the directions that best separate the `count` actions."""
    spread = features.std(axis=0)
    # The floor keeps a feature that is nearly always zero from being magnified.
    spread = spread + 0.1 * np.median(spread[spread > 0]) if spread.any() else spread + 1
    standard = (features - features.mean(axis=0)) / spread
    means = _means(standard, actions, count)
    within = np.cov((standard - means[actions]).T) + shrinkage * np.eye(len(spread))
    whiten = np.linalg.inv(np.linalg.cholesky(within)).T
    axes = np.linalg.svd(means @ whiten, full_matrices=False)[2][: max(count - 1, 1)]
    return whiten @ axes.T / spread[:, None]


def _means(features: np.ndarray, actions: np.ndarray, count: int) -> np.ndarray:
    taken = np.eye(count)[actions]
    return taken.T @ features / np.maximum(taken.sum(axis=0), 1)[:, None]
