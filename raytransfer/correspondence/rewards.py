"""The units of a target's rewards, so that its returns can be set beside the source's."""

from collections.abc import Callable

import numpy as np

from raytransfer.tasks.memory import Memory

# Rewards that never repeat give only a rough ratio, so one nearer to 1 than this is taken for 1.
CLEAR_RATIO = 1.5
LEAST_REPEATS = 3
MOST_LEVELS = 20


def reward_scale(agent_memory: Memory, random_memory: Memory, target: np.ndarray) -> float | None:
    """The factor from a source's rewards to the `target` ones; None if they are unrelated."""
    own, seen = _levels(np.r_[agent_memory.rewards, random_memory.rewards]), _levels(target)
    if not (own.size and seen.size):
        return _ratio_of_sizes(random_memory.rewards, target)

    def found(scale: float) -> np.ndarray:
        return np.isclose(seen[:, None], scale * own, rtol=1e-4, atol=0).any(axis=1)

    for scale in (1.0, *(seen[0] / own)):
        if scale > 0 and found(scale).all():
            return float(f"{scale:.5g}")
    return 1.0 if found(1).any() else None


def pays_alike(
    source: Memory, target: Memory, to_source: Callable[[np.ndarray], np.ndarray]
) -> bool:
    """Whether steps of vectors that correspond earn about the same in both tasks.

    Weaker motors make random play earn less, though the rewards' units are the same.
    """

    def inputs(memory: Memory, states: np.ndarray) -> np.ndarray:
        both = states[memory.states[:, 0]], states[memory.next_states[:, 0]]
        return np.c_[*both, np.ones(len(memory))]

    weights = np.linalg.lstsq(inputs(source, source.frames), source.rewards, 1e-6)[0]
    expected = inputs(target, to_source(target.frames[:, None])[:, 0]) @ weights
    (variance, covariance), _ = np.cov(expected, target.rewards)
    return bool(variance / CLEAR_RATIO < covariance < variance * CLEAR_RATIO)


def _levels(rewards: np.ndarray) -> np.ndarray:
    """The values that come again and again, such as 1 for a point, the commonest first."""
    values, counts = np.unique(rewards[rewards != 0].astype(np.float32), return_counts=True)
    if len(values) > MOST_LEVELS:
        values, counts = values[counts >= LEAST_REPEATS], counts[counts >= LEAST_REPEATS]
    return values[np.argsort(-counts, kind="stable")][:MOST_LEVELS].astype(float)


def _ratio_of_sizes(source: np.ndarray, target: np.ndarray) -> float:
    if not (source.any() and target.any()):
        return 1.0
    ratio = float(np.abs(target).mean() / np.abs(source).mean())
    return 1.0 if 1 / CLEAR_RATIO < ratio < CLEAR_RATIO else ratio
