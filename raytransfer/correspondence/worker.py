"""A training loop's place among those that run together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from raytransfer.correspondence.batches import CPU


@dataclass(frozen=True)
class Worker:
    """One of several copies of the loop, which stay equal by averaging their tensors in place."""

    rank: int = 0
    device: torch.device = CPU
    average: Callable[[list[Tensor]], None] = lambda tensors: None
    share: Callable[[Any], Any] = lambda value: value
    """Gives every copy the first one's value."""
