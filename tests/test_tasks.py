import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import make_task

from raytransfer import InputError
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.config.schema import EvaluationConfig
from raytransfer.tasks.environments import Environments
from raytransfer.tasks.observations import Layout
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
