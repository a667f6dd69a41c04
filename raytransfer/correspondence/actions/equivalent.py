"""Telling twin actions apart by play. Their effects look alike, but one may win the game."""

from contextlib import closing

import numpy as np
from scipy.optimize import linear_sum_assignment

from raytransfer.correspondence.actions.effects import ActionMatch, ActionSettings
from raytransfer.correspondence.actions.map import SPARE_COST, ActionMap
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Policy, Rollout

ENVS = 1
ROUNDS = 32
SHORTEST_BLOCK = 40
# Standard errors of gain that it takes to leave the identity.
CLEAR_GAIN = 2.0


def settle_equivalents(
    task: Task, values: Policy, match: ActionMatch, budget: int, seed: int, settings: ActionSettings
) -> ActionMap:
    """The wiring to keep, and the target steps spent. `values` are those of source actions.

    Each block of play draws a wiring for every group at once, as in a factorial experiment.
    """
    actions = np.array(match.action_map.performs)
    groups = [(np.flatnonzero(np.isin(actions, own)), np.array(own)) for own in match.equivalent]
    groups = [(theirs, own) for theirs, own in groups if len(theirs)]
    rounds = min(ROUNDS, budget // (ENVS * SHORTEST_BLOCK))
    if not (groups and rounds):
        return match.action_map
    length, rng = budget // (ENVS * rounds), np.random.default_rng(seed)
    tried = np.tile(actions, (rounds, ENVS, 1))
    spare = np.tile(np.isin(np.arange(len(actions)), match.action_map.spare), (rounds, ENVS, 1))
    for theirs, own in groups:
        for block, turn in enumerate(rng.permutation(rounds * ENVS)):
            place = (*divmod(block, ENVS), np.roll(theirs, turn))
            order = np.roll(own, turn // len(theirs)) if len(own) != len(theirs) else own
            tried[place] = np.resize(order, len(theirs))
            spare[place] = np.arange(len(theirs)) >= len(own)
    with closing(Rollout(task, ENVS, seed)) as rollout:
        gains = [_play(rollout, values, *each, length) for each in zip(tried, spare, strict=True)]
    outcomes = np.concatenate(gains)
    used = np.where(spare, -1, tried).reshape(len(outcomes), -1)
    kept = np.where(np.isin(np.arange(len(actions)), match.action_map.spare), -1, actions)
    is_identity = match.action_map == ActionMap(list(range(len(actions))), [])
    for theirs, own in groups:
        paired = used[:, theirs, None] == own
        counts = paired.sum(axis=0).clip(min=1)
        means = np.tensordot(outcomes - outcomes.mean(), paired, 1) / counts
        best = linear_sum_assignment(means, maximize=True)
        now = np.nonzero(kept[theirs, None] == own)
        error = outcomes.std() * np.sqrt(2 / counts.mean())
        if means[best].mean() - means[now].mean() > CLEAR_GAIN * error * is_identity:
            kept[theirs] = -1
            kept[theirs[best[0]]] = own[best[1]]
    wiring = ActionMap(
        np.where(kept < 0, actions, kept).tolist(), np.flatnonzero(kept < 0).tolist()
    )
    return wiring


def _play(
    rollout: Rollout, values: Policy, actions: np.ndarray, spare: np.ndarray, length: int
) -> np.ndarray:
    """What each environment earned under its own wiring, with the change in its prospects."""

    def policy(states: np.ndarray) -> np.ndarray:
        own = np.take_along_axis(values(states), actions, axis=1)
        return own - SPARE_COST * spare * (1 + abs(own))

    before = values(rollout.envs.states).max(axis=1)
    earned = earnings(rollout, policy, length)
    return earned + values(rollout.envs.states).max(axis=1) - before


def earnings(rollout: Rollout, policy: Policy, length: int) -> np.ndarray:
    """Each environment's reward over the episodes it took: where every step pays, ending costs."""
    steps = (rollout.step(policy, 0)[1] for _ in range(length))
    rewards, ended = zip(*((step.rewards, step.ended) for step in steps), strict=True)
    return np.sum(rewards, axis=0) / (1 + np.sum(ended, axis=0))
