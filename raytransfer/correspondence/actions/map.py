"""The action half of C(s, a)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

# Only so that a spare action loses a tie.
SPARE_COST = 1e-4


@dataclass(frozen=True)
class ActionMap:
    """Actions are numbered from 0 in both tasks."""

    performs: list[int]
    """For each target action, the source's."""
    spare: list[int]
    """Target actions that only repeat another's."""

    def is_identity(self, source_actions: int) -> bool:
        return self.performs == list(range(source_actions))

    def target_action(self, source_action: int) -> int:
        """The one that performs it."""
        own = [action for action, each in enumerate(self.performs) if each == source_action]
        return min(own, key=self.spare.__contains__, default=0)

    def describe(self, source_actions: int) -> list[str]:
        """In words; empty for the identity."""
        if self.is_identity(source_actions):
            return []
        return [f"in order, the target's actions are the source's {self.performs}"]


class MappedPreferences(nn.Module):
    """From an agent's preferences for the source's actions to those for the target's."""

    performs: Tensor
    costs: Tensor

    def __init__(self, action_map: ActionMap) -> None:
        super().__init__()
        self.register_buffer("performs", torch.tensor(action_map.performs))
        self.register_buffer("costs", torch.zeros(len(action_map.performs)))
        self.costs[action_map.spare] = SPARE_COST

    def forward(self, values: Tensor) -> Tensor:
        values = values[:, self.performs]
        return values - self.costs * (1 + values.abs())
