"""What every agent offers, whoever trained it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from raytransfer.agents.modules import to_arrays
from raytransfer.tasks.actions import ActionSpace, action_size, is_continuous

Stored = tuple[dict[str, np.ndarray], dict[str, Any]]


class Agent(nn.Module):
    """A module from a batch of states to what it does in them.

    For Discrete actions it gives a preference for each, and takes the highest: action values,
    logits, or for an agent that only names its action, one-hot. For a Box it gives its
    deterministic action: flat, in the task's own units, and within the bounds.
    States are in the form of `tasks.observations.Layout`, as floats.
    """

    arguments: dict[str, Any]
    """Plain data that, with its weights, builds it again. An imported agent has none."""
    gives_values = True
    """Whether preferences are action values, and so also say how good a state is."""
    differentiable = True
    """Whether gradients reach its input, as the Q loss needs."""

    def __init__(self, state_shape: Sequence[int], action_space: ActionSpace) -> None:
        super().__init__()
        self.state_shape, self.action_space = tuple(state_shape), action_space

    @property
    def actions(self) -> int:
        """The number of actions, or of actuators."""
        return action_size(self.action_space)

    @property
    def continuous(self) -> bool:
        return is_continuous(self.action_space)

    @property
    def storable(self) -> bool:
        """Whether `saved.save_agent` can write it. Finding out may take a few seconds, once."""
        return hasattr(self, "arguments")

    def stored(self) -> Stored:
        """The weights and the plain data that `saved.load_agent` builds it from."""
        return to_arrays(self), self.arguments

    def forward(self, states: Tensor) -> Tensor:
        """From (batch, *state_shape) to (batch, actions)."""
        raise NotImplementedError
