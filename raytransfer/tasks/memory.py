"""Recorded transitions, with each frame of a frame stack stored once."""

from collections.abc import Sequence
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
    """(rows,) numbers of Discrete actions, or (rows, actuators) float32 Box actions as taken."""
    rewards: np.ndarray
    terminated: np.ndarray
    last: np.ndarray

    def __len__(self) -> int:
        return len(self.actions)

    @classmethod
    def joined(cls, memories: Sequence[Memory]) -> Memory:
        """The rows of memories of one task, in turn."""
        starts = np.cumsum([0, *(len(memory.frames) for memory in memories[:-1])]).tolist()
        parts = [
            replace(each, states=each.states + start, next_states=each.next_states + start).arrays()
            for each, start in zip(memories, starts, strict=True)
        ]
        return cls(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def select(self, rows: np.ndarray) -> Memory:
        """These rows alone, given in rising order."""
        chosen = {name: array[rows] for name, array in self.arrays().items() if name != "frames"}
        chosen["last"] |= np.diff(rows, append=-1) != 1
        return replace(self, **chosen)

    def ages(self) -> np.ndarray:
        """For each row, how many rows of its trajectory come before it."""
        rows = np.arange(len(self))
        return rows - np.maximum.accumulate(np.where(np.roll(self.last, 1), rows, 0))

    def undelayed(self, delay: int) -> Memory:
        """With each action moved `delay` rows on, to the step in which its effect is seen."""
        if not delay:
            return self
        moved = replace(self, actions=np.roll(self.actions, delay, axis=0))
        return moved.select(np.flatnonzero(self.ages() >= delay))

    def returns(self, horizon: int) -> list[float]:
        """Of each trajectory's first `horizon` steps."""
        trajectories = np.split(self.rewards, np.flatnonzero(self.last[:-1]) + 1)
        # The end of the recording, not of an episode, closes the last one.
        if len(trajectories) > 1 and len(trajectories[-1]) < horizon and not self.terminated[-1]:
            trajectories.pop()
        return [float(rewards[:horizon].sum(dtype=float)) for rewards in trajectories]

    def expected_return(self, horizon: int) -> float:
        """Of an episode of at most `horizon` steps, estimated from play whose episodes were cut."""
        terminations = np.count_nonzero(self.terminated)
        length = min(len(self) / terminations, horizon) if terminations else horizon
        return float(self.rewards.mean(dtype=float) * length)

    @property
    def continuous(self) -> bool:
        """Whether its actions are a Box's."""
        return self.actions.ndim == 2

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

    def without_flashes(self) -> Memory:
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
        rewards, terminated, ended, next_states = step
        is_stack = states.shape[1] > 1
        if is_stack and (next_states[:, :-1] == self._states[:, 1:]).all():
            next_indices = np.c_[self._indices[:, 1:], self._store(next_states[:, -1:])]
        else:
            next_indices = self._store(next_states)
        self._rows.append((self._indices, next_indices, actions, rewards, terminated, ended))
        self._states, self._indices = states, next_indices
        if np.count_nonzero(ended):
            self._indices = next_indices.copy()
            self._indices[ended] = self._store(states[ended])

    def finish(self) -> Memory:
        steps = len(self._rows)
        states, next_states, actions, rewards, terminated, last = (
            _by_environment(np.concatenate(column), steps)
            for column in zip(*self._rows, strict=True)
        )
        last[steps - 1 :: steps] = True
        frames = np.concatenate(self._frames)
        return Memory(
            frames, states, next_states, actions, rewards.astype(np.float32), terminated, last
        )

    def _store(self, states: np.ndarray) -> np.ndarray:
        count, planes, *plane = states.shape
        self._frames.append(states.reshape(-1, *plane).copy())
        start, self._frame_count = self._frame_count, self._frame_count + count * planes
        return np.arange(start, self._frame_count, dtype=np.int32).reshape(count, planes)


def _by_environment(rows: np.ndarray, steps: int) -> np.ndarray:
    """From rows in the order of their steps."""
    return rows.reshape(steps, -1, *rows.shape[1:]).swapaxes(0, 1).reshape(rows.shape)
