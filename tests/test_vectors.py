"""The vector method, on disguises whose answers are known, and the environment model."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import make_task
from scipy.optimize import approx_fprime, least_squares

from raytransfer.config.schema import CorrespondenceConfig, LossConfig, overridden
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.dynamics import Dynamics, dynamics_errors, fit_dynamics
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem, RandomPlay
from raytransfer.correspondence.vectors.least_squares import minimise
from raytransfer.correspondence.vectors.method import VectorMethod
from raytransfer.correspondence.vectors.moments import Moments
from raytransfer.correspondence.vectors.orthogonal import MomentLoss
from raytransfer.correspondence.vectors.settings import VectorSettings
from raytransfer.errors import InputError
from raytransfer.sources.model import refitted
from raytransfer.tasks.rollouts import collect

METHOD = VectorMethod(CorrespondenceConfig(), LossConfig())
CART = "CartPole-v1"


@cache
def play(env, seed, steps=3000, **env_kwargs):
    return collect(make_task(env, env_kwargs=env_kwargs), None, steps, seed)


def seen_through(memory, change):
    return replace(memory, frames=change(memory.frames.astype(float)).astype(np.float32))


MODELS = {}


def model_of(memory):
    key = hash(memory.frames.tobytes())
    if key not in MODELS:
        MODELS[key] = fitted_dynamics(memory, int(memory.actions.max()) + 1, len(memory) // 8)
    return MODELS[key]


def problem_of(source, target, dynamics=None):
    spaces = (gym.spaces.Discrete(int(each.actions.max()) + 1) for each in (source, target))
    return Problem(None, dynamics or model_of(source), source, RandomPlay(source, target, *spaces))


def align(source, target):
    torch.manual_seed(0)
    return METHOD.align(problem_of(source, target))


@torch.no_grad()
def errors(start, target, truth):
    """Root mean square, for each sensor, in its standard deviations."""
    found = start.pair.to_source(torch.from_numpy(target.frames)[:, None])[:, 0].numpy()
    return np.sqrt(np.mean((found - truth.frames) ** 2, axis=0)) / (truth.frames.std(axis=0) + 1e-3)


def mixed(memory, seed, extra=0):
    rng, size = np.random.default_rng(seed), memory.frames.shape[1]
    return seen_through(memory, lambda x: x @ rng.normal(size=(size, size + extra)) + 2)


@pytest.mark.parametrize(("seed", "extra"), [(1, 0), (2, 0), (3, 1)])
def test_mixed_sensors_are_unmixed_and_the_mirror_image_comes_second(seed, extra):
    target = mixed(play(CART, seed), seed, extra)
    first, mirror = align(play(CART, 0), target)
    # Nothing depends on the cart's position, so only where episodes start gives its offset.
    assert (errors(first, target, play(CART, seed)) < [0.15, 0.002, 0.002, 0.002]).all()
    assert errors(mirror, target, seen_through(play(CART, seed), np.negative)).max() < 0.15
    assert first.resemblance > 0.9
    assert not first.looks_unchanged


def test_a_nearly_singular_mixture_is_unmixed():
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(4, 4)))
    target = seen_through(play(CART, 1), lambda x: x @ (left * [1, 1, 0.1, 1e-4] @ right) + 1)
    start = align(play(CART, 0), target)[0]
    assert (errors(start, target, play(CART, 1)) < [0.15, 0.01, 0.01, 0.01]).all()


def test_swapped_actions_are_not_taken_for_negated_sensors():
    target = replace(play(CART, 1), actions=1 - play(CART, 1).actions)
    first = align(play(CART, 0), target)[0]
    assert first.looks_unchanged
    assert errors(first, target, target).max() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize(("env", "most"), [("Acrobot-v1", 0.01), ("LunarLander-v3", 0.1)])
def test_nonlinear_tasks_are_unmixed(env, most):
    if env.startswith("Lunar"):
        pytest.importorskip("Box2D")
    truth = play(env, 1, 5000)
    target = mixed(truth, 0)
    assert errors(align(play(env, 0, 10_000), target)[0], target, truth).max() < most


@pytest.mark.slow
@pytest.mark.parametrize("matrix", ["order", "mixture"])
def test_relabelled_states_of_a_random_grid_world_are_found_exactly(matrix):
    truth, order = play("FrozenLake-v1", 4, 5000), np.random.default_rng(0).permutation(16)
    relabelled = seen_through(truth, lambda x: 1 - 3 * x[:, order])
    target = relabelled if matrix == "order" else mixed(truth, 0)
    start = align(play("FrozenLake-v1", 0, 10_000), target)[0]
    assert errors(start, target, truth).max() < 0.01
    assert start.resemblance > 0.45
    assert not start.looks_unchanged


def noisy(x):
    return x + 0.15 * x.std(axis=0) * np.random.default_rng(0).normal(size=x.shape)


@pytest.mark.parametrize(
    ("change", "unchanged"),
    [
        (lambda x: x, True),
        (noisy, True),
        (lambda x: x * [1, 1.5, 1, 1], False),
        (lambda x: x + np.array([0.1, 0, 0, 0]), False),
        (lambda x: x[:, [2, 1, 0, 3]], False),
        (lambda x: noisy(x)[:, [0, 3, 2, 1]], False),
    ],
)
def test_whether_the_sensors_look_unchanged(change, unchanged):
    start = align(play(CART, 0), seen_through(play(CART, 1), change))[0]
    assert start.looks_unchanged == unchanged


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_weaker_gravity_looks_unchanged_and_is_not_mirrored(seed):
    pytest.importorskip("Box2D")
    target = play("LunarLander-v3", seed, 5000, gravity=-5.0)
    start = align(play("LunarLander-v3", 0, 10_000), target)[0]
    assert start.looks_unchanged
    assert (start.pair.to_source.matrix.diagonal()[:6] > 0).all()


def fitted_dynamics(memory, actions, updates):
    if not memory.pixels:
        return refitted(memory, memory, actions, updates)
    torch.manual_seed(0)
    model = Dynamics(memory.background.shape, actions, memory.stacked)
    model.normaliser.calibrate(memory)
    list(fit_dynamics(model, [memory], updates, seed=0))
    return model


ODD = {
    "constant": lambda x: np.c_[x[:, :3], np.full(len(x), 7.0)],
    "duplicated": lambda x: x[:, [0, 1, 2, 3, 3]],
    "one": lambda x: x[:, [2]],
    "nonlinear": lambda x: np.tanh(5 * x) ** 3,
    "binary": lambda x: x > 0,
}


@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize("side", ["source", "target"])
def test_odd_sensors_give_finite_answers(name, side):
    memories = {"source": play(CART, 0, 300), "target": play(CART, 1, 200)}
    memories[side] = seen_through(memories[side], ODD[name])
    source, target = memories.values()
    target = replace(target, terminated=np.zeros(len(target), bool))
    assert_finite(source, target)


@pytest.mark.slow
def test_the_most_sensors_give_finite_answers():
    rng = np.random.default_rng(0)

    def padded(x):
        return np.c_[x, rng.normal(size=(len(x), 252))]

    assert_finite(*(seen_through(play(CART, seed, 1000), padded) for seed in (0, 1)))


def assert_finite(source, target):
    start = align(source, target)[0]
    problem = problem_of(source, target, fitted_dynamics(source, 2, 5))
    assert all(each.isfinite().all() for each in start.pair.state_dict().values())
    assert 0 <= start.resemblance <= 1
    arrays = METHOD.diagnose(start.pair, problem).arrays
    assert arrays["matrix"].shape == (target.frames.shape[1], source.frames.shape[1])
    assert all(np.isfinite(each).all() for each in arrays.values())


def test_a_still_target_is_refused():
    with pytest.raises(InputError, match="never change"):
        align(play(CART, 0), seen_through(play(CART, 1), np.ones_like))


def true_pair(source, truth, target):
    """Its map to the source is the regression of the true states on the target's."""
    pair = Correspondence.between(source, target, "vector")
    inputs = np.c_[target.frames.astype(float), np.ones(len(target.frames))]
    rows = torch.tensor(np.linalg.lstsq(inputs, truth.frames, rcond=1e-6)[0])
    pair.to_source.start_at(rows[:-1], rows[-1])
    return pair


