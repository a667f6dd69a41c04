import json
import random
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import make_task
from hypothesis import given, settings
from hypothesis import strategies as st

from raytransfer import InputError
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.config.schema import EvaluationConfig
from raytransfer.tasks.environments import Environments
from raytransfer.tasks.observations import Layout, TaskSpaces
from raytransfer.tasks.rollouts import collect, episode_batches, play

FRAMES = np.random.default_rng(0).integers(256, size=(2, 4, 24, 24), dtype=np.uint8)


@pytest.mark.parametrize(
    ("shape", "state_shape"),
    [
        ((4, 84, 84), (4, 84, 84)),
        ((210, 160, 3), (3, 210, 160)),
        ((4, 64, 48, 3), (12, 64, 48)),
        ((30, 40), (1, 30, 40)),
        ((7, 7, 3), (1, 147)),
        ((128,), (1, 128)),
    ],
)
def test_layouts(shape, state_shape):
    space = gym.spaces.Box(0, 255, shape, np.uint8)
    assert Layout.of(space).states([space.sample()] * 2).shape == (2, *state_shape)


@pytest.mark.parametrize("shape", [(1, 20, 23), (3, 32, 32), (4, 84, 84), (3, 64, 96)])
def test_the_network_sees_every_corner_of_a_frame(shape):
    torch.manual_seed(0)
    states = (255 * torch.rand(8, *shape)).requires_grad_()
    QNetwork(shape, 2)(states).sum().backward()
    assert states.grad.abs().sum(dim=(0, 1)).min() > 0


def test_float_channels_last_frames_become_byte_planes():
    layout = Layout.of(gym.spaces.Box(0, 1, (24, 24, 4)))
    assert np.array_equal(layout.states(FRAMES.transpose(0, 2, 3, 1) / 255), FRAMES)


def test_observations_of_the_wrong_shape_are_named():
    with pytest.raises(InputError, match=r"not \(batch, 4, 24, 24\)"):
        Layout.of(gym.spaces.Box(0, 255, (4, 24, 24), np.uint8)).states(FRAMES[0])


def test_atari_gets_the_standard_preprocessing_and_unclipped_rewards():
    task = make_task("ALE/SpaceInvaders-v5")
    memory = collect(task, None, 600, seed=0)
    assert (task.layout.state_shape, task.actions) == ((4, 84, 84), 6)
    assert memory.frames.dtype == np.uint8
    assert memory.stacked
    assert memory.rewards.max() > 1


def test_memory_holds_exactly_what_the_task_showed():
    task = make_task("toys:Catch-v0")
    memory, envs = collect(task, None, 40, seed=3), Environments(task, 1)
    envs.reset(3)
    for row, action in enumerate(memory.actions):
        assert np.array_equal(memory.frames[memory.states[row]], envs.states[0])
        step = envs.step(np.array([action]))
        assert np.array_equal(memory.frames[memory.next_states[row]], step.next_states[0])
        assert (memory.rewards[row], memory.terminated[row]) == (step.rewards, step.terminated)
    assert not memory.stacked


def test_blank_frames_after_a_reset_are_dropped_and_little_else():
    memory = collect(make_task("ALE/Pong-v5"), None, 1200, seed=0)
    kept = memory.without_flashes()
    assert memory.frames[memory.states].max(axis=(2, 3)).min() == 0
    assert kept.frames[kept.states].max(axis=(2, 3)).min() > 0
    assert len(kept) > 1180


def test_play_does_not_favour_short_episodes():
    # Lengths are uniform on 1 to 11 and cut at 8; an episode of n steps pays n (n + 1) / 2.
    lengths = np.minimum(np.arange(1, 12), 8)
    returns = play(make_task("toys:Counter-v0"), None, EvaluationConfig(episodes=2002), seed=0)[0]
    assert len(returns) == 2002
    assert np.mean(returns) == pytest.approx(np.mean(lengths * (lengths + 1) / 2), abs=1)


def test_play_cuts_an_endless_episode_short():
    settings = EvaluationConfig(episodes=2, max_steps=50, explore_prob=0)
    returns = play(make_task("CliffWalking-v1"), lambda s: np.zeros((len(s), 4)), settings, 0)[0]
    assert returns == [-50, -50]


