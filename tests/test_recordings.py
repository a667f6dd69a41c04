"""Recordings as libraries save them, against the same steps taken one environment at a time."""

import io
import time
import tracemalloc
import zipfile
import zlib
from collections import Counter
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from conftest import make_task

import raytransfer as rt
from raytransfer.config.schema import TargetConfig
from raytransfer.runs.claims import claim
from raytransfer.tasks.recorded import RecordedTask, recorded_memory
from raytransfer.tasks.rollouts import collect

NAMES = ("observations", "actions", "next_observations", "rewards", "terminated", "truncated")
ENVS = ["CartPole-v1", "MountainCar-v0", "FrozenLake-v1", "Blackjack-v1", "toys:Catch-v0"]
# Box actions: one actuator with timeouts, and three with terminations.
ENVS += ["Pendulum-v1", "Hopper-v5"]
task_of = cache(make_task)


@cache
def played(env, mode="NextStep", count=3, steps=450):
    """A vector environment's output, (steps, count, ...), and each copy's true rows."""
    envs = gym.vector.SyncVectorEnv([lambda: gym.make(env)] * count, autoreset_mode=mode)

    def batch(seen):
        return np.stack(seen, axis=1) if isinstance(seen, tuple) else seen

    seen, rows, rng = batch(envs.reset(seed=0)[0]), [], np.random.default_rng(0)
    for _ in range(steps):
        if isinstance(space := envs.action_space, gym.spaces.Box):
            actions = rng.uniform(space.low, space.high).astype(np.float32)
        else:
            actions = rng.integers(envs.single_action_space.n, size=count)
        after, *outcome, _ = envs.step(actions)
        rows.append((seen, actions, seen := batch(after), *outcome))
    arrays = dict(zip(NAMES, map(np.stack, zip(*rows, strict=True)), strict=True))
    is_step = np.ones((steps, count), bool)
    if mode == "NextStep":
        is_step[1:] = ~(arrays["terminated"] | arrays["truncated"])[:-1]
    return arrays, is_step


def clean(env):
    """Real steps alone, one environment after another."""
    arrays, is_step = played(env)
    return {name: array.swapaxes(0, 1)[is_step.T] for name, array in arrays.items()}


def each(change, arrays):
    return {name: change(array) for name, array in arrays.items()}


def interleaved(arrays):
    return each(lambda array: array.reshape(-1, *array.shape[2:]), arrays)


def shuffled(arrays):
    order = np.random.default_rng(0).permutation(len(arrays["actions"]))
    return each(lambda array: array[order], arrays)


def without(arrays, *names):
    return {name: array for name, array in arrays.items() if name not in names}


def one_more_observation(arrays):
    seen = np.r_[arrays["observations"], arrays["next_observations"][-1:]]
    return without(arrays, "next_observations") | {"observations": seen}


@pytest.fixture
def read(tmp_path):
    def read(arrays, task=None):
        np.savez(file := str(tmp_path / "steps.npz"), **arrays)
        task = task_of(task) if isinstance(task, str) else task
        return recorded_memory(file, task or RecordedTask(TargetConfig(transitions=file)))

    return read


def contents(memory):
    return without(memory.arrays(), "frames") | {
        name: memory.frames[getattr(memory, name)] for name in ("states", "next_states")
    }


def states_of(seen, env):
    task = task_of(env)
    if task.layout.flattened:
        seen = [gym.spaces.flatten(task.observation_space, row) for row in seen]
    return task.layout.states(seen)


def tally(memory):
    """Its steps and its first states, in no order."""
    rows = contents(memory)
    going = ~memory.last[:-1]
    np.testing.assert_equal(rows["next_states"][:-1][going], rows["states"][1:][going])
    assert memory.last[memory.terminated].all()
    steps = zip(*without(rows, "last").values(), strict=True)
    return (
        Counter(b"".join(value.tobytes() for value in step) for step in steps),
        Counter(state.tobytes() for state in rows["states"][np.roll(memory.last, 1)]),
    )


@pytest.mark.parametrize("env", ENVS)
def test_a_clean_recording_keeps_its_rows(read, env):
    arrays = clean(env)
    found = contents(read(arrays, env))
    for ours, theirs in (("states", "observations"), ("next_states", "next_observations")):
        np.testing.assert_equal(found[ours], states_of(arrays[theirs], env))
    for name in ("actions", "rewards", "terminated"):
        np.testing.assert_equal(found[name], arrays[name].astype(found[name].dtype))
    last = arrays["terminated"] | arrays["truncated"]
    last[played(env)[1].sum(axis=0).cumsum() - 1] = True
    np.testing.assert_equal(found["last"], last)


