"""What a method may know of the two tasks."""

from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym

from raytransfer.agents.agent import Agent
from raytransfer.correspondence.dynamics import Dynamics
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory


class TaskShape(NamedTuple):
    """What can be told of a task without playing it."""

    state_shape: tuple[int, ...]
    action_space: gym.spaces.Discrete

    @classmethod
    def of(cls, player: Agent | Task) -> "TaskShape":
        return cls(player.state_shape, player.action_space)

    @property
    def pixels(self) -> bool:
        return len(self.state_shape) == 3

    @property
    def actions(self) -> int:
        return int(self.action_space.n)

    def fits(self, other: "TaskShape") -> bool:
        """Whether an agent of one task can play the other unchanged."""
        return (self.state_shape, self.actions) == (other.state_shape, other.actions)


class RandomPlay(NamedTuple):
    """Both tasks under a random policy. An expert's states would differ even under the true map."""

    source: Memory
    target: Memory
    source_actions: gym.spaces.Discrete
    target_actions: gym.spaces.Discrete

    @property
    def action_counts(self) -> tuple[int, int]:
        return int(self.source_actions.n), int(self.target_actions.n)


@dataclass(frozen=True)
class SourceData:
    """An agent, and what is known of its own task."""

    agent: Agent
    dynamics: Dynamics
    agent_memory: Memory
    random_memory: Memory

    @property
    def action_space(self) -> gym.spaces.Discrete:
        return self.agent.action_space

    def facing(self, target_memory: Memory, actions: gym.spaces.Discrete) -> "Problem":
        """The problem of mapping a target with these actions, whose random play this is."""
        random = RandomPlay(
            self.random_memory, target_memory.without_flashes(), self.action_space, actions
        )
        return Problem(self.agent, self.dynamics, self.agent_memory, random)


@dataclass(frozen=True)
class Problem:
    """Of the target it holds random play alone, and nothing of how the target was made."""

    agent: Agent
    dynamics: Dynamics
    agent_memory: Memory
    """The agent's play in the source, which visits the states where its choices matter."""
    random: RandomPlay
