"""The arrays of a recording: their names, their shapes, and the small ones' values."""

import math
from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from raytransfer.config.schema import MOST_MEMORY_STEPS
from raytransfer.errors import InputError
from raytransfer.runs.archives import Archive
from raytransfer.tasks.actions import ActionSpace, action_size
from raytransfer.tasks.recordings.minari_dataset import MinariDataset

LEAST_STEPS = 100
# Of a replay buffer, whose unfilled rows are not steps.
MOST_ROWS = 5_000_000
MOST_OBSERVATION_VALUES = 1 << 23
MOST_ACTION_VALUES = 1 << 28
CHUNK_VALUES = 1 << 21
# Each column, with the names that common libraries give it.
NAMES = {
    "observations": ("obs", "states"),
    "actions": ("acts",),
    "next_observations": ("next_obs", "new_obs", "next_states"),
    "rewards": ("rews",),
    "terminated": ("terminations", "terminateds", "terminals"),
    "truncated": ("truncations", "truncateds", "timeouts"),
    "dones": ("done",),
}
ENDS = ("terminated", "truncated", "dones")


class Columns:
    """A row for each step of each environment. Observations stay packed until `chunks`.

    Without an `action_space`, actions are a Box's if any is not a whole number.
    """

    def __init__(self, archive: Archive | MinariDataset, action_space: ActionSpace | None) -> None:
        self._archive, self.file = archive, archive.name
        self.dataset = archive if isinstance(archive, MinariDataset) else None
        self._names = self._find_names()
        self._headers = {column: archive.header(name) for column, name in self._names.items()}
        for column, header in self._headers.items():
            if header.dtype.kind not in "biuf":
                raise InputError(f"{self.file}: {column} should hold finite numbers")
        shape = self._headers["actions"].shape
        actuators = self._actuators(action_space)
        self.continuous = actuators is not None
        self._leading = self._leading_axes(actuators or 1)
        self.rows = math.prod(self._leading)
        if not LEAST_STEPS <= self.rows <= MOST_ROWS:
            raise self.wrong_length(self.rows)
        if math.prod(shape) > MOST_ACTION_VALUES:
            raise InputError(f"{self.file} has actions of shape {shape}, which is too large")
        self.envs = self.rows // shape[0]
        self.actions = self._read("actions")
        """(rows,) or, for a Box, (rows, actuators); as they were saved."""
        if actuators:
            self.actions = self.actions.reshape(self.rows, actuators)
        else:
            self._check_discrete_actions()
        self.rewards = self._numbers("rewards")
        terminated, truncated, dones = (self._numbers(column) != 0 for column in ENDS)
        self.ended = terminated | truncated | dones
        self.terminated = terminated if self.has("terminated") else dones & ~truncated
        self._check_observations()

    def has(self, column: str) -> bool:
        return column in self._names

    @property
    def marks_all_ends(self) -> bool:
        """Whether it says where episodes were cut short, as well as where they terminated."""
        return sum(map(self.has, ENDS)) > 1

    @property
    def is_replay_buffer(self) -> bool:
        """Whether it has the names and axes of one of Stable-Baselines3's."""
        names = {name.lower() for name in self._names.values()}
        return {"dones", "timeouts"} <= names and len(self._leading) == 2

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self._headers["observations"].shape[len(self._leading) :]

    @property
    def observation_dtype(self) -> np.dtype:
        return self._headers["observations"].dtype

    @property
    def observation_rows(self) -> int:
        return math.prod(self._headers["observations"].shape[: len(self._leading)])

    def chunks(self, column: str, rows: int, values: int = 0) -> Iterator[np.ndarray]:
        """The first `rows` observations of `column`, each of which will grow to `values` values."""
        at_once = max(1, CHUNK_VALUES // max(values, math.prod(self.observation_shape)))
        for chunk in self._archive.chunks(self._names[column], len(self._leading), rows, at_once):
            yield self._finite(chunk, column)

    def sample(self) -> np.ndarray:
        """The first few observations."""
        return next(self.chunks("observations", self.observation_rows))

    def wrong_length(self, steps: int) -> InputError:
        limits = f"{LEAST_STEPS} to {MOST_MEMORY_STEPS:,}"
        return InputError(f"{self.file} has {steps:,} steps, and should have {limits}")

    def _find_names(self) -> dict[str, str]:
        saved = {name.lower(): name for name in self._archive.names}
        names = {}
        for column, others in NAMES.items():
            if given := [saved[name] for name in (column, *others) if name in saved]:
                names[column] = given[0]
            elif column in ("observations", "actions"):
                held = ", ".join(list(saved)[:20]) or "no arrays"
                raise InputError(f"{self.file} has no {column}; it holds {held}")
        return names

    def _actuators(self, space: ActionSpace | None) -> int | None:
        """The numbers in one action, or None for Discrete actions."""
        shape, dtype = self._headers["actions"][:2]
        if isinstance(space, gym.spaces.Box):
            if dtype.kind != "f" and np.dtype(space.dtype).kind == "f":
                raise InputError(f"{self.file} has Discrete actions, and the task has {space}")
            return action_size(space)
        if space or dtype.kind != "f" or not (shape and 0 < math.prod(shape) <= MOST_ACTION_VALUES):
            return None
        rows = min(shape[0], max(1, CHUNK_VALUES // math.prod(shape[1:])))
        first = next(self._archive.chunks(self._names["actions"], 1, rows, rows))
        if not (self._finite(first, "actions") % 1).any():
            return None
        # A column with one number a step says whether the second axis is of environments.
        per_step = [self._headers[each].shape for each in ("rewards", *ENDS) if self.has(each)]
        if len(shape) == 2 and per_step and per_step[0] == shape:
            return 1
        has_env_axis = len(shape) > 2 and (not per_step or per_step[0][:2] == shape[:2])
        return math.prod(shape[2:] if has_env_axis else shape[1:])

    def _leading_axes(self, numbers: int) -> tuple[int, ...]:
        """(steps,) or (steps, environments), for actions of so many `numbers` each."""
        shape = self._headers["actions"].shape
        # Stable-Baselines3 keeps actions as (steps, environments, numbers).
        has_env_axis = (len(shape) > 2 or math.prod(shape[1:]) > numbers) and not self.dataset
        if has_env_axis and math.prod(shape[2:]) == numbers:
            return shape[:2]
        if math.prod(shape[1:]) != numbers:
            each = f"{numbers} numbers" if numbers > 1 else "one number"
            raise InputError(f"{self.file} has actions of shape {shape}; each must be {each}")
        return shape[:1]

    def _check_discrete_actions(self) -> None:
        if (self.actions % 1).any():
            raise InputError(f"{self.file}: actions should be whole numbers")
        if self.envs > 1 and (np.count_nonzero(self.actions.reshape(-1, self.envs), 1) == 1).all():
            raise InputError(f"{self.file} has one-hot actions; save their argmax")

    def _numbers(self, column: str) -> np.ndarray:
        if not self.has(column):
            return np.zeros(self.rows)
        shape = self._headers[column].shape
        if shape[:1] != self._leading[:1] or math.prod(shape) != self.rows:
            raise self._wrong_shape(column)
        return self._read(column)

    def _read(self, column: str) -> np.ndarray:
        name = self._names[column]
        return self._finite(self._archive.read([name])[name].ravel(), column)

    def _finite(self, values: np.ndarray, column: str) -> np.ndarray:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise InputError(f"{self.file}: {column} should hold finite numbers")
        return values

    def _check_observations(self) -> None:
        shape, (steps, *envs) = self._headers["observations"].shape, self._leading
        if not shape or list(shape[1 : len(self._leading)]) != envs:
            raise self._wrong_shape("observations")
        if not 0 < math.prod(self.observation_shape) <= MOST_OBSERVATION_VALUES:
            raise InputError(
                f"{self.file} has observations of shape {self.observation_shape}; each may hold "
                f"1 to {MOST_OBSERVATION_VALUES:,} values"
            )
        if self.has("next_observations"):
            if shape[0] != steps:
                raise self._wrong_shape("observations")
            if (others := self._headers["next_observations"].shape) != shape:
                raise InputError(
                    f"{self.file} has observations of shape {shape}, and next_observations of "
                    f"shape {others}"
                )
            return
        episodes = 1 if self.envs > 1 else 1 + self.ended[:-1].sum()
        if shape[0] - steps not in (1, episodes):
            raise InputError(
                f"{self.file} has no next_observations; without them it needs one observation "
                f"more than its {steps:,} actions, or one more for each episode, not {shape[0]:,}"
            )
        if not any(map(self.has, ENDS)):
            raise InputError(
                f"{self.file} has no next_observations, so it needs terminated and truncated to "
                "say where episodes end"
            )

    def _wrong_shape(self, column: str) -> InputError:
        actions, shape = self._headers["actions"].shape, self._headers[column].shape
        return InputError(
            f"{self.file} has actions of shape {actions}, and {column} of shape {shape}"
        )
