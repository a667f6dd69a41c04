from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import make_task
from scipy import ndimage

from raytransfer import InputError
from raytransfer.agents.modules import to_arrays
from raytransfer.config.schema import WARP_DEFAULTS, CorrespondenceConfig, LossConfig
from raytransfer.correspondence.batches import gather
from raytransfer.correspondence.dynamics import Dynamics, dynamics_errors, fit_dynamics
from raytransfer.correspondence.frames.alignment import IDENTITY, align
from raytransfer.correspondence.learner import Learner, Problem
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.selection import choose_by_play, clearly_positive
from raytransfer.tasks.rollouts import collect


def disguised(memory, degrees, zoom, mirror, side):
    """The memory as SciPy warps it, and the map from a source (x, y) to the target's."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    forward = zoom * np.array([[cos, -sin], [sin, cos]]) * [mirror, 1]
    back = np.linalg.inv(forward)[::-1, ::-1]
    offset = 41.5 - back @ np.full(2, (side - 1) / 2)
    frames = [
        ndimage.affine_transform(frame, back, offset, (side, side), order=1)
        for frame in memory.frames
    ]
    return replace(memory, frames=np.stack(frames)), forward


@pytest.mark.parametrize(
    ("degrees", "zoom", "mirror", "side"),
    [(90, 1, 1, 84), (45, 0.7, 1, 84), (203, 0.55, -1, 84), (0, 1.15, -1, 84), (311, 1, 1, 120)],
)
def test_alignment_finds_the_warp_within_half_a_pixel(
    pong, pong_memory, degrees, zoom, mirror, side
):
    target, forward = disguised(pong_memory, degrees, zoom, mirror, side)
    found = align(pong.random_memory, target)[0]
    corners = np.array([[-33, 33, -33, 33], [-28, -28, 35, 35]])
    mapped = found.theta.numpy() @ np.r_[corners / 42, np.ones((1, 4))] * side / 2
    assert np.abs(mapped - forward @ corners).max() < 0.5
    assert found.contrast == pytest.approx(1, abs=0.1)


def test_alignment_finds_an_inverted_contrast(pong, pong_memory):
    faded = replace(pong_memory, frames=200 - pong_memory.frames // 2)
    assert align(pong.random_memory, faded)[0].contrast == pytest.approx(-2, abs=0.2)


def test_a_still_target_is_refused(pong, pong_memory):
    with pytest.raises(InputError, match="nothing moves in the target"):
        align(pong.random_memory, replace(pong_memory, frames=0 * pong_memory.frames))


def train(pong, target, start, **settings):
    torch.manual_seed(0)
    pair = Correspondence.starting_at(start, pong.random_memory, target)
    problem = Problem(pong.q, pong.dynamics, pong.memory, pong.random_memory, target)
    list(
        Learner(
            pair, problem, LossConfig(), CorrespondenceConfig(**WARP_DEFAULTS | settings), seed=0
        ).learn()
    )
    return pair


@pytest.mark.slow
def test_the_loss_mends_a_poor_start(pong, pong_memory):
    states = gather(pong_memory, np.arange(0, len(pong_memory), 30)).states
    faint = replace(IDENTITY, contrast=0.5)
    before, after = (
        (pair.target_q(pong.q)(states) - pong.q(states)).abs().mean()
        for pair in (train(pong, pong_memory, faint, updates=n) for n in (0, 200))
    )
    assert after < 0.6 * before


def test_one_seed_gives_one_correspondence_and_leaves_the_source_alone(pong, pong_memory):
    q = to_arrays(pong.q)
    first, second = (to_arrays(train(pong, pong_memory, IDENTITY, updates=3)) for _ in range(2))
    np.testing.assert_equal(first, second)
    np.testing.assert_equal(to_arrays(pong.q), q)


@pytest.mark.parametrize("env", ["CartPole-v1", "toys:Catch-v0"])
def test_the_environment_model_beats_copying_on_unseen_play(env):
    task = make_task(env)
    training, unseen = (collect(task, None, 1000, seed) for seed in (0, 1))
    torch.manual_seed(0)
    model = Dynamics(task.layout.state_shape, task.actions, training.stacked)
    model.normaliser.calibrate(training)
    list(fit_dynamics(model, [training], 500, seed=0))
    errors = dynamics_errors(model, [unseen])
    assert errors["dynamics_error"] < 0.6 * errors["copy_last_frame_error"]


def always(action):
    return lambda states: np.eye(2)[np.full(len(states), action)]


@pytest.mark.parametrize(("actions", "winner"), [((0, 1), 1), ((1, 0), 0), ((1, 1), 0)])
def test_play_replaces_the_first_policy_only_with_a_better_one(actions, winner):
    policies = [always(action) for action in actions]
    choice = choose_by_play(make_task("toys:Corridor-v0"), policies, 1010, seed=0)
    assert (choice.winner, choice.steps) == (winner, 1000)


def test_without_a_budget_the_first_policy_stays():
    assert choose_by_play(make_task("toys:Corridor-v0"), [always(0), always(1)], 0, 0)[:2] == (0, 0)


def test_an_equal_rival_wins_one_time_in_twenty():
    rng = np.random.default_rng(0)
    wins = [clearly_positive(rng.normal(size=10)) for _ in range(3000)]
    assert np.mean(wins) == pytest.approx(0.05, abs=0.012)
