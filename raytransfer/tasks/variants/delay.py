"""Observations that arrive late."""

from collections import deque
from typing import Annotated

import numpy as np
from pydantic import Field

from raytransfer.tasks.variants.parts import Change, Spaces


def delay(spaces: Spaces, steps: Annotated[int, Field(ge=0, le=100)]) -> Change:
    return Change(delay=steps)


class DelayLine:
    """Holds each stream's states back. An episode's first state is repeated until more arrive."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._waiting: deque[np.ndarray] = deque()
        self.due = np.empty(0)
        """What the last `push` would have given if no episode had begun."""

    def push(self, states: np.ndarray, begun: np.ndarray | None) -> np.ndarray:
        """The states that arrive now. `begun` marks the streams whose `states` are first ones."""
        if not self._waiting:
            self._waiting.extend([states] * self._steps)
        self._waiting.append(states)
        self.due = self._waiting[0]
        if begun is not None:
            is_first = begun.reshape(-1, *[1] * (states.ndim - 1))
            self._waiting = deque(np.where(is_first, states, each) for each in self._waiting)
        return self._waiting.popleft()
