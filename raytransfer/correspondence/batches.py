"""Rows of a memory as float tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raytransfer.tasks.memory import Memory

CPU = torch.device("cpu")


class Batch(NamedTuple):
    """Transitions. States are (batch, *state_shape), and actions (batch,)."""

    states: Tensor
    actions: Tensor
    next_states: Tensor


def gather(memory: Memory, rows: np.ndarray, device: torch.device = CPU) -> Batch:
    """The transitions at these `rows` of `memory`."""
    states = _stacked(memory, memory.states[rows], device)
    next_states = _stacked(memory, memory.next_states[rows], device)
    return Batch(states, torch.from_numpy(memory.actions[rows]).to(device), next_states)


def sample(
    memory: Memory, count: int, rng: np.random.Generator, device: torch.device = CPU
) -> Batch:
    """`count` transitions, drawn with replacement."""
    return gather(memory, rng.integers(len(memory), size=count), device)


def sample_states(
    memory: Memory, count: int, rng: np.random.Generator, device: torch.device = CPU
) -> Tensor:
    """The states that `sample` would give, at half the cost."""
    return _stacked(memory, memory.states[rng.integers(len(memory), size=count)], device)


def _stacked(memory: Memory, indices: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(memory.frames[indices]).to(device).float()
