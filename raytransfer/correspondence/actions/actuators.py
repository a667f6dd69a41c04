"""The action half of C(s, a), for Box actions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from raytransfer.tasks.actions import ActionSpace, Actuators

# An actuator whose gain is within this of 1, or a term this much below the largest, is not named.
NEGLIGIBLE = 0.15
MOST_PHRASES = 6


@dataclass(frozen=True)
class ActuatorMap:
    """A target action performs the source action `action @ matrix + offset`."""

    matrix: list[list[float]]
    offset: list[float]
    low: list[float]
    """The target's bounds, as is `high`."""
    high: list[float]
    middle: list[float]
    """Where an actuator that performs nothing is left."""

    @classmethod
    def of(cls, matrix: Tensor, offset: Tensor, space: ActionSpace) -> Self:
        """For a target whose actions are the Box `space`."""
        assert isinstance(space, Box)
        # JSON has no infinity.
        largest = float(np.finfo(np.float32).max)
        low, high = (
            end.ravel().clip(-largest, largest).tolist() for end in (space.low, space.high)
        )
        return cls(matrix.tolist(), offset.tolist(), low, high, Actuators(space).middle.tolist())

    def performed(self, actions: np.ndarray) -> np.ndarray:
        """The source's actions for a batch of the target's."""
        return (actions @ np.array(self.matrix) + self.offset).astype(np.float32)

    def module(self) -> nn.Module:
        return MappedActuators(self)

    def describe(self) -> list[str]:
        """Short phrases on what has changed; none for the identity."""
        matrix = np.array(self.matrix)
        strong = np.abs(matrix) > NEGLIGIBLE * np.abs(matrix).max()
        if strong.sum(axis=1).max() > 1:
            return [f"{np.count_nonzero(strong.sum(axis=1) > 1)} actuators are mixed"]
        phrases = []
        for actuator, row in enumerate(matrix):
            old = int(np.abs(row).argmax())
            factor = np.sign(row[old]) if abs(abs(row[old]) - 1) < NEGLIGIBLE else row[old]
            times = {1.0: "", -1.0: "-"}.get(factor, f"{factor:.2g} × ")
            if not strong[actuator].any():
                phrases.append(f"actuator {actuator} is new")
            elif times or old != actuator:
                phrases.append(f"actuator {actuator} is {times}actuator {old}")
        return phrases if len(phrases) <= MOST_PHRASES else [f"{len(phrases)} actuators changed"]


class MappedActuators(nn.Module):
    """From the source's actions to the target's that come nearest to performing them."""

    inverse: Tensor
    offset: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, actuators: ActuatorMap) -> None:
        super().__init__()
        inverse, middle = np.linalg.pinv(actuators.matrix, rcond=1e-3), np.array(actuators.middle)
        offset = middle - actuators.performed(middle) @ inverse
        buffers = {
            "inverse": inverse,
            "offset": offset,
            "low": actuators.low,
            "high": actuators.high,
        }
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32))

    def forward(self, actions: Tensor) -> Tensor:
        return torch.addmm(self.offset, actions, self.inverse).clamp(self.low, self.high)
