"""A task's signature: a few numbers from its random play that most changes leave alone.

They describe how observations change with time, and say nothing of where things are, how bright
they are, or which sensor or action is which. All are logarithms.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from raytransfer.correspondence.vectors.moments import whitening
from raytransfer.correspondence.vectors.transitions import action_codes
from raytransfer.tasks.memory import Memory

Signature = dict[str, list[float]]
"""Groups of numbers. A change of the task that spoils one group leaves the others."""

# Raise it with any change to the numbers, so that stored ones are computed again.
VERSION = 1
# The usual gap in each group between a task and a disguise of it.
TOLERANCES = {
    "actions": 0.04,
    "end_rate": 0.07,
    "reward_rates": 0.08,
    "reward_size": 0.1,
    # Frames.
    "growth": 0.06,
    "growth_of_largest": 0.08,
    "growth_of_smallest": 0.06,
    "change_of_smallest": 0.11,
    "step_sizes": 0.33,
    # Vectors.
    "sensors": 0.1,
    "dynamics": 0.1,
    "effects": 0.1,
    "unexplained": 0.5,
}
MOST_STEPS = 5_000
# Fewer may be missed altogether by another stretch of random play.
LEAST_REWARDS = 5
MOST_FOR_A_GROUP = 5.0
POOLED_SIDE = 28
FRAMES_AT_ONCE = 250
COMPONENTS, LARGEST, SMALLEST = 64, slice(4), slice(16, None)
LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
TINY = 1e-9


def signature(memory: Memory, actions: int) -> Signature:
    """Of a task with that many `actions`, whose random play is `memory`."""
    memory = memory.select(np.arange(min(len(memory), MOST_STEPS)))
    rewards = memory.rewards
    paid = np.abs(rewards[rewards != 0])
    groups = {
        "actions": np.log([actions]),
        "end_rate": _log([memory.last[:-1].sum() / len(memory)], 1e-3),
        "reward_rates": _log(np.mean([rewards > 0, rewards < 0], axis=1), 3e-3),
        "reward_size": np.log([np.median(paid) if len(paid) >= LEAST_REWARDS else 1]),
        **(_frame_groups(memory) if memory.pixels else _vector_groups(memory, actions)),
    }
    return {name: group.astype(float).round(3).tolist() for name, group in groups.items()}


def distances(target: Signature, sources: Sequence[Signature]) -> np.ndarray:
    """Each group adds the logarithm of its squared gap, up to a limit, so that none decides alone.

    The sources' observations are of the target's kind: frames, or vectors.
    """
    total = np.zeros(len(sources))
    for name, own in target.items():
        gaps = np.abs(np.array([source[name] for source in sources]) - own).mean(axis=1)
        total += np.log1p((gaps / TOLERANCES[name]) ** 2).clip(max=MOST_FOR_A_GROUP)
    return total


def _frame_groups(memory: Memory) -> dict[str, np.ndarray]:
    """From the frames' principal components, which a warp or a change of tone hardly alters."""
    pixels = _pooled_frames(memory)
    pixels -= pixels.mean(axis=0)
    variances, axes = np.linalg.eigh(pixels.T @ pixels / len(pixels))
    # Most components hold nothing but sensor noise, which adds as much to every one.
    noise = max(np.median(variances), 0)
    components = pixels @ axes[:, : -COMPONENTS - 1 : -1]
    signal = (variances[: -COMPONENTS - 1 : -1] - noise).clip(0) + TINY
    changes = np.stack([_squared_changes(components, lag).mean(axis=0) / 2 for lag in LAGS])
    changes = (changes - noise).clip(0)

    def change(part: slice, floor: float) -> np.ndarray:
        """At each lag, as a share of those components' variance."""
        return _log(changes[:, part].sum(axis=1) / signal[part].sum(), floor)

    steps = (_squared_changes(components, 1).sum(axis=1) - 2 * COMPONENTS * noise).clip(0)
    return {
        "growth": np.diff(change(slice(None), 2e-3)),
        "growth_of_largest": np.diff(change(LARGEST, 0.01)),
        "growth_of_smallest": np.diff(change(SMALLEST, 0.01)),
        "change_of_smallest": change(SMALLEST, 0.01),
        "step_sizes": _log(np.quantile(steps, QUANTILES) / (steps.mean() + TINY), 0.05),
    }


def _pooled_frames(memory: Memory) -> np.ndarray:
    """(steps, pixels): each step's new frame, small and grey."""
    planes = memory.next_states[:, -1:] if memory.stacked else memory.next_states
    parts = np.array_split(planes, len(planes) // FRAMES_AT_ONCE + 1)
    greys = (torch.from_numpy(memory.frames[part]).float().mean(dim=1) for part in parts)
    pooled = [functional.adaptive_avg_pool2d(grey, POOLED_SIDE) for grey in greys]
    return torch.cat(pooled).flatten(1).numpy()


def _squared_changes(series: np.ndarray, lag: int) -> np.ndarray:
    lag = min(lag, len(series) - 1)
    return (series[lag:] - series[: len(series) - lag]) ** 2


def _vector_groups(memory: Memory, actions: int) -> dict[str, np.ndarray]:
    """From a linear model of the whitened states, which no mixing of the sensors alters."""
    states, after = (
        memory.frames[each[:, 0]].astype(float) for each in (memory.states, memory.next_states)
    )
    if np.ptp(states, axis=0).any():
        white = whitening(states)
        states, after = white(states), white(after)
    sensors, codes = states.shape[1], action_codes(memory, actions)
    codes = (codes - codes.mean(axis=0)) / (codes.std(axis=0) + TINY)
    inputs, changes = np.c_[states, codes, np.ones(len(states))], after - states
    fit = np.linalg.lstsq(inputs, changes, rcond=1e-6)[0]
    errors = changes - inputs @ fit

    def summary(values: np.ndarray, floor: float) -> np.ndarray:
        return np.quantile(_log(np.abs(values), floor), QUANTILES)

    return {
        "sensors": np.log([sensors]),
        "dynamics": summary(np.linalg.eigvals(fit[:sensors]), 0.02),
        "effects": _log([float(np.linalg.norm(fit[sensors:-1]))], 0.01),
        "unexplained": summary(np.linalg.svd(errors, compute_uv=False) / len(errors) ** 0.5, 0.03),
    }


def _log(values: np.ndarray | Sequence[float], floor: float) -> np.ndarray:
    """Differences well below `floor` count for nothing."""
    return np.log(np.asarray(values) + floor)
