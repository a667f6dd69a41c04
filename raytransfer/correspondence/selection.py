"""Choosing between correspondences by playing the target."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy import stats

from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Policy, Rollout

ENVS = 2
BLOCKS = 10
CONFIDENCE = 0.95


class Choice(NamedTuple):
    winner: int
    steps: int
    """Target steps spent."""
    rewards: list[float]
    """What each policy earned."""


def choose_by_play(task: Task, policies: Sequence[Policy], budget: int, seed: int) -> Choice:
    """Each policy plays the same starts. The first wins unless another is clearly better."""
    length = budget // (len(policies) * ENVS * BLOCKS)
    if len(policies) == 1 or length == 0:
        return Choice(0, 0, [])
    blocks = np.zeros((len(policies), BLOCKS))
    with closing(Rollout(task, ENVS)) as rollout:
        for policy, earned in zip(policies, blocks, strict=True):
            rollout.restart(seed)
            earned[:] = [earnings(rollout, policy, length).sum() for _ in range(BLOCKS)]
    totals = blocks.sum(axis=1)
    clear = [index for index, own in enumerate(blocks) if clearly_positive(own - blocks[0])]
    winner = max(clear, key=lambda index: totals[index], default=0)
    return Choice(winner, blocks.size * length * ENVS, totals.tolist())


def earnings(rollout: Rollout, policy: Policy, length: int) -> np.ndarray:
    """Each environment's reward over the episodes it took: where every step pays, ending costs."""
    steps = (rollout.step(policy, 0)[1] for _ in range(length))
    rewards, ended = zip(*((step.rewards, step.ended) for step in steps), strict=True)
    return np.sum(rewards, axis=0) / (1 + np.sum(ended, axis=0))


def clearly_positive(gains: np.ndarray) -> bool:
    """A one-sided t-test."""
    margin = stats.t.ppf(CONFIDENCE, len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > margin)