@pytest.fixture(scope="module")
def cart_dynamics():
    return fitted_dynamics(play(CART, 0), 2, 500)


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (lambda x: x, []),
        (lambda x: x[:, [2, 1, 0, 3]], ["sensors 0 and 2 swapped"]),
        (lambda x: x + np.array([2, 0, 0, 0]), ["sensor 0 is sensor 0 + 2.0"]),
        (lambda x: x * [1, -1, 1, 1], ["sensor 1 is -sensor 1"]),
        (lambda x: x * [1, 1, 1.8, 1] - [0, 0, 32, 0], ["sensor 2 is 1.8 × sensor 2 - 32.0"]),
        (
            lambda x: x[:, [0, 3, 2, 1]] * [1, 1, 1, 57.3],
            ["sensor 1 is sensor 3", "sensor 3 is 57.3 × sensor 1"],
        ),
        (
            lambda x: np.c_[x[:, 0] + 2 * x[:, 2], x[:, 1:]],
            ["sensor 0 is sensor 0 + 2.0 × sensor 2"],
        ),
        (lambda x: x @ np.random.default_rng(0).normal(size=(4, 4)), ["all 4 sensors are mixed"]),
        (lambda x: np.c_[x, np.random.default_rng(0).normal(size=len(x))], ["sensor 4 is new"]),
        (lambda x: x[:, :3], ["the source's sensor 3 is missing"]),
    ],
)
def test_changes_in_words(change, phrases, cart_dynamics):
    source, truth = play(CART, 0), play(CART, 1)
    target = seen_through(truth, change)
    pair = true_pair(source, truth, target)
    assert METHOD.diagnose(pair, problem_of(source, target, cart_dynamics)).changes == phrases