@pytest.mark.parametrize("episodes", [2, 20, 23, 5000])
def test_episodes_are_shared_out_whole_on_distinct_seeds(episodes):
    batches = episode_batches(EvaluationConfig(episodes=episodes), 0)
    assert sum(settings.episodes for settings, _ in batches) == episodes
    assert len({seed for _, seed in batches}) == len(batches)


class Reused(gym.Env):
    """Writes each observation into one array, and draws its rewards from the global generator."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2, start=5)
    array = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.array[:] = 0
        return self.array, {}

    def step(self, action):
        assert action in (5, 6)
        self.array += 1
        return self.array, np.random.random() + random.random(), False, self.array[0] == 3, {}


class Stray(Reused):
    observation_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return -1, {}


gym.register("Reused-v0", Reused)
gym.register("Stray-v0", Stray)


def test_a_reused_observation_array_keeps_each_episodes_last_state():
    memory = collect(make_task("Reused-v0"), None, 6, seed=0)
    assert memory.frames[memory.next_states].ravel().tolist() == [1, 2, 3, 1, 2, 3]


def test_the_global_generators_follow_the_seed():
    first, again, other = (collect(make_task("Reused-v0"), None, 6, s).rewards for s in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("bound", [1, 10, 1e6, np.finfo(np.float32).max])
def test_a_table_of_floats_is_not_rounded_to_grey_levels(bound):
    tables = np.random.default_rng(0).uniform(-1, 1, (50, 30, 20)).astype(np.float32)
    layout = Layout.of(gym.spaces.Box(-bound, bound, (30, 20)), lambda: tables)
    np.testing.assert_equal(layout.observations(layout.states(tables)), tables)


def test_grey_frames_of_floats_are_still_frames():
    frames = np.random.default_rng(0).normal(0.3, 0.01, (5, 40, 40))
    frames[:, 3:9, 3:9] = 0.9
    assert Layout.of(gym.spaces.Box(0, 1, (40, 40)), lambda: frames).pixels


def test_an_atari_id_with_its_module_is_the_same_task():
    task = make_task("ale_py:ALE/Pong-v5")
    assert (str(task), task.state_shape) == ("ALE/Pong-v5", (4, 84, 84))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"env": "minigrid:MiniGrid-Empty-5x5-v0"}, "MissionSpace.*ImgObsWrapper"),
        ({"env": "FrozenLake-v1", "env_kwargs": {"map_name": "5x5"}}, "KeyError: '5x5'"),
        ({"env": "Stray-v0"}, r"-1 is outside Discrete\(4\)"),
    ],
)
def test_a_task_that_cannot_be_used_names_its_cause(keys, message):
    with pytest.raises(InputError, match=message):
        collect(make_task(**keys), None, 1, seed=0)


@pytest.mark.parametrize("name", ["InMain-v0", "__main__:InMain-v0"])
def test_an_entry_point_in_main_travels_to_another_process(name):
    script = f"""
import subprocess, sys, cloudpickle, gymnasium as gym
from raytransfer.config.schema import TaskConfig
from raytransfer.tasks.environments import Task
class Own(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(3)
gym.register("InMain-v0", "__main__:Own")
worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer).make_env().action_space)"
task = Task(TaskConfig(env="{name}"))
subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(task))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "Discrete(3)\n"


SPACES = st.recursive(
    st.one_of(
        st.builds(gym.spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
        st.builds(gym.spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3)),
        st.builds(gym.spaces.MultiBinary, st.integers(1, 3)),
        st.builds(gym.spaces.Box, st.sampled_from([-np.inf, -1.5]), st.just(2.1), st.just((2, 3))),
    ),
    lambda parts: (
        st.builds(gym.spaces.Tuple, st.lists(parts, min_size=1, max_size=3))
        | st.builds(lambda b, a: gym.spaces.Dict([("b", b), ("a", a)]), parts, parts)
    ),
    max_leaves=5,
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(SPACES)
def test_any_space_is_stored_and_its_observations_come_back_from_their_states(space):
    own = TaskSpaces(space, gym.spaces.Discrete(2), Layout.of(space))
    stored = TaskSpaces.from_json(json.loads(json.dumps(own.to_json(), allow_nan=False)))
    assert stored == own
    space.seed(0)
    (state,) = stored.states([observation := space.sample()])
    np.testing.assert_equal(state[0], gym.spaces.flatten(space, observation))
    np.testing.assert_equal(stored.observation(state), observation)
