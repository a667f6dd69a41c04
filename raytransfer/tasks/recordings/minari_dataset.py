"""A Minari dataset's first episodes, end to end, as if they were the arrays of a .npz file."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from io import BytesIO
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from raytransfer.config.schema import MOST_MEMORY_STEPS
from raytransfer.runs.archives import Header
from raytransfer.tasks.recordings.minari_files import Episode, Files, explained

JPEG_START = b"\xff\xd8\xff"


class MinariDataset:
    """It has the methods of `Archive`. Each episode has one more observation than steps.

    A Dict or Tuple observation is a row of its parts' values. They are in the order of `wanted`,
    the task's space, if that has parts too.
    """

    names = ("observations", "actions", "rewards", "terminations", "truncations")

    def __init__(self, files: Files, name: str, wanted: gym.Space | None) -> None:
        self.name = name
        self._episodes: list[tuple[Callable[[], Episode], int]] = []
        with explained(name):
            has_parts = isinstance(wanted, gym.spaces.Dict | gym.spaces.Tuple)
            self.observation_space = wanted if has_parts else files.space("observation_space")
            self.action_space = files.space("action_space")
            room = MOST_MEMORY_STEPS
            for read in files.episodes:
                if steps := min(len(read()["rewards"]), room):
                    self._episodes.append((read, steps))
                if not (room := room - steps):
                    break
            if not self._episodes:
                raise ValueError("it has no episodes")
            self._steps = MOST_MEMORY_STEPS - room

    def header(self, name: str) -> Header:
        with explained(self.name):
            parts = self._parts(self._episodes[0][0](), name)
            shape = self._row_shape(parts, name)
            dtype = np.result_type(*(part.dtype for part in parts))
        rows = self._steps + (len(self._episodes) if name == "observations" else 0)
        return Header((rows, *shape), dtype, fortran_order=False, offset=0)

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        arrays = {
            name: np.concatenate([*self.chunks(name, 1, self._steps, self._steps)])
            for name in names
        }
        # An episode ends at its last step and only there, whatever its flags say.
        is_last = np.zeros(self._steps, bool)
        is_last[np.cumsum([steps for _, steps in self._episodes]) - 1] = True
        if "terminations" in arrays:
            arrays["terminations"] = is_last & (arrays["terminations"].ravel() != 0)
        if "truncations" in arrays:
            arrays["truncations"] = is_last
        return arrays

    def chunks(self, name: str, axes: int, rows: int, at_once: int) -> Iterator[np.ndarray]:
        """The first `rows` rows, at most `at_once` at a time."""
        shape = self.header(name).shape[1:]
        for number, (read, steps) in enumerate(self._episodes):
            if not (length := min(steps + 1 if name == "observations" else steps, rows)):
                return
            rows -= length
            with explained(self.name):
                parts = self._parts(read(), name)
                if self._row_shape(parts, name) != shape or min(map(len, parts)) < length:
                    raise ValueError(f"episode {number} has too few {name}, or of another shape")
                for first in range(0, length, at_once):
                    count = min(at_once, length - first)
                    flat = [part[first : first + count].reshape(count, -1) for part in parts]
                    yield np.hstack(flat).reshape(count, *shape)

    def _parts(self, episode: Episode, name: str) -> list[Any]:
        space = self.observation_space if name == "observations" else None
        return [
            _Jpegs(each) if _holds_jpegs(each) else each for each in _leaves(episode[name], space)
        ]

    def _row_shape(self, parts: list[Any], name: str) -> tuple[int, ...]:
        size = sum(math.prod(part.shape[1:]) for part in parts)
        space = self.observation_space if name == "observations" else None
        # Arrow stores each row flat.
        if isinstance(space, gym.spaces.Box) and math.prod(space.shape) == size:
            return space.shape
        return tuple(parts[0].shape[1:]) if len(parts) == 1 else (size,)


def _leaves(column: Any, space: gym.Space | None) -> list[Any]:
    """The arrays within a column, in the order in which Gymnasium flattens `space`."""
    if not isinstance(column, Mapping):
        return [column]
    # HDF5 names a Tuple's parts _index_0 and so on, and Arrow just numbers them.
    parts = {key.removeprefix("_index_"): column[key] for key in column}
    within: dict[str, gym.Space | None]
    if isinstance(space, gym.spaces.Dict):
        within = dict(space.items())
    elif isinstance(space, gym.spaces.Tuple):
        within = {str(index): part for index, part in enumerate(space)}
    else:
        within = dict.fromkeys(sorted(parts, key=int if all(map(str.isdigit, parts)) else str))
    return [leaf for key, part in within.items() for leaf in _leaves(parts[key], part)]


def _holds_jpegs(column: Any) -> bool:
    if column.dtype.kind == "O":
        return bytes(column[0][:3]) == JPEG_START
    return column.dtype == np.uint8 and column.ndim == 2 and bytes(column[0, :3]) == JPEG_START


class _Jpegs:
    """A column of compressed frames, as an array of them."""

    dtype = np.dtype(np.uint8)

    def __init__(self, column: Any) -> None:
        self._column = column
        self.shape = (len(column), *self[:1].shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        files = (BytesIO(bytes(row)) for row in self._column[rows])
        return np.stack([np.asarray(Image.open(file, formats=["JPEG"])) for file in files])
