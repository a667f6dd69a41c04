"""The action half of C(s, a)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.correspondence.permutations import describe_renumbering

# Taken from a preference, in proportion to its size, so that an action loses a tie and no more.
TIE_BREAK = 1e-4


@dataclass(frozen=True)
class ActionMap:
    """Actions are numbered from 0 in both tasks."""

    performs: list[int]
    """For each target action, the source action that it performs."""
    spare: list[int]
    """Target actions that only repeat another's."""
    nearest: list[int] | None = None
    """If the target lacks a source action: for each source action, the nearest in effect."""

    def is_identity(self, source_actions: int) -> bool:
        """Whether the target's actions are those of a source that has `source_actions`."""
        return self.performs == list(range(source_actions))

    def performed(self, actions: np.ndarray) -> np.ndarray:
        """The source's actions for a batch of the target's."""
        return np.array(self.performs)[actions]

    def module(self) -> nn.Module:
        return MappedPreferences(self)

    def target_action(self, source_action: int) -> int:
        """The target action that performs `source_action`, or else the nearest in effect."""
        own = [action for action, each in enumerate(self.performs) if each == source_action]
        if not own and self.nearest:
            return self.nearest[source_action]
        return min(own or range(len(self.performs)), key=self.spare.__contains__)

    def describe(
        self, source_actions: int, source_start: int = 0, target_start: int = 0
    ) -> list[str]:
        """Short phrases on what has changed; none for the identity.

        Args:
            source_actions: how many actions the source has.
            source_start: the number of the source's first action, as in `Discrete(n, start)`.
            target_start: the number of the target's first action.
        """
        if self.is_identity(source_actions):
            return []
        performs = {target_start + i: source_start + each for i, each in enumerate(self.performs)}
        phrases = describe_renumbering(
            performs, "actions {new} and {old} swapped", "action {new} does what {old} did"
        )
        lacking = [each for each in range(source_actions) if each not in self.performs]
        return phrases + [f"no action does what {source_start + each} did" for each in lacking]


class MappedPreferences(nn.Module):
    """From an agent's preferences for the source's actions to those for the target's.

    If the target lacks the agent's first choice, its next best wins. An agent with one-hot
    preferences has no next best, and the tie goes to `ActionMap.target_action`.
    """

    performs: Tensor
    costs: Tensor
    """A row for each first choice of the agent, or one row if that makes no difference."""

    def __init__(self, action_map: ActionMap) -> None:
        super().__init__()
        nearest = action_map.nearest or []
        costs = torch.zeros(max(len(nearest), 1), len(action_map.performs))
        costs[:, action_map.spare] = TIE_BREAK
        for source_action, target_action in enumerate(nearest):
            if source_action not in action_map.performs:
                costs[source_action] += TIE_BREAK
                costs[source_action, target_action] = 0
        self.register_buffer("performs", torch.tensor(action_map.performs))
        self.register_buffer("costs", costs)

    def forward(self, values: Tensor) -> Tensor:
        costs = self.costs[values.argmax(dim=1)] if len(self.costs) > 1 else self.costs
        values = values[:, self.performs]
        return values - costs * (1 + values.abs())