@pytest.mark.parametrize("env", ENVS)
@pytest.mark.parametrize(
    "saved",
    [
        dict,
        interleaved,
        one_more_observation,
        lambda arrays: interleaved(each(lambda array: array.swapaxes(0, 1), arrays)),
    ],
    ids=["axis", "interleaved", "one more", "in turn"],
)
def test_default_autoreset_of_several_environments_gives_the_clean_memory(read, env, saved):
    found = read(saved(played(env)[0]), env)
    np.testing.assert_equal(found.arrays(), read(clean(env), env).arrays())


@pytest.mark.parametrize("env", ENVS)
def test_resets_are_found_without_rewards(read, env):
    found = read(without(played(env)[0], "rewards"), env)
    np.testing.assert_equal(found.arrays(), read(without(clean(env), "rewards"), env).arrays())


@pytest.mark.parametrize("env", ENVS)
def test_rows_out_of_order_are_linked_into_episodes(read, env):
    steps, starts = tally(read(clean(env), env))
    arrays, is_step = played(env)
    for saved in (shuffled(clean(env)), each(lambda array: array[is_step], arrays)):
        found_steps, found_starts = tally(read(saved, env))
        assert found_steps == steps
        assert not found_starts - starts
        # Each environment's unfinished episode may run on into a start in the same state.
        assert (starts - found_starts).total() <= 3


@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1"])
def test_shuffled_rows_lose_their_resets_too(read, env):
    found = read(shuffled(interleaved(played(env)[0])), env)
    assert tally(found)[0] == tally(read(clean(env), env))[0]


def test_shuffled_resets_that_look_like_steps_are_refused(read):
    with pytest.raises(rt.InputError, match="resets cannot be told from steps"):
        read(shuffled(interleaved(played("Taxi-v3")[0])), "Taxi-v3")


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "FrozenLake-v1", "Taxi-v3", "toys:Catch-v0", "Hopper-v5"]
)
def test_a_reset_in_place_of_the_last_observation_is_no_transition(read, env):
    arrays = without(played(env, "SameStep", 8, 600)[0], "rewards")
    ended = arrays["terminated"] | arrays["truncated"]
    real = each(lambda array: array.swapaxes(0, 1)[~ended.T], arrays)
    found = contents(read(arrays, env))
    np.testing.assert_equal(found["next_states"], states_of(real["next_observations"], env))
    np.testing.assert_equal(found["actions"], real["actions"])
    assert found["terminated"].sum() == arrays["terminated"].sum()


def test_an_action_that_always_ends_an_episode_needs_its_last_observation(read):
    with pytest.raises(rt.InputError, match="final_obs"):
        read(played("Blackjack-v1", "SameStep")[0], "Blackjack-v1")


def test_each_episode_may_have_its_last_observation(read):
    arrays = each(lambda array: array[:400], clean("CartPole-v1"))
    ends = np.r_[np.flatnonzero(arrays["terminated"][:-1]), 399]
    seen = np.insert(arrays["observations"], ends + 1, arrays["next_observations"][ends], axis=0)
    found = read(without(arrays, "next_observations") | {"observations": seen})
    np.testing.assert_equal(found.arrays(), read(arrays).arrays())


