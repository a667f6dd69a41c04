"""An agent with its map: a policy for the target's own observations and actions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from raytransfer.agents.agent import Agent
from raytransfer.agents.modules import as_policy
from raytransfer.correspondence.pair import Correspondence
from raytransfer.errors import InputError
from raytransfer.tasks.actions import is_continuous, to_env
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
        self.check_values()
        return self._outputs(observations)

    def act(self, observations: Any) -> np.ndarray:
        """For a batch of raw observations, actions that the target accepts."""
        self.check_stateless("act")
        return to_env(self.spaces.actions, self._outputs(observations))

    def check_values(self) -> None:
        self.check_stateless("policy")
        if is_continuous(self.spaces.actions):
            raise InputError("policy gives action values, which Box actions do not have; use act")

    def check_stateless(self, use: str) -> None:
        if getattr(self.pair, "keeps_state", False):
            raise InputError(
                f"the map keeps state from one step to the next, which {use} cannot; let the "
                "agent play the environment that wrap gives"
            )

    def _outputs(self, observations: Any) -> np.ndarray:
        states = self.spaces.states(observations)
        if len(states) <= STATES_AT_ONCE:
            return self.policy(states)
        parts = np.array_split(states, len(states) // STATES_AT_ONCE + 1)
        return np.concatenate([self.policy(part) for part in parts])
