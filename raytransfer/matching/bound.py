"""Eq. 8 of Zhou and Yang: how much worse advice can be than random exploration.

An MDP is `transitions` (states, actions, states), whose missing mass ends the episode, and
`rewards` (states, actions).
"""

from typing import NamedTuple

import numpy as np


class AdviceBound(NamedTuple):
    loss: np.ndarray
    """Left side, (states, actions): epsilon-greedy's action values minus the advised ones."""
    printed: np.ndarray
    """Right side as printed, at each state and action."""
    uniform: float
    """The right side's largest value, which is what the paper's proof bounds."""


def converged_values(
    transitions: np.ndarray,
    rewards: np.ndarray,
    discount: float,
    explore_prob: float,
    advice: np.ndarray | None = None,
) -> np.ndarray:
    """Action values of acting greedily on them, but exploring at random or by `advice`'s best."""
    if not 0 <= discount < 1:
        raise ValueError(f"the bound needs a discount below 1, not {discount}")
    values, states = np.zeros_like(rewards, float), np.arange(len(rewards))
    while True:
        explored = values.mean(axis=1) if advice is None else values[states, advice.argmax(axis=1)]
        following = (1 - explore_prob) * values.max(axis=1) + explore_prob * explored
        values, before = rewards + discount * transitions @ following, values
        if np.abs(values - before).max() <= 1e-12 * (1 + np.abs(values).max()):
            return values


def advice_bound(
    transitions: np.ndarray,
    rewards: np.ndarray,
    source_values: np.ndarray,
    discount: float,
    explore_prob: float,
) -> AdviceBound:
    """Both sides of eq. 8 for one source's action values, (states, actions)."""
    plain = converged_values(transitions, rewards, discount, explore_prob)
    advised = converged_values(transitions, rewards, discount, explore_prob, source_values)
    scale = discount / (1 - discount * (1 - explore_prob))
    printed = scale * explore_prob * transitions @ np.abs(plain - source_values).mean(axis=1)
    return AdviceBound(plain - advised, printed, float(printed.max()))
