"""Telling equivalent actions apart by play. Their effects look alike, but one may win the game.

Play is cut into blocks. Each block draws an action map for every group of equivalent actions at
once, as in a factorial experiment, so the groups share the steps.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from raytransfer.correspondence.actions.effects import ActionMatch, ActionSettings
from raytransfer.correspondence.actions.map import ActionMap, MappedPreferences
from raytransfer.tasks.environments import Environments, Task
from raytransfer.tasks.rollouts import Policy

Pairing = list[tuple[int, int]]
"""Target actions of one group, each with the source action that it stands for."""


class Block(NamedTuple):
    """A stretch of play under one action map, a row a step."""

    preferences: np.ndarray
    """The agent's, for the source's actions."""
    actions: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray
    td_errors: np.ndarray
    """Undiscounted. They mean something only if the preferences are action values."""


class Group:
    """Equivalent source actions, the target actions that perform them, and the pairings tried."""

    def __init__(self, own: list[int], action_map: ActionMap, rng: np.random.Generator) -> None:
        self.own = own
        self.theirs = [i for i, each in enumerate(action_map.performs) if each in own]
        self.chosen = [
            (i, action_map.performs[i]) for i in self.theirs if i not in action_map.spare
        ]
        self.open = bool(self.theirs)
        """Whether pairings are still being tried."""
        self.tried: list[Pairing] = []
        self._draws = self._shuffled_rounds(rng)

    def next_pairing(self) -> Pairing:
        if not self.open:
            return self.chosen
        self.tried.append(next(self._draws))
        return self.tried[-1]

    def best(self, outcomes: np.ndarray) -> tuple[Pairing, float, float]:
        """The best pairing, given each block's outcome; then, in standard errors, its gain over
        the chosen one, and its lead over any other."""
        paired = np.array(
            [[[(i, j) in each for j in self.own] for i in self.theirs] for each in self.tried]
        )
        counts = paired.sum(axis=0).clip(min=1)
        means = np.tensordot(outcomes - outcomes.mean(), paired, 1) / counts
        means /= outcomes.std() * np.sqrt(2 / counts.mean()) + 1e-12
        best = linear_sum_assignment(means, maximize=True)
        now = [means[self.theirs.index(i), self.own.index(j)] for i, j in self.chosen]
        rivals = means.copy()
        rivals[best] = -np.inf
        pairing = [(self.theirs[i], self.own[j]) for i, j in zip(*best, strict=True)]
        return pairing, means[best].mean() - np.mean(now), means[best].min() - rivals.max()

    def _shuffled_rounds(self, rng: np.random.Generator) -> Iterator[Pairing]:
        """In each round, every target action stands once for every source action."""
        size = max(len(self.theirs), len(self.own))
        while True:
            for shift in rng.permutation(size):
                places = ((action, (i + shift) % size) for i, action in enumerate(self.theirs))
                yield [(action, self.own[j]) for action, j in places if j < len(self.own)]


def settle_equivalents(
    task: Task,
    values: Policy,
    match: ActionMatch,
    budget: int,
    seed: int,
    settings: ActionSettings,
    uses_values: bool = True,
) -> ActionMap:
    """The action map to keep, after play in one copy of the target.

    Args:
        task: the target.
        values: from the target's states to the agent's preferences for the source's actions.
        match: the map by effects, and the groups that effects could not tell apart.
        budget: the most target steps to take.
        seed: for the environment and for the order of the trials.
        settings: the lengths of blocks, and the evidence that a change needs.
        uses_values: whether the preferences are action values. Logits or one-hot preferences
            leave only the rewards to go by, which takes many more steps.
    """
    rng, start = np.random.default_rng(seed), match.action_map
    groups = [Group(own, start, rng) for own in match.equivalent]
    length = settings.block_steps if uses_values else settings.block_steps_without_values
    length = min(length, budget // settings.least_blocks)
    if length < settings.shortest_block or not any(group.open for group in groups):
        return start
    # An action set that has changed anywhere gives no reason to favour the present numbers.
    needed = settings.swap_gain if start.performs == list(range(len(start.performs))) else 0
    blocks: list[Block] = []
    with closing(Environments(task, 1)) as envs:
        envs.reset(seed)
        for count in range(1, budget // length + 1):
            trial = _with_pairings(start, groups, [group.next_pairing() for group in groups])
            blocks.append(_play(envs, values, trial, length))
            is_last = count == budget // length
            for group in (group for group in groups if group.open):
                if not any(np.isin(block.actions, group.theirs).any() for block in blocks):
                    group.open = count * length < settings.unused_after
                elif is_last or count % settings.least_blocks == 0:
                    best, gain, lead = group.best(
                        _advantages(blocks, group, settings) if uses_values else _earnings(blocks)
                    )
                    group.open = not is_last and lead < settings.stopping_lead
                    if not group.open and gain > needed:
                        group.chosen = best
            if not any(group.open for group in groups):
                break
    return _with_pairings(start, groups, [group.chosen for group in groups])


def _with_pairings(start: ActionMap, groups: list[Group], pairings: list[Pairing]) -> ActionMap:
    """A group's target actions that stand for nothing become spare."""
    performs, spare = list(start.performs), set(start.spare)
    for group, pairing in zip(groups, pairings, strict=True):
        spare.update(group.theirs)
        for action, source_action in pairing:
            performs[action] = source_action
            spare.remove(action)
    return replace(start, performs=performs, spare=sorted(spare))


def _play(envs: Environments, values: Policy, action_map: ActionMap, length: int) -> Block:
    mapped, rows, now = MappedPreferences(action_map), [], values(envs.states)
    for _ in range(length):
        action = int(mapped(torch.tensor(now)).argmax())
        step = envs.step(np.array([action]))
        following = values(envs.states)
        if step.terminated[0]:
            prospect = 0
        else:
            prospect = (values(step.next_states) if step.ended[0] else following).max()
        reward = step.rewards[0]
        rows.append((now[0], action, reward, step.ended[0], reward + prospect - now.max()))
        now = following
    return Block(*map(np.array, zip(*rows, strict=True)))


def _earnings(blocks: list[Block]) -> np.ndarray:
    """Each block's reward for an episode, so that ending early costs where every step pays."""
    return np.array([block.rewards.sum() / (1 + block.ended.sum()) for block in blocks])


def _advantages(blocks: list[Block], group: Group, settings: ActionSettings) -> np.ndarray:
    """For each block, how much better than expected things went after the group's actions.

    These are generalised advantage estimates. A step counts for more where the agent's values
    for the group's actions differ more, since a wrong pairing costs nothing elsewhere.
    """
    play = Block(*map(np.concatenate, zip(*blocks, strict=True)))
    advantages = (play.td_errors - play.td_errors.mean()).tolist()
    for step in reversed(range(len(advantages) - 1)):
        if not play.ended[step]:
            advantages[step] += settings.trace_decay * advantages[step + 1]
    used = np.isin(play.actions, group.theirs)
    preferences, found = play.preferences[used], np.array(advantages)[used]
    gaps = np.ptp(preferences[:, group.own], axis=1)
    # Whatever the state alone predicts is noise to this comparison.
    known = np.c_[np.ones(len(gaps)), gaps, preferences.max(axis=1)]
    weighted = np.zeros(len(used))
    weighted[used] = (found - known @ np.linalg.lstsq(known, found)[0]) * gaps**settings.gap_power
    return weighted.reshape(len(blocks), -1).sum(axis=1)
