"""What a method may know of the two tasks."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from raytransfer.agents.agent import Agent
from raytransfer.correspondence.dynamics import Model
from raytransfer.correspondence.player import Player
from raytransfer.tasks.actions import ActionSpace, action_size, is_continuous
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory


class TaskShape(NamedTuple):
    """What can be told of a task without playing it."""

    state_shape: tuple[int, ...]
    action_space: ActionSpace

    @classmethod
    def of(cls, player: Agent | Task) -> TaskShape:
        return cls(player.state_shape, player.action_space)

    @property
    def pixels(self) -> bool:
        return len(self.state_shape) == 3

    @property
    def actions(self) -> int:
        return action_size(self.action_space)

    @property
    def continuous(self) -> bool:
        return is_continuous(self.action_space)

    def fits(self, other: TaskShape) -> bool:
        """Whether an agent of one task can play the other unchanged."""
        own, theirs = ((each.state_shape, each.actions, each.continuous) for each in (self, other))
        return own == theirs


class RandomPlay(NamedTuple):
    """Both tasks under a random policy. An expert's states would differ even under the true map."""

    source: Memory
    target: Memory
    source_actions: ActionSpace
    target_actions: ActionSpace

    @property
    def action_counts(self) -> tuple[int, int]:
        return action_size(self.source_actions), action_size(self.target_actions)

    def undelayed(self, delay: int) -> RandomPlay:
        return self._replace(target=self.target.undelayed(delay))


class RoughFit(NamedTuple):
    """The part of an alignment that needs no agent, and so ranks sources."""

    resemblance: float
    """From 0 to 1."""
    found: Any = None
    """Whatever the method's `align` goes on from."""
    random_state: Tensor | None = None
    """Torch's afterwards, so that going on from the fit equals making it again."""


@dataclass(frozen=True)
class SourceData:
    """An agent, and what is known of its own task."""

    agent: Agent
    dynamics: Model
    agent_memory: Memory
    random_memory: Memory
    rough_fit: RoughFit | None = field(default=None, kw_only=True)
    """To the target at hand, if ranking has made one."""

    @property
    def action_space(self) -> ActionSpace:
        return self.agent.action_space

    def facing(self, target_memory: Memory, actions: ActionSpace) -> Problem:
        """The problem of mapping a target with these actions, whose random play this is."""
        random = RandomPlay(
            self.random_memory, target_memory.without_flashes(), self.action_space, actions
        )
        return Problem(self.agent, self.dynamics, self.agent_memory, random)


@dataclass(frozen=True)
class Problem:
    """Of the target it holds play alone, and nothing of how the target was made."""

    agent: Agent
    dynamics: Model
    agent_memory: Memory
    """The agent's play in the source, which visits the states where its choices matter."""
    random: RandomPlay
    player: Player | None = None
    """More play, during training, for a method that `plays_in_training`."""
    rough_fit: RoughFit | None = None
    """During `align`, what `Method.rough_fit` gives, if that is known already."""