@pytest.mark.parametrize("seed", range(8))
def test_a_mixture_is_called_one_though_a_single_sensor_dominates_it(seed, cart_dynamics):
    source, truth = play(CART, 0), play(CART, 1)
    target = mixed(truth, seed)
    pair, problem = true_pair(source, truth, target), problem_of(source, target, cart_dynamics)
    assert METHOD.diagnose(pair, problem).changes == ["all 4 sensors are mixed"]


def test_the_diagnosis_gives_the_matrix_and_each_sensors_fit(cart_dynamics):
    source, truth = play(CART, 0), play(CART, 1)
    matrix = np.random.default_rng(0).normal(size=(5, 4))
    target = replace(seen_through(truth, lambda x: x @ matrix.T + 3), actions=1 - truth.actions)
    pair, problem = true_pair(source, truth, target), problem_of(source, target, cart_dynamics)
    arrays = METHOD.diagnose(pair.with_actions(ActionMap([1, 0], [])), problem).arrays
    np.testing.assert_allclose(arrays["matrix"], matrix, atol=1e-3)
    np.testing.assert_allclose(arrays["offset"], 3, atol=1e-3)
    assert arrays["fit"].min() > 0.9
    # With the wrong actions, positions still follow velocities, but velocities go astray.
    assert METHOD.diagnose(pair, problem).arrays["fit"].round().tolist() == [1, 0, 1, 0]


def test_one_hot_sensors_are_called_states():
    source = play("toys:Corridor-v0", 0, 300)
    target = seen_through(source, lambda x: x[:, [0, 3, 2, 1, 4]])
    problem = problem_of(source, target, fitted_dynamics(source, 2, 5))
    changes = METHOD.diagnose(true_pair(source, source, target), problem).changes
    assert changes == ["states 1 and 3 swapped"]


def test_settings_survive_json_and_bad_ones_are_refused():
    saved = json.loads(json.dumps(asdict(VectorSettings())))
    assert overridden(VectorSettings(), saved, "settings") == VectorSettings()
    with pytest.raises(InputError, match=r"settings\.search\.kept"):
        overridden(VectorSettings(), {"search": {"kept": 0}}, "settings")


def test_the_search_has_the_gradient_of_its_loss():
    rng = np.random.default_rng(0)

    def moments(size):
        shapes = (2, size, size), (3, size), (5, size), (5, size, size)
        return Moments(*(rng.normal(size=shape) for shape in shapes))

    loss, matrix = MomentLoss(moments(3), moments(3), moments(4)), rng.normal(size=(1, 4, 3))
    expected = approx_fprime(matrix.ravel(), lambda x: loss(x.reshape(1, 4, 3))[0][0])
    np.testing.assert_allclose(loss(matrix)[1].ravel(), expected, atol=1e-4)


def test_robust_least_squares_agrees_with_scipy():
    times = np.linspace(0, 2, 30)
    seen = 30 * np.exp(-times) + np.random.default_rng(0).standard_cauchy(30)

    def residuals(x):
        return x[..., :1] * np.exp(x[..., 1:] * times) - seen

    start = np.array([25.0, -0.8])
    expected = least_squares(residuals, start, loss="cauchy").x
    np.testing.assert_allclose(minimise(residuals, start, 30, 100, 0), expected, rtol=1e-3)


@pytest.mark.parametrize("env", [CART, pytest.param("toys:Catch-v0", marks=pytest.mark.slow)])
def test_the_environment_model_beats_copying_on_unseen_play(env):
    model = fitted_dynamics(play(env, 0, 1000), make_task(env).actions, 500)
    found = dynamics_errors(model, [play(env, 1, 1000)])
    assert found["dynamics_error"] < 0.6 * found["copy_last_frame_error"]


@pytest.mark.slow
def test_a_vector_transfer_leaves_slow_imports_alone():
    code = """
import sys
from test_vectors import *
source, target = play(CART, 0, 300), play(CART, 1, 300)
problem = problem_of(source, target, fitted_dynamics(source, 2, 5))
METHOD.diagnose(align(source, target)[0].pair, problem)
assert not {"torch._dynamo", "sklearn"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