@pytest.mark.parametrize("env", ["MountainCar-v0", "FrozenLake-v1"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_stable_baselines3_buffer_that_is_not_full(read, env, count):
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_vec_env

    envs = make_vec_env(lambda: gym.make(env), count)
    model = sb3.DQN("MlpPolicy", envs, buffer_size=300_000, learning_starts=10**6, seed=0)
    buffer = model.learn(480).replay_buffer
    arrays = {name: getattr(buffer, name) for name in (*NAMES[:4], "dones", "timeouts")}
    terminations = (buffer.dones * (1 - buffer.timeouts)).sum()
    for task in (env, None):
        memory = read(arrays | {"infos": np.array([{}])}, task)
        assert (len(memory), memory.terminated.sum()) == (480, terminations)
        assert buffer.dones.sum() <= memory.last.sum() <= buffer.dones.sum() + count
    assert read(without(arrays, "timeouts"), env).terminated.sum() == terminations


@pytest.mark.parametrize("count", [1, 2])
def test_the_scaled_actions_of_a_stable_baselines3_buffer_get_their_units_back(read, count):
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_vec_env

    envs = make_vec_env(lambda: gym.make("Pendulum-v1"), count)
    model = sb3.SAC("MlpPolicy", envs, buffer_size=9000, learning_starts=10**6, seed=0)
    buffer = model.learn(480).replay_buffer
    arrays = {name: getattr(buffer, name) for name in (*NAMES[:4], "dones", "timeouts")}
    scaled = buffer.actions[: buffer.pos].swapaxes(0, 1).reshape(480, 1)
    np.testing.assert_equal(read(arrays).actions, scaled)
    for saved in (arrays, arrays | {"actions": 2 * buffer.actions}):
        np.testing.assert_equal(read(saved, "Pendulum-v1").actions, 2 * scaled)


@pytest.mark.parametrize("env", ["Pendulum-v1", "Hopper-v5"])
def test_box_actions_are_recognised_without_an_env(read, tmp_path, env):
    expected = read(clean(env), env).arrays()
    for arrays in (clean(env), played(env)[0]):
        for saved in (arrays, arrays | {"actions": arrays["actions"].squeeze()}):
            np.testing.assert_equal(read(saved).arrays(), expected)
    space = RecordedTask(TargetConfig(transitions=str(tmp_path / "steps.npz"))).action_space
    np.testing.assert_allclose(space.high, task_of(env).action_space.high, rtol=0.02)


def test_box_actions_are_clipped_unless_they_are_in_other_units(read):
    arrays = clean("Hopper-v5")
    actions = arrays["actions"]
    found = read(arrays | {"actions": 2 * actions}, "Hopper-v5")
    np.testing.assert_equal(found.actions, (2 * actions).clip(-1, 1))
    for message, bad in {
        "far outside": 100 * actions,
        "each must be 3 numbers": actions[:, :2],
        "has Discrete actions": (actions > 0).astype(int),
        "actions in .* never change": 0 * actions,
        "finite numbers": np.where(actions > 0.99, np.nan, actions),
    }.items():
        with pytest.raises(rt.InputError, match=message):
            read(arrays | {"actions": bad}, "Hopper-v5")


def test_a_buffer_that_has_wrapped_round_is_joined_at_its_seam(read):
    arrays = clean("MountainCar-v0")
    assert tally(read(each(lambda array: np.roll(array, 77, 0), arrays))) == tally(read(arrays))


def test_discrete_states_without_an_env_are_one_hot(read):
    arrays = clean("FrozenLake-v1")
    found = contents(read(arrays))["next_states"][:, 0]
    np.testing.assert_equal(found, np.eye(found.shape[1])[arrays["next_observations"]])


def columns(memory, task):
    states, after = (task.layout.arranged(contents(memory)[n]) for n in ("states", "next_states"))
    values = (states, memory.actions, after, memory.rewards, memory.terminated)
    return dict(zip(NAMES, values, strict=False))


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(1 / 255)])
def test_frame_stacks_become_the_same_memory_under_other_names_and_shapes(read, scale):
    task = task_of("ALE/Pong-v5")
    memory = collect(task, None, 120, seed=0)
    own = columns(memory, task)
    renamed = {"Obs": own["observations"] * scale, "next_obs": own["next_observations"] * scale}
    renamed |= {"actions": memory.actions[:, None].astype(float), "rewards": memory.rewards}
    for given in (task, None):
        found = read(renamed | {"dones": memory.terminated.astype(float)}, given)
        np.testing.assert_equal(found.arrays(), memory.arrays())


def test_arrays_in_column_order_are_the_same(read):
    arrays = clean("CartPole-v1")
    np.testing.assert_equal(read(each(np.asfortranarray, arrays)).arrays(), read(arrays).arrays())


STEPS = np.arange(150)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"next_observations": None}, "has no next_observations"),
        ({"actions": None}, "has no actions; it holds observations"),
        ({"rewards": np.zeros(3)}, r"rewards of shape \(3,\)"),
        ({"actions": np.zeros(150)}, "each action from 0 to 1"),
        ({"actions": STEPS % 3}, "each action from 0 to 1"),
        ({"actions": np.full(150, 0.5)}, "whole numbers"),
        ({"actions": np.eye(2)[STEPS % 2]}, "one-hot"),
        ({"observations": np.full((150, 4), np.nan)}, "finite numbers"),
        ({"observations": np.zeros((150, 5))}, r"shape \(150, 5\)"),
        (dict.fromkeys(NAMES[:3:2], np.ones((150, 5))), r"do not fit .* \(4,\)"),
        (dict.fromkeys(NAMES[:3:2], np.zeros((150, 4))), "never change"),
        ({"observations": np.array([{}] * 150)}, "plain arrays"),
        ({"observations": np.full((150, 4), 57.3)}, "57.3, outside the environment's Box"),
    ],
)
def test_bad_recordings_name_their_cause(read, changes, message):
    arrays = each(lambda array: array[:150], clean("CartPole-v1")) | changes
    with pytest.raises(rt.InputError, match=message):
        read({name: array for name, array in arrays.items() if array is not None}, "CartPole-v1")


