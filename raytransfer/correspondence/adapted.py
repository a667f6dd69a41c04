"""An agent with its map: a policy for the target's own observations and actions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from raytransfer.agents.agent import Agent
from raytransfer.agents.modules import as_policy
from raytransfer.correspondence.pair import Correspondence
from raytransfer.tasks.observations import TaskSpaces
from raytransfer.tasks.rollouts import Policy

STATES_AT_ONCE = 256


@dataclass(frozen=True)
class AdaptedAgent:
    agent: Agent
    pair: Correspondence
    spaces: TaskSpaces
    """The target's."""

    @cached_property
    def policy(self) -> Policy:
        """A function of states."""
        return as_policy(self.pair.adapted(self.agent))

    def values(self, observations: Any) -> np.ndarray:
        """Action values for a batch of raw observations, as (batch, actions)."""
        states = self.spaces.states(observations)
        if len(states) <= STATES_AT_ONCE:
            return self.policy(states)
        parts = np.array_split(states, len(states) // STATES_AT_ONCE + 1)
        return np.concatenate([self.policy(part) for part in parts])

    def act(self, observations: Any) -> np.ndarray:
        return self.values(observations).argmax(axis=1) + self.spaces.actions.start
