"""A flat, prioritised replay buffer of n-step transitions."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from raytransfer.tasks.memory import Memory

PRIORITY_EXPONENT = 0.6
CORRECTION_EXPONENT = 0.4
LEAST_ERROR = 1e-3


class Transitions(NamedTuple):
    """The target of a row is `returns + discounts * max Q(next_states)`."""

    states: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray
    next_states: np.ndarray


class Sample(NamedTuple):
    transitions: Transitions
    weights: np.ndarray
    """Partly undo the bias of drawing by priority; their mean is 1."""
    places: np.ndarray


def n_step_transitions(memory: Memory, n_step: int, discount: float) -> Transitions:
    """Look up to `n_step` ahead from each row, but not past the end of its trajectory."""
    ends = np.arange(len(memory))
    returns = memory.rewards.astype(np.float32)
    discounts = np.full(len(memory), discount, np.float32)
    for _ in range(n_step - 1):
        going = ~memory.last[ends]
        ends[going] += 1
        returns[going] += discounts[going] * memory.rewards[ends[going]]
        discounts[going] *= discount
    discounts[memory.terminated[ends]] = 0
    return Transitions(memory.states, memory.actions, returns, discounts, memory.next_states[ends])


class ReplayBuffer:
    """Two rings, of rows and of frames. A row leaves when it or its frames are overwritten.

    Rows are drawn by their priorities as of the last `add`: one running sum for each fragment
    costs less than a sum tree kept up for each update.
    """

    def __init__(self, capacity: int, n_step: int, discount: float, seed: int) -> None:
        self.capacity, self.n_step, self.discount = capacity, n_step, discount
        self._rng = np.random.default_rng(seed)
        self._frames = np.empty(0)
        self._rows: list[np.ndarray] = []
        # Counted since the start; the place in a ring is the count modulo its size.
        self._frames_added = self._rows_added = self._oldest_row = 0
        self._memory_starts: deque[tuple[int, int]] = deque()
        self._priorities = self._running_sum = np.empty(0)
        self._new_priority = 1.0

    def __len__(self) -> int:
        return self._rows_added - self._oldest_row

    @property
    def nbytes(self) -> int:
        return sum(
            a.nbytes for a in (self._frames, self._priorities, self._running_sum, *self._rows)
        )

    def add(self, memory: Memory) -> None:
        rows = n_step_transitions(memory, self.n_step, self.discount)
        if not self._rows:
            self._allocate(memory, rows)
        places = (self._frames_added + np.arange(len(memory.frames))) % len(self._frames)
        self._frames[places] = memory.frames
        rows = rows._replace(states=places[rows.states], next_states=places[rows.next_states])
        row_places = (self._rows_added + np.arange(len(memory))) % self.capacity
        for ring, column in zip(self._rows, rows, strict=True):
            ring[row_places] = column
        self._memory_starts.append((self._frames_added, self._rows_added))
        self._frames_added += len(memory.frames)
        self._rows_added += len(memory)
        while self._memory_starts[0][0] < self._frames_added - len(self._frames):
            self._memory_starts.popleft()
        oldest = max(self._memory_starts[0][1], self._rows_added - self.capacity)
        self._priorities[np.arange(self._oldest_row, oldest) % self.capacity] = 0
        self._priorities[row_places] = self._new_priority
        self._oldest_row = oldest
        self._running_sum = np.r_[0, self._priorities[: self._rows_added].cumsum()]

    def sample(self, count: int) -> Sample:
        sums = self._running_sum
        places = sums.searchsorted(self._rng.random(count) * sums[-1], side="right") - 1
        weights = (sums[places + 1] - sums[places]) ** -CORRECTION_EXPONENT
        rows = Transitions(*(ring[places] for ring in self._rows))
        rows = rows._replace(
            states=self._frames[rows.states], next_states=self._frames[rows.next_states]
        )
        return Sample(rows, (weights / weights.mean()).astype(np.float32), places)

    def prioritise(self, places: np.ndarray, td_errors: np.ndarray) -> None:
        priorities = (np.abs(td_errors) + LEAST_ERROR) ** PRIORITY_EXPONENT
        self._priorities[places] = priorities
        self._new_priority = float(priorities.max())

    def state(self) -> dict[str, Any]:
        """Everything, without copies, and without the frames that were never written."""
        return vars(self) | {
            "_rng": self._rng.bit_generator.state,
            "_memory_starts": list(self._memory_starts),
            "_frames": (len(self._frames), self._frames[: self._frames_added]),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state.pop("_rng")
        size, written = state.pop("_frames")
        self._frames = np.empty((size, *written.shape[1:]), written.dtype)
        self._frames[: len(written)] = written
        self._memory_starts = deque(state.pop("_memory_starts"))
        vars(self).update(state)

    def _allocate(self, memory: Memory, rows: Transitions) -> None:
        self.capacity = max(self.capacity, len(memory))
        self._priorities = np.zeros(self.capacity)
        # The first memory shows how many frames a step brings. Any memory of its length must fit.
        expected = self.capacity * len(memory.frames) // len(memory)
        size = max(expected, 3 * memory.states.size)
        self._frames = np.empty((size, *memory.frames.shape[1:]), memory.frames.dtype)
        self._rows = [np.zeros((self.capacity, *part.shape[1:]), part.dtype) for part in rows]