@pytest.mark.parametrize("state", [16, -1, 2.5])
def test_a_state_outside_a_discrete_space_is_refused(read, state):
    arrays = clean("FrozenLake-v1")
    arrays["observations"] = np.r_[arrays["observations"][:-1], state]
    with pytest.raises(rt.InputError, match=f"{state}, outside the environment's Discrete"):
        read(arrays, "FrozenLake-v1")


def test_a_sample_of_steps_and_resets_that_nothing_marks_are_refused(read):
    with pytest.raises(rt.InputError, match="save whole episodes"):
        read(each(lambda array: array[:400], shuffled(clean("CartPole-v1"))))
    with pytest.raises(rt.InputError, match="jump as if at resets"):
        read(without(played("CartPole-v1")[0], "terminated", "truncated"))


@cache
def packed_zeros():
    packer = zlib.compressobj(wbits=-15)
    return packer.compress(bytes(1 << 24)) + packer.flush(zlib.Z_FULL_FLUSH)


def save_with_zeros(path, arrays, **shapes):
    """Add arrays of zeros, as bytes, by repeating one compressed block. Checksums are wrong."""
    np.savez(path, **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        for name, shape in shapes.items():
            header, packer = io.BytesIO(), zlib.compressobj(wbits=-15)
            fields = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(header, fields)
            start = packer.compress(header.getvalue()) + packer.flush(zlib.Z_FULL_FLUSH)
            archive.writestr(f"{name}.npy", start + packed_zeros() * (1 + np.prod(shape) // 2**24))
            member = archive.getinfo(f"{name}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED
            member.file_size = header.tell() + int(np.prod(shape))


def refused_cheaply(action, message):
    started = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(rt.InputError, match=message):
            action()
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    assert time.process_time() - started < 5


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((200_000, 8000), "the most is 1 GiB"),
        ((60_000, 4, 84, 84), "never change"),
        ((200_000, 210, 160, 3), "the most is 6 GiB"),
        ((2_000_000, 800), "2,000,000 steps"),
        ((100, 4000, 4000), "each may hold"),
    ],
)
def test_a_recording_that_unpacks_to_gigabytes_is_refused_cheaply(tmp_path, shape, message):
    file, actions = str(tmp_path / "a.npz"), np.arange(shape[0]) % 2
    save_with_zeros(file, {"actions": actions}, obs=shape, next_obs=shape)
    config = TargetConfig(transitions=file)
    refused_cheaply(lambda: recorded_memory(file, RecordedTask(config)), message)


def test_an_unused_array_is_not_unpacked(tmp_path):
    file, arrays = str(tmp_path / "a.npz"), clean("CartPole-v1")
    save_with_zeros(file, arrays, video=(3 << 30,))
    assert len(recorded_memory(file, task_of("CartPole-v1"))) == len(arrays["actions"])


@pytest.mark.parametrize(
    ("shape", "message"), [((8_000_000, 100, 4), "unpacks to 3.0 GiB"), ((3 << 30,), "has shape")]
)
def test_a_library_that_unpacks_to_gigabytes_is_refused_cheaply(tmp_path, shape, message):
    from raytransfer.matching.features import Basis
    from raytransfer.matching.importing import import_library

    save_with_zeros(file := tmp_path / "a.npz", {}, weights=shape)
    refused_cheaply(lambda: import_library(file, Basis.table(100), 4, 0.99), message)


def test_a_runs_own_file_that_unpacks_to_gigabytes_is_refused_cheaply(tmp_path):
    with claim(tmp_path, {"experiment": "source"}) as folder:
        states = {"states": np.zeros((10_000, 4), int)}
        save_with_zeros(tmp_path / "memory.npz", states, frames=(450_000, 84, 84))
        refused_cheaply(lambda: folder.read_arrays("memory"), "unpacks to 3.0 GiB")
