"""A recording's steps, read a chunk at a time with each distinct plane kept once.

200,000 Atari steps unpack to 11 GB of frame stacks, of which 1.4 GB are distinct frames.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from raytransfer.config.schema import MOST_MEMORY_STEPS
from raytransfer.errors import InputError
from raytransfer.tasks.environments import Task
from raytransfer.tasks.recordings.columns import LEAST_STEPS, Columns
from raytransfer.tasks.recordings.conversion import Conversion

# Of `observations`: frames as bytes, and vectors as floats.
MOST_FRAME_GIB, MOST_VECTOR_GIB = 6, 1
# A file whose observations are all the same for this long is refused unread.
MOST_UNCHANGED_BYTES = 128 << 20
# Where a state is all zeros, real steps can look unfilled, but not more than this many in a row.
MOST_BLANK_STEPS = 16
BLANK = -1


class Planes:
    """Numbers the distinct planes of a task's states."""

    def __init__(self, task: Task) -> None:
        self.per_state, *self._shape = task.layout.state_shape
        self._dtype = np.dtype(np.uint8 if task.layout.pixels else np.float32)
        self._bytes = math.prod(self._shape) * self._dtype.itemsize
        self._numbers: dict[bytes, int] = defaultdict(count().__next__)

    def add(self, states: np.ndarray) -> np.ndarray:
        """The numbers of a batch of states' planes, (batch, planes)."""
        # Adding zero turns -0.0 into 0.0.
        planes = np.ascontiguousarray(states + 0).ravel().view(f"V{self._bytes}").tolist()
        numbers = np.fromiter(map(self._numbers.__getitem__, planes), np.int32)
        return numbers.reshape(-1, self.per_state)

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        planes = list(self._numbers)
        content = bytearray().join(map(planes.__getitem__, numbers.ravel().tolist()))
        return np.frombuffer(content, self._dtype).reshape(*numbers.shape, *self._shape)


@dataclass(frozen=True)
class Steps:
    """In the order of the file's rows."""

    planes: Planes
    before: np.ndarray
    """(rows, planes) numbers in `planes`, as is `after`."""
    after: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray

    def __len__(self) -> int:
        return len(self.actions)

    @cached_property
    def states(self) -> np.ndarray:
        """(2, rows): a number for each distinct state, before the step and after it."""
        both = np.r_[self.before, self.after]
        return np.unique(both, axis=0, return_inverse=True)[1].reshape(2, -1)


def read_steps(columns: Columns, task: Task) -> Steps:
    """Every step, without the unfilled rows at the end of a replay buffer."""
    convert, planes = Conversion(columns, task), Planes(task)
    # Unfilled rows are zero throughout, so they begin after the last row with anything in it.
    acted = columns.actions.reshape(columns.rows, -1).any(axis=1)
    used = np.flatnonzero(acted | (columns.rewards != 0) | columns.ended)
    used_rows = int(used.max(initial=-1)) + 1
    margin = (MOST_BLANK_STEPS + 1) * columns.envs
    for rows in (min(used_rows + 4 * margin, columns.rows), columns.rows):
        _check_size(columns, task, used_rows, rows)
        before, after = _observations(columns, rows, convert, planes, task)
        is_blank = (before[:, 0] == BLANK) & (after[:, 0] == BLANK)
        if rows == columns.rows or is_blank[-margin:].all():
            break
    filled = max(used_rows, int(np.flatnonzero(~is_blank).max(initial=-1)) + 1)
    if rows - filled < margin and (before[:filled] == BLANK).any():
        filled = rows
    if not LEAST_STEPS <= filled <= MOST_MEMORY_STEPS:
        raise columns.wrong_length(filled)
    before, after = before[:filled], after[:filled]
    if (before == BLANK).any() or (after == BLANK).any():
        zeros = planes.add(convert(np.zeros((1, *columns.observation_shape), np.uint8)))
        before, after = (np.where(each == BLANK, zeros, each) for each in (before, after))
    if (before == after).all():
        raise _unchanging(columns)
    flat = (columns.actions, columns.rewards, columns.terminated, columns.ended)
    return Steps(planes, before, after, *(column[:filled] for column in flat))


def _check_size(columns: Columns, task: Task, steps: int, rows: int) -> None:
    if steps > MOST_MEMORY_STEPS:
        raise columns.wrong_length(steps)
    size, most = rows * math.prod(task.layout.state_shape) / 2**30, MOST_FRAME_GIB
    if not task.layout.pixels:
        size, most = size * 4, MOST_VECTOR_GIB
    if size > most:
        raise InputError(
            f"{columns.file} has {size:.1f} GiB of observations, and the most is {most} GiB; "
            "record fewer steps"
        )


def _observations(
    columns: Columns, rows: int, convert: Conversion, planes: Planes, task: Task
) -> tuple[np.ndarray, np.ndarray]:
    """The planes before and after each of the first `rows` steps.

    Observations of zeros are BLANK for now: unfilled rows may lie outside the task's space.
    """

    def numbered(column: str, rows: int) -> np.ndarray:
        parts, unpacked, has_changed = [], 0, False
        for chunk in columns.chunks(column, rows, math.prod(task.layout.state_shape)):
            parts.append(numbers := np.full((len(chunk), planes.per_state), BLANK, np.int32))
            if (filled := chunk.reshape(len(chunk), -1).any(axis=1)).any():
                numbers[filled] = planes.add(convert(chunk[filled]))
            unpacked += chunk.nbytes
            has_changed = has_changed or bool((numbers != parts[0][0]).any())
            if unpacked > MOST_UNCHANGED_BYTES and not has_changed:
                raise _unchanging(columns)
        return np.concatenate(parts)

    if columns.has("next_observations"):
        return numbered("observations", rows), numbered("next_observations", rows)
    places = np.arange(rows)
    if columns.observation_rows > columns.rows + columns.envs:
        # Each episode has its last observation too.
        places[1:] += np.cumsum(columns.ended[: rows - 1])
    seen = numbered("observations", int(places[-1]) + columns.envs + 1)
    return seen[places], seen[places + columns.envs]


def _unchanging(columns: Columns) -> InputError:
    return InputError(
        f"the observations in {columns.file} never change; if the environment reuses its array, "
        "copy each observation as you record it"
    )
