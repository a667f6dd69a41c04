"""Rows of a memory as float tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from raytransfer.tasks.memory import Memory

CPU = torch.device("cpu")


class Batch(NamedTuple):
    states: Tensor
    actions: Tensor
    next_states: Tensor


def gather(memory: Memory, rows: np.ndarray, device: torch.device = CPU) -> Batch:
    states, next_states = (
        torch.from_numpy(memory.frames[indices[rows]]).to(device).float()
        for indices in (memory.states, memory.next_states)
    )
    return Batch(states, torch.from_numpy(memory.actions[rows]).to(device), next_states)


def sample(
    memory: Memory, count: int, rng: np.random.Generator, device: torch.device = CPU
) -> Batch:
    return gather(memory, rng.integers(len(memory), size=count), device)
