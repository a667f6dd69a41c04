"""A memory of vectors as flat tensors, for the networks that train on it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raytransfer.tasks.memory import Memory


class Transitions(NamedTuple):
    """States are (rows, sensors)."""

    states: Tensor
    actions: Tensor
    """A Box's values, or one-hot."""
    next_states: Tensor
    rewards: Tensor
    terminated: Tensor
    first: Tensor
    """Whether a row begins its trajectory."""

    @classmethod
    def of(cls, memory: Memory, actions: int) -> Transitions:
        """From the memory of a task with that many `actions`."""
        columns = (
            memory.frames[memory.states[:, 0]],
            action_codes(memory, actions),
            memory.frames[memory.next_states[:, 0]],
            memory.rewards,
            memory.terminated,
        )
        floats = (torch.tensor(each, dtype=torch.float32) for each in columns)
        return cls(*floats, torch.tensor(np.roll(memory.last, 1)))  # type: ignore[call-arg]

    @classmethod
    def joined(cls, *parts: Transitions) -> Transitions:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    @property
    def rows(self) -> int:
        return len(self.states)

    def at(self, rows: Tensor | slice) -> Transitions:
        return Transitions(*(column[rows] for column in self))

    def sample(self, count: int) -> Transitions:
        """Drawn with replacement, by torch's global generator."""
        return self.at(torch.randint(self.rows, (count,)))


def action_codes(memory: Memory, actions: int) -> np.ndarray:
    """(rows, actions): a Box's values, or one-hot."""
    return memory.actions if memory.continuous else np.eye(actions)[memory.actions]


def spread(values: Tensor) -> Tensor:
    """Each column's standard deviation, or 1 if it never changes."""
    return torch.where(values.amax(dim=0) > values.amin(dim=0), values.std(dim=0), 1)
