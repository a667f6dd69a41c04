"""The default method, on disguises that SciPy makes and whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import make_task
from scipy import ndimage

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.analysis.statistics import RESEMBLES_FROM
from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.actions.effects import ActionMatch, Rewired, Wiring, match_actions
from raytransfer.correspondence.actions.equivalent import settle_twins
from raytransfer.correspondence.batches import gather
from raytransfer.correspondence.frames.completion import Completion
from raytransfer.correspondence.frames.denoising import RestoringLearner
from raytransfer.correspondence.learner import Problem
from raytransfer.correspondence.selection import choose_by_play
from raytransfer.correspondence.starts import Memories, find_starts, resemblance
from raytransfer.correspondence.vectors.alignment import align_vectors
from raytransfer.tasks.rollouts import collect

# Each target action, as Pong's own: idle and FIRE come fourth and second.
WIRING = np.array([3, 1, 4, 0, 5, 2])


def looks_at(rows, columns):
    """A turn, a lens and a shift."""
    points = (columns - 41.5 + 1j * (rows - 41.5)) * 1.2 * np.exp(2j)
    points = points * (1 + 0.1 * abs(points / 42) ** 2) + 2
    return np.array([points.imag, points.real]) + 41.5


@pytest.fixture(scope="module")
def disguised(pong_memory):
    """Also a negative with gamma, with a wandering block and noise."""
    rng, places = np.random.default_rng(0), looks_at(*np.mgrid[:84, :84])
    frames = np.stack([ndimage.map_coordinates(f, places, float, 1) for f in pong_memory.frames])
    frames = 240 - 220 * (frames / 255) ** 0.7
    for frame, (top, left) in zip(frames, rng.integers(78, size=(len(frames), 2)), strict=True):
        frame[top : top + 6, left : left + 6] = 10
    frames = (frames + rng.normal(0, 5, frames.shape)).clip(0, 255).astype(np.uint8)
    return replace(pong_memory, frames=frames, actions=WIRING.argsort()[pong_memory.actions])


@pytest.fixture(scope="module")
def start(pong, disguised):
    torch.manual_seed(0)
    memories = Memories(pong.random_memory, pong.memory, disguised, (6, 6))
    return find_starts(memories, CorrespondenceConfig())[0]


def test_the_warp_is_found_within_a_third_of_a_pixel(start):
    found = (start.pair.to_target.grid.numpy()[..., ::-1] + 1) * 42 - 0.5
    true = np.moveaxis(looks_at(*np.mgrid[:84, :84]), 0, -1)
    in_play = (np.abs(true - [45, 42]) < 32).all(axis=-1)
    assert np.abs(found - true)[in_play].max() < 1 / 3
    assert start.results["resemblance"] > 0.7


def test_actions_are_found_up_to_their_fire_twins(start):
    moves = np.array([0, 0, 1, 2, 1, 2])
    assert moves[start.pair.wiring.actions].tolist() == moves[WIRING].tolist()


def test_training_removes_the_block_and_the_noise(pong, pong_memory, disguised, start):
    rows = np.arange(0, len(disguised), 30)
    clean, seen = (gather(memory, rows).states for memory in (pong_memory, disguised))

    def error():
        return (pong.q(start.pair.eval().to_source(seen)) - pong.q(clean)).abs().mean()

    before = error()
    memories = pong.memory, pong.random_memory, disguised
    problem = Problem(pong.q, pong.dynamics, *memories, start.clutter)
    settings = CorrespondenceConfig(updates=200)
    *_, last = RestoringLearner(start.pair, problem, LossConfig(), settings, 0).learn()
    assert {"adversarial", "cycle", "q", "model"} <= last.keys()
    assert error() < 0.25 * before


def test_another_game_does_not_resemble_the_source(pong):
    other = collect(make_task("ALE/Freeway-v5"), None, 1000, seed=0).without_flashes()
    assert resemblance(pong.random_memory, other, (6, 3)) < RESEMBLES_FROM


def test_a_paddle_seen_nowhere_else_is_put_in_the_hidden_part():
    images = torch.zeros(200, 1, 28, 28)
    images[torch.arange(200), 0, torch.arange(200) % 10, 3] = 100
    completion, hidden = Completion(1, (28, 28)), torch.zeros(28, 28, dtype=torch.bool)
    hidden[9:] = True
    completion.fit(images, hidden)
    torch.testing.assert_close(completion(images * ~hidden), images, atol=2, rtol=0)


def test_unchanged_actions_keep_their_numbers_and_twins_are_named(pong, pong_memory):
    match = match_actions(pong.random_memory, pong_memory, lambda states: states, (6, 6))
    assert match == (Wiring([0, 1, 2, 3, 4, 5], []), [[0, 1], [2, 4], [3, 5]])


@pytest.mark.parametrize("wiring", [[2, 0], [1, 2, 0], [2, 2, 0, 1, 0]])
def test_action_sets_of_other_sizes(wiring):
    source, target = (
        collect(make_task("MountainCar-v0", variants=variants), None, 1500, seed)
        for seed, variants in enumerate(([], [{"actions": wiring}]))
    )
    found = match_actions(source, target, lambda states: states, (3, len(wiring))).wiring
    assert found.actions == wiring
    assert len(found.spare) == max(len(wiring) - 3, 0)


def test_a_spare_action_loses_a_tie():
    values = Rewired(Wiring([1, 1, 0], spare=[0]))(torch.tensor([[1.0, 5.0], [-1.0, -2.0]]))
    assert values.argmax(dim=1).tolist() == [1, 2]


@pytest.mark.parametrize("wiring", [[0, 1], [1, 0]])
def test_play_tells_twins_apart(wiring):
    task = make_task("toys:Corridor-v0", variants=[{"actions": wiring}])
    match = ActionMatch(Wiring([0, 1], []), [[0, 1]])
    found, steps = settle_twins(task, lambda s: np.tile([0, 1.0], (len(s), 1)), match, 2000, 0)
    assert (found.actions, steps) == (wiring, 1984)


def test_where_every_step_pays_the_policy_that_lasts_is_chosen():
    def balance(sign):
        return lambda states: sign * (states[:, 0, 2:].sum(axis=1)[:, None] * [-1, 1])

    assert choose_by_play(make_task("CartPole-v1"), [balance(-1), balance(1)], 4000, 0).winner == 1


def test_a_network_with_other_actions_keeps_their_values():
    network, states = QNetwork((1, 3), 4), torch.randn(5, 1, 3)
    torch.testing.assert_close(
        network.with_actions([3, 0, 0])(states), network(states)[:, [3, 0, 0]]
    )


def test_mixed_sensors_are_unmixed_even_with_one_repeated():
    torch.manual_seed(0)
    source, target = (collect(make_task("CartPole-v1"), None, 3000, seed) for seed in (0, 1))
    mixing = np.random.default_rng(0).normal(size=(4, 5))
    mixed = replace(target, frames=(target.frames @ mixing + 2).astype(np.float32))
    fit = align_vectors(source, mixed, (2, 2))[0]
    found = mixed.frames @ fit.matrix.numpy() + fit.offset.numpy()
    # Mirrored, with its actions swapped, CartPole is the same task.
    errors = min(np.abs(sign * found - target.frames).mean(axis=0).tolist() for sign in (1, -1))
    assert (errors < target.frames.std(axis=0) * [0.3, 0.3, 0.05, 0.1]).all()
    assert fit.resemblance > 0.9


def test_relabelled_states_of_a_random_grid_world_are_found_exactly():
    task = make_task("FrozenLake-v1")
    source, target = collect(task, None, 10_000, seed=0), collect(task, None, 5_000, seed=4)
    order = np.random.default_rng(0).permutation(16)
    relabelled = replace(target, frames=1 - 3 * target.frames[:, order])
    torch.manual_seed(0)
    fit = align_vectors(source, relabelled, (4, 4))[0]
    found = relabelled.frames @ fit.matrix.numpy() + fit.offset.numpy()
    np.testing.assert_allclose(found, target.frames, atol=1e-6)
    assert fit.resemblance > 0.45
