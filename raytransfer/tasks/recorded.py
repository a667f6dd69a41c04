"""Transitions that the user recorded, in place of random play in a live target."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import gymnasium as gym
import numpy as np

from raytransfer.config.schema import TargetConfig
from raytransfer.errors import InputError
from raytransfer.runs.archives import open_archive
from raytransfer.runs.storage import place
from raytransfer.tasks.actions import checked_actions
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.observations import Layout
from raytransfer.tasks.recordings.actions import as_taken, missing_actions, recorded_action_space
from raytransfer.tasks.recordings.columns import Columns
from raytransfer.tasks.recordings.conversion import recorded_space
from raytransfer.tasks.recordings.minari_dataset import MinariDataset
from raytransfer.tasks.recordings.minari_files import is_minari, open_files
from raytransfer.tasks.recordings.resets import refuse_unmarked_resets, resets_are_rows
from raytransfer.tasks.recordings.steps import Steps, read_steps
from raytransfer.tasks.recordings.trajectories import NONE, in_order, link


class RecordedTask(Task):
    """A target that is known only by its transitions, and cannot be played."""

    live = False

    def __init__(self, config: TargetConfig, layout: Layout | None = None) -> None:
        self._file = str(config.transitions)
        super().__init__(config, layout)

    def __str__(self) -> str:
        return self._file

    def make_env(self) -> gym.Env:
        raise InputError(f"{self} cannot be played: the target has no env")

    def _spaces(self) -> tuple[gym.Space, gym.Space]:
        with _opened(self._file) as columns:
            dataset = columns.dataset
            observations = dataset.observation_space if dataset else None
            actions = dataset.action_space if dataset else None
            return (
                recorded_space(columns) if observations is None else observations,
                recorded_action_space(columns) if actions is None else actions,
            )

    def _samples(self) -> np.ndarray:
        with _opened(self._file) as columns:
            return columns.sample()


def recorded_memory(file: str, task: Task) -> Memory:
    """The steps in a .npz file or a Minari dataset, as if played in `task` episode by episode."""
    with _opened(file, task) as columns:
        # Before unpacking any frames. An unfilled row's action is 0, whatever the task's are.
        if not task.continuous:
            _check_every_action(columns.actions, task, file)
        steps = read_steps(columns, task)
    if columns.dataset:
        memory, lacks_last_steps = _memory(steps, np.arange(len(steps)), steps.ended), False
    else:
        memory, lacks_last_steps = _rebuilt(steps, columns, task)
    if isinstance(space := task.action_space, gym.spaces.Box):
        actions = as_taken(memory.actions, space, file, task.live and columns.is_replay_buffer)
    else:
        actions = memory.actions.astype(np.int64) - task.first_action
        if not np.array_equal(np.unique(actions), np.arange(task.actions)):
            raise missing_actions(file, task.first_action, task.actions)
    memory = replace(memory, actions=actions)
    if columns.has("dones") and not columns.marks_all_ends and task.live and not task.atari:
        return _without_timeouts(memory, task, lost_steps=1 if lacks_last_steps else 0)
    return memory


@contextmanager
def _opened(file: str, task: Task | None = None) -> Iterator[Columns]:
    path, actions = place(file), task.action_space if task else None
    if not is_minari(path):
        with open_archive(path) as archive:
            yield Columns(archive, actions)
        return
    with open_files(path) as files:
        dataset = MinariDataset(files, str(path), task.observation_space if task else None)
        if dataset.action_space is not None:
            declared = checked_actions(dataset.action_space, path)
            actions = declared if actions is None else actions
        yield Columns(dataset, actions)


def _check_every_action(actions: np.ndarray, task: Task, file: str) -> None:
    if not np.isin(np.arange(task.actions) + task.first_action, actions).all():
        raise missing_actions(file, task.first_action, task.actions)


def _rebuilt(steps: Steps, columns: Columns, task: Task) -> tuple[Memory, bool]:
    """The episodes in rows of any order, and whether their last steps were lost to resets."""
    successors, envs = link(steps, columns)
    is_unbroken = np.count_nonzero(successors == NONE) <= envs and not steps.ended.any()
    if is_unbroken and not (task.layout.pixels or columns.marks_all_ends):
        refuse_unmarked_resets(steps, columns.file)
    steps, kept = _without_resets(steps, successors)
    memory = _memory(steps, *in_order(np.where(steps.ended, NONE, successors), kept, envs))
    lacks_last_steps = not kept[steps.ended].all()
    if lacks_last_steps and not (task.continuous or np.isin(steps.actions, memory.actions).all()):
        raise InputError(
            f"{columns.file} has resets in place of its episodes' last observations, which leaves "
            'an action with no step; record info["final_obs"] there'
        )
    return memory, lacks_last_steps


def _without_resets(steps: Steps, successors: np.ndarray) -> tuple[Steps, np.ndarray]:
    """The steps, and which of their rows are real ones."""
    kept = np.ones(len(steps), bool)
    ends = np.flatnonzero(steps.ended & (successors != NONE))
    if not len(ends):
        return steps, kept
    if resets_are_rows(steps, ends, successors[ends]):
        kept[successors[ends]] = False
        return steps, kept
    # Each episode's last observation is lost, so the step before it takes over its outcome.
    kept[steps.ended] = False
    earlier = np.flatnonzero(np.isin(successors, np.flatnonzero(steps.ended)) & kept)
    rewards, terminated = steps.rewards.astype(np.float32), steps.terminated.copy()
    rewards[earlier] += rewards[successors[earlier]]
    terminated[earlier] = terminated[successors[earlier]]
    return replace(steps, rewards=rewards, terminated=terminated), kept


def _memory(steps: Steps, rows: np.ndarray, last: np.ndarray) -> Memory:
    """Frames are laid out as `Recorder` does: a trajectory's first state, then each new plane."""
    before, after, planes = steps.before[rows], steps.after[rows], steps.planes.per_state
    added = np.where((before[:, 1:] == after[:, :-1]).all(axis=1), 1, planes)[:, None]
    is_first = np.broadcast_to(np.roll(last, 1)[:, None], before.shape)
    stored = np.c_[is_first, np.arange(planes) >= planes - added]
    next_states = stored.sum(axis=1).cumsum()[:, None] - planes + np.arange(planes)
    return Memory(
        frames=steps.planes[np.c_[before, after][stored]],
        states=(next_states - added).astype(np.int32),
        next_states=next_states.astype(np.int32),
        actions=steps.actions[rows],
        rewards=steps.rewards[rows].astype(np.float32),
        terminated=steps.terminated[rows],
        last=last,
    )


def _without_timeouts(memory: Memory, task: Task, lost_steps: int) -> Memory:
    """`dones` alone does not tell timeouts apart, but the environment's time limit does."""
    with closing(task.make_env()) as env:
        limit = env.spec.max_episode_steps if env.spec else None
    if not limit:
        return memory
    ends, terminated = np.flatnonzero(memory.last), memory.terminated.copy()
    terminated[ends[np.diff(ends, prepend=-1) + lost_steps == limit]] = False
    return replace(memory, terminated=terminated)
