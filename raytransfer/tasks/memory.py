"""Recorded transitions, with each frame of a frame stack stored once."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from raytransfer.tasks.environments import Step


@dataclass(frozen=True)
class Memory:
    """A row is a transition. Rows of one trajectory are consecutive, and `last` closes it."""

    frames: np.ndarray
    states: np.ndarray
    """(rows, planes) indices into `frames`, as is `next_states`."""
    next_states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    last: np.ndarray

    def __len__(self) -> int:
        return len(self.actions)

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def select(self, rows: np.ndarray) -> "Memory":
        """These rows alone, given in rising order."""
        chosen = {name: array[rows] for name, array in self.arrays().items() if name != "frames"}
        chosen["last"] |= np.diff(rows, append=-1) != 1
        return replace(self, **chosen)

    def returns(self, horizon: int) -> list[float]:
        """Of each trajectory's first `horizon` steps."""
        trajectories = np.split(self.rewards, np.flatnonzero(self.last[:-1]) + 1)
        # The end of the recording, not of an episode, closes the last one.
        if len(trajectories) > 1 and len(trajectories[-1]) < horizon and not self.terminated[-1]:
            trajectories.pop()
        return [float(rewards[:horizon].sum(dtype=float)) for rewards in trajectories]

    @property
    def episode_length(self) -> float:
        return len(self) / int(self.last.sum())

    @property
    def pixels(self) -> bool:
        return self.frames.ndim == 3

    @cached_property
    def stacked(self) -> bool:
        """Whether a state is a history: each step drops its oldest plane and adds one."""
        shifted = np.array_equal(self.states[:, 1:], self.next_states[:, :-1])
        return shifted and self.states.shape[1] > 1

    @cached_property
    def background(self) -> np.ndarray:
        """The median state, as float32."""
        sample = self.next_states[:: max(1, len(self) // 500)]
        planes = sample[:, -1:] if self.stacked else sample
        median = np.median(self.frames[planes], axis=0).astype(np.float32)
        return np.broadcast_to(median, (sample.shape[1], *median.shape[1:])).copy()

    def without_flashes(self) -> "Memory":
        """Drop rows with a frame far from all others, such as the blank padding after a reset.

        Few as they are, they would outweigh everything that moves.
        """
        if not self.pixels:
            return self
        flat = self.frames.reshape(len(self.frames), -1)
        brightness = flat.mean(axis=1, dtype=np.float32)[np.c_[self.states, self.next_states]]
        deviation = np.abs(brightness - np.median(brightness, axis=0)).max(axis=1)
        limit = 10 * np.quantile(deviation, 0.75) + 1
        return self.select(np.flatnonzero(deviation <= limit))


class Recorder:
    """Builds a Memory from the steps of a batch of environments."""

    def __init__(self, states: np.ndarray) -> None:
        self._frames: list[np.ndarray] = []
        self._frame_count = 0
        self._rows: list[tuple[np.ndarray, ...]] = []
        self._states, self._indices = states, self._store(states)

    def add(self, actions: np.ndarray, step: Step, states: np.ndarray) -> None:
        """Record `step`, after which the environments are in `states`."""
        is_stack = states.shape[1] > 1
        if is_stack and (step.next_states[:, :-1] == self._states[:, 1:]).all():
            next_indices = np.c_[self._indices[:, 1:], self._store(step.next_states[:, -1:])]
        else:
            next_indices = self._store(step.next_states)
        rewards = step.rewards.astype(np.float32)
        self._rows.append(
            (self._indices, next_indices, actions, rewards, step.terminated, step.ended)
        )
        self._states, self._indices = states, next_indices.copy()
        if np.count_nonzero(step.ended):
            self._indices[step.ended] = self._store(states[step.ended])

    def finish(self) -> Memory:
        columns = [np.stack(column, axis=1) for column in zip(*self._rows, strict=True)]
        columns[-1][:, -1] = True
        rows = (column.reshape(-1, *column.shape[2:]) for column in columns)
        return Memory(np.concatenate(self._frames), *rows)

    def _store(self, states: np.ndarray) -> np.ndarray:
        self._frames.append(states.copy().reshape(-1, *states.shape[2:]))
        start, self._frame_count = self._frame_count, self._frame_count + len(self._frames[-1])
        return np.arange(start, self._frame_count, dtype=np.int32).reshape(states.shape[:2])
