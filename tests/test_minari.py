"""Datasets written by Minari itself, against the episodes that it reads back from them."""

import shutil

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from conftest import make_task
from minari.data_collector import EpisodeBuffer

import raytransfer as rt
from raytransfer.config.schema import TargetConfig
from raytransfer.tasks.environments import BorrowedTask
from raytransfer.tasks.recorded import RecordedTask, recorded_memory
from raytransfer.tasks.recordings import minari_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def with_parts():
    """Keys out of order, one within another, and a Discrete part."""
    spaces = gym.spaces
    angle = spaces.Dict([("sin", spaces.Box(-1, 1, (1,))), ("cos", spaces.Box(-1, 1, (1,)))])
    parts = [("speed", spaces.Box(-8, 8, (1,))), ("angle", angle), ("side", spaces.Discrete(2))]
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1", max_episode_steps=40),
        lambda x: {"speed": x[2:], "angle": {"sin": x[1:2], "cos": x[:1]}, "side": int(x[1] > 0)},
        spaces.Dict(parts),
    )


def with_frames():
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1", max_episode_steps=60),
        lambda x: np.tile(128 + 100 * x[0] * np.sin(np.arange(32) + x[2]), (32, 1)).astype("u1"),
        gym.spaces.Box(0, 255, (32, 32), np.uint8),
    )


def stacked(rows):
    if isinstance(rows[0], dict):
        return {key: stacked([row[key] for row in rows]) for key in rows[0]}
    if isinstance(rows[0], tuple):
        return tuple(map(stacked, zip(*rows, strict=True)))
    return np.array(rows)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(env, data_format="hdf5", steps=120):
        env.action_space.seed(0)
        buffers = []
        while sum(map(len, buffers)) < steps:
            seen, rows = [env.reset(seed=len(buffers))[0]], []
            while not (rows and any(rows[-1][2:])):
                observation, *outcome, _ = env.step(action := env.action_space.sample())
                seen.append(observation)
                rows.append((action, *outcome))
            names = ("actions", "rewards", "terminations", "truncations")
            columns = dict(zip(names, stacked(rows), strict=True))
            buffers.append(EpisodeBuffer(observations=stacked(seen), **columns))
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        dataset = minari.create_dataset_from_buffers(
            "own/random-v0", buffers, data_format=data_format, **spaces
        )
        return dataset, tmp_path / "own" / "random-v0"

    return write


def alone(path):
    return RecordedTask(TargetConfig(transitions=str(path)))


def assert_same(memory, dataset, spaces):
    episodes = list(dataset.iterate_episodes())
    batches = gym.vector.utils.batch_space(spaces.observations)
    states = [
        spaces.states(list(gym.vector.utils.iterate(batches, e.observations))) for e in episodes
    ]
    for indices, rows in ((memory.states, slice(-1)), (memory.next_states, slice(1, None))):
        np.testing.assert_equal(memory.frames[indices], np.concatenate([s[rows] for s in states]))
    columns = {"actions": "actions", "rewards": "rewards", "terminated": "terminations"}
    for ours, theirs in columns.items():
        expected = np.concatenate([getattr(episode, theirs) for episode in episodes])
        np.testing.assert_allclose(getattr(memory, ours), expected, rtol=1e-6)
    np.testing.assert_equal(np.flatnonzero(memory.last) + 1, np.cumsum(list(map(len, episodes))))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("make", ["Hopper-v5", "Blackjack-v1", with_parts, with_frames])
def test_a_dataset_is_read_with_its_env_and_without(write, make, data_format):
    env = gym.make(make) if isinstance(make, str) else make()
    dataset, folder = write(env, data_format)
    for task in (live := BorrowedTask(env), alone(folder)):
        assert task.spaces == live.spaces
        assert_same(recorded_memory(str(folder), task), dataset, task.spaces)


def test_the_hdf5_file_will_do_even_without_its_metadata(write, tmp_path):
    dataset, folder = write(env := with_parts())
    file, task = folder / "data" / "main_data.hdf5", BorrowedTask(env)
    assert alone(file).spaces == alone(folder / "data").spaces == task.spaces
    lone = shutil.copy(file, tmp_path / "steps.h5")
    assert_same(recorded_memory(str(lone), task), dataset, task.spaces)
    assert (alone(lone).state_shape, alone(lone).continuous) == ((1, 4), True)


def test_a_long_dataset_gives_its_first_steps(write, monkeypatch):
    monkeypatch.setattr(minari_dataset, "MOST_MEMORY_STEPS", 250)
    _, folder = write(gym.make("Pendulum-v1"), steps=600)
    memory = recorded_memory(str(folder), alone(folder))
    assert np.flatnonzero(memory.last).tolist() == [199, 249]


def test_a_dataset_that_cannot_be_used_names_its_cause(write, tmp_path):
    _, folder = write(gym.make("Pendulum-v1"), steps=400)
    file = folder / "data" / "main_data.hdf5"

    def refused(path, message, task=None):
        with pytest.raises(rt.InputError, match=message):
            recorded_memory(str(path), task or alone(path))

    refused(folder, "each must be 3 numbers", make_task("Hopper-v5"))
    refused(folder, "whole numbers", make_task("CartPole-v1"))
    refused(folder, "do not fit", make_task("MountainCarContinuous-v0"))
    refused(tmp_path, "is a folder with no data/main_data.hdf5")
    refused(tmp_path / "none.hdf5", "No such file")
    with h5py.File(tmp_path / "flat.hdf5", "w") as flat:
        flat["observations"] = np.zeros((200, 3))
    refused(tmp_path / "flat.hdf5", "it has no episodes")
    with h5py.File(file, "a") as opened:
        opened["episode_1/observations"].resize(50, axis=0)
    refused(folder, "episode 1 has too few observations")
    file.write_bytes(file.read_bytes()[:999])
    refused(folder, "cannot read .* as a Minari dataset")
