"""The parts that train a map of vectors, each against an independent answer."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import make_task

from raytransfer.correspondence.actions.actuators import ActuatorMap
from raytransfer.correspondence.actions.correction import Correction
from raytransfer.correspondence.delayed import Forecast
from raytransfer.correspondence.problem import RandomPlay
from raytransfer.correspondence.rewards import pays_alike, reward_scale
from raytransfer.correspondence.soap import Soap, falling
from raytransfer.correspondence.vectors.delay import find_delay
from raytransfer.correspondence.vectors.imagination import lambda_returns
from raytransfer.correspondence.vectors.model import VectorModel
from raytransfer.correspondence.vectors.procrustes import Search
from raytransfer.correspondence.vectors.settings import DelaySettings, ProcrustesSettings
from raytransfer.correspondence.vectors.source_view import Prior
from raytransfer.tasks.rollouts import random_play

HOVER = "hover:Hover-v0"


def both_tasks(env, variants, steps=1500):
    source, target = make_task(env), make_task(env, variants=variants)
    memories = random_play(source, steps, 0), random_play(target, steps, 1)
    return RandomPlay(*memories, source.action_space, target.action_space)


def test_soap_solves_an_ill_conditioned_regression():
    torch.manual_seed(0)
    inputs = torch.randn(200, 6) * torch.logspace(0, -2, 6) @ torch.linalg.qr(torch.randn(6, 6))[0]
    wanted = inputs @ torch.randn(6, 3) + 0.001 * torch.randn(200, 3)
    optimiser = Soap([weights := torch.nn.Parameter(torch.zeros(6, 3))], every=10)
    for update in range(400):
        optimiser.descend((inputs @ weights - wanted).square().mean(), falling(0.1, update / 400))
    np.testing.assert_allclose(weights.detach(), np.linalg.lstsq(inputs, wanted)[0], atol=0.02)


def test_soap_skips_a_gradient_that_is_not_finite():
    optimiser = Soap([weights := torch.nn.Parameter(torch.ones(2, 2))])
    optimiser.descend((weights * torch.nan).sum(), 1)
    assert (weights == 1).all()


def test_lambda_returns_by_hand():
    rewards, discounts = torch.tensor([[1.0], [2.0]]), torch.tensor([[0.9], [0.5]])
    found = lambda_returns(rewards, discounts, torch.tensor([[7.0], [10.0], [4.0]]), 0.75)
    assert found[:, 0].tolist() == pytest.approx([1 + 0.9 * (2.5 + 0.75 * 4), 2 + 0.5 * 4])


def test_wieners_filter_is_the_regression_of_states_on_noisy_ones():
    rng = np.random.default_rng(0)
    states = rng.multivariate_normal([0, 0], covariance := [[1, 0.9], [0.9, 1]], 200_000)
    noisy = states + rng.multivariate_normal([0, 0], noise := [[0.5, 0], [0, 0.05]], 200_000)
    prior = Prior(torch.zeros(2), torch.tensor(covariance), torch.eye(2))
    matrix, left = prior.denoising(torch.tensor(noise))
    solved = np.linalg.lstsq(noisy, states)[0]
    np.testing.assert_allclose(matrix, solved, atol=0.01)
    np.testing.assert_allclose(left, np.cov((states - noisy @ solved).T), atol=0.01)


@torch.no_grad()
def test_a_model_for_other_actions_predicts_what_they_perform():
    torch.manual_seed(0)
    model, states, actions = VectorModel(3, 2, 8), torch.randn(20, 3), 3 * torch.randn(20, 4) + 1
    model.input_mean, model.input_scale = torch.randn(5), torch.rand(5) + 0.5
    matrix, offset = torch.randn(4, 2), torch.randn(2)
    found = model.taking(matrix, offset, actions).predict(states, actions)
    torch.testing.assert_close(found, model.predict(states, actions @ matrix + offset))


@pytest.mark.parametrize("env", ["CartPole-v1", HOVER])
@pytest.mark.parametrize("delay", [0, 1, 4])
def test_a_delay_is_found_behind_mixed_sensors(env, delay):
    variants = [{"mix_sensors": 0}, {"delay": delay}] if delay else [{"mix_sensors": 0}]
    assert find_delay(both_tasks(env, variants), DelaySettings()) == delay


def test_a_forecast_applies_only_this_episodes_latest_actions():
    class Adds(torch.nn.Module):
        def forward(self, states, actions):
            return states + actions[:, None]

    forecast = Forecast(Adds(), 2)
    forecast.restart(np.array([True, True]))
    for action in (1, 10):
        forecast.took(np.full((2, 1), action, np.float32))
    forecast.restart(np.array([False, True]))
    forecast.took(np.full((2, 1), 100, np.float32))
    assert forecast(torch.zeros(2, 1, 1)).ravel().tolist() == [110, 100]


def test_the_search_finds_rewired_actuators_behind_mixed_and_nuisance_sensors():
    variants = [{"nuisance_sensors": 2}, {"mix_sensors": 0}, {"permute_actuators": [1, 0]}]
    search = Search(
        both_tasks(HOVER, variants, 4000), ProcrustesSettings(), np.random.default_rng(0)
    )
    assert any(each.actions.tolist() == [[0, 1], [1, 0]] for each in search.maps()[:2])


def test_actuators_are_inverted_clipped_and_described():
    matrix, space = torch.tensor([[0, -1.0], [0.5, 0], [0, 0]]), gym.spaces.Box(0, 4, (3,))
    actuators = ActuatorMap.of(matrix, torch.tensor([0.0, 2.0]), space)
    found = actuators.module()(torch.tensor([[1.0, 1.0], [3.0, 0.0]]))
    np.testing.assert_allclose(found, [[1, 2, 2], [2, 4, 2]], atol=1e-6)
    assert actuators.describe() == [
        "actuator 0 is -actuator 1",
        "actuator 1 is 0.5 × actuator 0",
        "actuator 2 is new",
    ]


@torch.no_grad()
def test_an_untrained_correction_changes_nothing():
    states, proposed = torch.randn(9, 1, 3), torch.randn(9, 4)
    torch.testing.assert_close(Correction(3, 4, True)(states, proposed), proposed)
    assert (Correction(3, 4, False)(states, proposed).argmax(1) == proposed.argmax(1)).all()


def test_weaker_motors_are_not_taken_for_smaller_rewards():
    pytest.importorskip("mujoco")
    source, target, *_ = both_tasks("HalfCheetah-v5", [{"physics": {"motor": 0.4}}])
    assert reward_scale(source, source, target.rewards) < 0.67
    assert pays_alike(source, target, lambda states: states)
    assert not pays_alike(
        source, replace(target, rewards=2 * target.rewards), lambda states: states
    )
