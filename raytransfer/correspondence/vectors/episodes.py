"""The target's episodes that training plays, and how they compare with the source's."""

from typing import Any

import numpy as np
import torch

from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.references import references
from raytransfer.correspondence.vectors.settings import RoundSettings
from raytransfer.correspondence.vectors.transitions import Transitions
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import Policy


class Episodes:
    """Part of the budget is left for selection. `delay` is that of the target's actions."""

    def __init__(self, problem: Problem, delay: int, settings: RoundSettings) -> None:
        self._problem, self._delay, self._settings = problem, delay, settings
        player = problem.player
        self.budget = int(player.budget * (1 - settings.selection_share)) if player else 0
        self._horizon = min((player and player.time_limit) or settings.horizon, settings.horizon)
        self._rounds: list[Memory] = []
        self.transitions: Transitions | None = None
        """All so far, each action beside the step in which it showed."""

    @property
    def steps(self) -> int:
        return sum(map(len, self._rounds))

    @property
    def left(self) -> int:
        """Steps that may yet be played; 0 if they are too few to be worth a round."""
        left = self.budget - self.steps
        return left if left >= self._settings.least_steps else 0

    @property
    def fresh(self) -> int:
        """The steps of the latest round."""
        return len(self._rounds[-1])

    def play(self, policy: Policy, steps: int, seed: int, noise: float) -> float:
        """Whole episodes of about so many `steps` in all. Gives their mean return."""
        assert self._problem.player
        least, most = int(0.7 * steps), self.left
        self._add(self._problem.player.play(policy, least, most, self._horizon, seed, noise))
        return float(np.mean(self._rounds[-1].returns(self._horizon)))

    def are_good(self, share: float, rounds: int = 1) -> bool:
        """Whether the latest `rounds` recovered this `share` of the source's gain over chance."""
        latest = self._rounds[-rounds:]
        return len(latest) == rounds and all(self._is_good(each, share) for each in latest)

    def _is_good(self, latest: Memory, share: float) -> bool:
        is_cut = latest.last.sum() == 1 and not latest.terminated[-1]
        horizon = len(latest) if is_cut else self._horizon
        # Random play gives the rewards' units, unless it earned nothing.
        rewards = self._problem.random.target.rewards
        rewards = rewards if rewards.any() else latest.rewards
        random, source, _ = references(self._problem, rewards, horizon)
        if not source:
            return False
        gain = np.mean(latest.returns(horizon)) - np.mean(random)
        return bool(gain >= share * (np.mean(source) - np.mean(random)))

    def state(self) -> list[dict[str, Any]]:
        return [
            {name: torch.from_numpy(array) for name, array in memory.arrays().items()}
            for memory in self._rounds
        ]

    def restore(self, state: list[dict[str, Any]]) -> None:
        self._rounds = []
        for arrays in state:
            self._add(Memory(**{name: tensor.numpy() for name, tensor in arrays.items()}))

    def _add(self, memory: Memory) -> None:
        self._rounds.append(memory)
        whole = Memory.joined(self._rounds).undelayed(self._delay)
        self.transitions = Transitions.of(whole, self._problem.random.action_counts[1])
