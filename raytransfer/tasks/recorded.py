"""Transitions that the user recorded, in place of random play in a live target."""

import zlib
from io import BytesIO
from zipfile import BadZipFile

import gymnasium as gym
import numpy as np

from raytransfer.config.schema import MOST_MEMORY_STEPS, TargetConfig
from raytransfer.errors import InputError
from raytransfer.runs.storage import place
from raytransfer.tasks.environments import Step, Task
from raytransfer.tasks.memory import Memory, Recorder
from raytransfer.tasks.observations import Layout

LEAST_STEPS = 100
# Each column, with the names that common datasets give it.
COLUMNS = {
    "observations": ("obs", "states"),
    "actions": ("acts",),
    "next_observations": ("next_obs", "next_states"),
    "rewards": ("rews",),
    "terminated": ("terminations", "terminals", "dones"),
    "truncated": ("truncations", "timeouts"),
}
REQUIRED = ("observations", "actions", "next_observations")


class RecordedTask(Task):
    """A target that is known only by its transitions, and cannot be played."""

    live = False

    def __init__(self, config: TargetConfig) -> None:
        self._file = str(config.transitions)
        super().__init__(config)

    def __str__(self) -> str:
        return self._file

    def make_env(self) -> gym.Env:
        raise InputError(f"{self} cannot be played: the target has no env")

    def _spaces(self) -> tuple[gym.Space, gym.Space]:
        columns = _read(self._file)
        seen, actions = columns["observations"], columns["actions"]
        # Only a frame's bounds matter.
        top = 255 if seen.dtype == np.uint8 or seen.max() > 1 else 1
        space = gym.spaces.Box(min(float(seen.min()), 0), top, seen.shape[1:], np.float64)
        first = min(int(actions.min()), 0)
        return space, gym.spaces.Discrete(int(actions.max()) + 1 - first, start=first)


def recorded_memory(file: str, task: Task) -> Memory:
    columns = _read(file)
    actions = columns["actions"].astype(np.int64) - task.first_action
    if not np.array_equal(np.unique(actions), np.arange(task.actions)):
        last = task.first_action + task.actions - 1
        raise InputError(f"{file} should hold each action from {task.first_action} to {last}")
    states, after = (_states(file, task.layout, columns[name]) for name in REQUIRED[::2])
    following = np.roll(states, -1, axis=0)
    terminated = columns["terminated"].astype(bool)
    ended = terminated | columns["truncated"].astype(bool)
    ended |= (after != following).reshape(len(after), -1).any(axis=1)
    recorder = Recorder(states[:1])
    for row in np.arange(len(actions))[:, None]:
        step = Step(columns["rewards"][row], terminated[row], ended[row], after[row])
        recorder.add(actions[row], step, following[row])
    return recorder.finish()


def _states(file: str, layout: Layout, observations: np.ndarray) -> np.ndarray:
    try:
        return layout.states(observations)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _read(file: str) -> dict[str, np.ndarray]:
    try:
        archive = np.load(BytesIO(place(file).read_bytes()), allow_pickle=False)
        arrays = {name.lower(): archive[name] for name in getattr(archive, "files", ())}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {file} as a .npz of plain arrays: {error}") from None
    columns = {}
    for name, others in COLUMNS.items():
        given = [each for each in (name, *others) if each in arrays]
        if given:
            columns[name] = arrays[given[0]]
        elif name in REQUIRED:
            raise InputError(f"{file} has no {name}; it holds {', '.join(arrays) or 'no names'}")
    steps = columns["actions"].size
    if not LEAST_STEPS <= steps <= MOST_MEMORY_STEPS:
        limits = f"{LEAST_STEPS} to {MOST_MEMORY_STEPS:,}"
        raise InputError(f"{file} has {steps:,} actions, and should have {limits}, one a row")
    for name in COLUMNS:
        column = columns.setdefault(name, np.zeros(steps))
        is_flat = "observations" not in name
        if column.shape[:1] != (steps,) or (is_flat and column.size != steps):
            raise InputError(f"{file} has {steps:,} actions, and {name} of shape {column.shape}")
        if column.dtype.kind not in "biuf" or not np.isfinite(column).all():
            raise InputError(f"{file}: {name} should hold finite numbers")
        columns[name] = column.reshape(steps) if is_flat else column
    if (columns["actions"] % 1).any():
        raise InputError(f"{file}: actions should be whole numbers")
    return columns
