"""Choosing the weights that a trial keeps, by playing candidates with learning switched off.

The last weights can be far worse frozen than they were while learning. A learner that goes in a
circle lowers the values on it until it breaks out, and a frozen policy circles for ever.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raytransfer.matching.attempt import CHECKPOINTS, Attempt
from raytransfer.matching.q_learning import frozen_player


@dataclass(frozen=True)
class FinalPolicySettings:
    episodes: int = 20
    """The most episodes that a candidate plays."""
    patience: float = 3.0
    """An episode is cut short at this multiple of the longest of the last learning episodes."""
    tolerance: float = 0.1
    """A candidate may fall short of the best stretch of learning by this share of its return,
    plus two standard errors."""
    cloned_share: float = 0.5
    """The share of remembered episodes, best first, that behaviour cloning imitates."""
    cloned_steps: int = 3_000
    """The most steps that it imitates."""
    cloning_ridge: float = 40.0
    """Its ridge penalty, which smooths over exploratory actions."""


FINAL_POLICY = FinalPolicySettings()


class FinalPolicy(NamedTuple):
    weights: np.ndarray
    steps: int
    """Target steps spent choosing them."""


def choose_final_policy(attempt: Attempt, seed: int) -> FinalPolicy:
    """The first candidate that plays as well as learning did at its best, or else the best one.

    Parameters
    ----------
    attempt : one whose method has finished.
    seed : for the candidates' episodes, which are the same for each.
    """
    returns = attempt.returns()
    episodes = min(FINAL_POLICY.episodes, len(returns))
    stretches = np.array_split(returns, min(CHECKPOINTS, len(returns) // episodes))
    bar = max(stretch.mean() for stretch in stretches)
    bar -= FINAL_POLICY.tolerance * abs(bar)
    lengths = np.diff(attempt.steps_so_far(), prepend=0)
    cap = math.ceil(FINAL_POLICY.patience * lengths[-episodes:].max())

    best, best_mean, steps = attempt.learner.weights, -math.inf, 0
    for weights in _candidates(attempt):
        played, used = _play(attempt, weights, episodes, cap, seed)
        steps += used
        error = played.std() / math.sqrt(len(played))
        if len(played) == episodes and played.mean() + 2 * error >= bar:
            return FinalPolicy(weights, steps)
        if played.mean() > best_mean:
            best, best_mean = weights, played.mean()
    return FinalPolicy(best, steps)


def _candidates(attempt: Attempt) -> Iterator[np.ndarray]:
    # On RBF features, the last weights often circle from a few starts that a short test misses.
    if not attempt.learner.basis.tabular and len(rows := _best_steps(attempt)):
        yield _cloned(attempt, rows)
    yield attempt.learner.weights
    yield from reversed(attempt.checkpoints)


def _play(
    attempt: Attempt, weights: np.ndarray, episodes: int, cap: int, seed: int
) -> tuple[np.ndarray, int]:
    """Returns, and the steps taken. Play stops early at an episode that is losing without end."""
    learner, returns, steps = attempt.learner, [], 0
    max_steps = learner.rule.max_steps
    player = frozen_player(learner.world, learner.basis, weights, min(cap, max_steps), seed)
    for _ in range(episodes):
        (total,), (length,), (ended,) = player.run(1)
        steps += int(length)
        if not ended and total < 0 and length < max_steps:
            # Left alone, it would presumably lose at this rate until the task's limit.
            return np.array([total * max_steps / length]), steps
        returns.append(total)
    return np.array(returns), steps


def _best_steps(attempt: Attempt) -> np.ndarray:
    """The rows of the learner's experience that hold its best remembered episodes."""
    experience, ends = attempt.learner.experience, attempt.steps_so_far()
    capacity = len(experience.outcomes)
    oldest = max(0, int(experience.added[0]) - capacity)
    starts = np.maximum(np.r_[0, ends[:-1]], oldest)
    remembered = np.flatnonzero(ends > oldest)
    if not capacity or not len(remembered):
        return np.zeros(0, int)
    best_first = remembered[np.argsort(attempt.returns()[remembered], kind="stable")[::-1]]
    best = best_first[: math.ceil(FINAL_POLICY.cloned_share * len(remembered))]
    steps = np.concatenate([np.arange(starts[episode], ends[episode]) for episode in best])
    return steps[: FINAL_POLICY.cloned_steps] % capacity


def _cloned(attempt: Attempt, rows: np.ndarray) -> np.ndarray:
    """Weights whose best action is the one taken in those rows: behaviour cloning.

    They stay action values: the mean over actions is the learner's, and so is the typical spread.
    """
    learner = attempt.learner
    states, actions = learner.experience.states[rows], learner.experience.outcomes[rows, 0]
    taken = np.eye(len(learner.weights))[actions.astype(int)]
    preference = learner.basis.fit_weights(states, taken, FINAL_POLICY.cloning_ridge)
    spread = np.ptp(learner.basis.values(learner.weights, states), axis=0).mean()
    return learner.weights.mean(axis=0) + spread * (preference - preference.mean(axis=0))
