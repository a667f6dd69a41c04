"""Telling an agent that lacks a wrapper from one that is only weak or unlucky."""

import numpy as np
import own_agents
import pytest
from conftest import make_task

import raytransfer as rt
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.importers.live import as_agent
from raytransfer.agents.modules import as_policy
from raytransfer.sources.competence import check_competence
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import collect


@pytest.fixture
def agent():
    return as_agent(own_agents.Balancer(), make_task("CartPole-v1"))


def memory(rewards):
    """A row of `rewards` is an episode that ends at its time limit."""
    last = np.zeros(rewards.shape, bool)
    last[:, -1] = True
    rows = np.zeros((rewards.size, 1), int)
    never = np.zeros(rewards.size, bool)
    return Memory(np.zeros((1, 4)), rows, rows, rows[:, 0], rewards.ravel(), never, last.ravel())


def is_refused(agent, own, random):
    try:
        check_competence(agent, memory(own), memory(random), own.shape[1])
    except rt.InputError:
        return True
    return False


def test_an_imported_agent_that_falls_is_refused_and_ours_never(agent):
    task = make_task("CartPole-v1")
    faller, random = as_agent(own_agents.Faller(), task), collect(task, None, 1000, 0)
    check_competence(agent, collect(task, as_policy(agent), 1600, 0), random, 500)
    falls = collect(task, as_policy(faller), 500, 0)
    with pytest.raises(rt.InputError, match=r"no better than random.*normaliser"):
        check_competence(faller, falls, random, 500)
    faller.wrappers = ("my.Wrapper",)
    with pytest.raises(rt.InputError, match=r"config\.yml names: my\.Wrapper"):
        check_competence(faller, falls, random, 500)
    check_competence(QNetwork((1, 4), 2), falls, random, 500)


@pytest.mark.parametrize(
    ("gain", "episodes", "refused"), [(-3, 10, 20), (0.7, 10, 0), (0.7, 200, 0)]
)
def test_a_gain_in_deviations_of_the_return_decides(gain, episodes, refused, agent):
    rng = np.random.default_rng(0)
    pairs = [rng.normal([[[gain / 5]], [[0]]], 1, (2, episodes, 25)) for _ in range(20)]
    assert sum(is_refused(agent, *pair) for pair in pairs) == refused


def test_random_play_itself_is_refused_given_episodes_enough(agent):
    assert is_refused(agent, *np.random.default_rng(0).normal(size=(2, 400, 25)))


@pytest.mark.parametrize("lucky", [0, 1, 5, 20])
def test_sparse_rewards_that_have_not_shown_yet_are_no_alarm(lucky, agent):
    random = np.full((100, 50), -1.0)
    random[:lucky, -1] = 0
    assert not is_refused(agent, np.full((10, 50), -1.0), random)


def test_an_agent_that_pays_to_reach_a_goal_now_and_then_is_no_alarm(agent):
    own, random = np.full((30, 200), -0.5), np.random.default_rng(0).uniform(-0.1, 0, (100, 100))
    own[:3, -1] = 100
    assert not is_refused(agent, own, random)


def test_costs_that_grow_after_random_play_was_cut_are_no_alarm(agent):
    noise, costs = np.random.default_rng(0).normal, np.arange(1000.0)
    assert not is_refused(
        agent, noise(-costs / 2, 1, (10, 1000)), noise(-costs[:100], 1, (99, 100))
    )


def test_two_episodes_are_too_few_to_tell(agent):
    assert not is_refused(agent, -np.ones((2, 50)), np.random.default_rng(0).random((50, 50)))
