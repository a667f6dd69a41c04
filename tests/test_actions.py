"""Action maps: matching by effects, and telling equivalent actions apart by play."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import make_task

from raytransfer.agents.modules import as_policy
from raytransfer.correspondence.actions.effects import ActionMatch, ActionSettings, match_actions
from raytransfer.correspondence.actions.equivalent import settle_equivalents
from raytransfer.correspondence.actions.map import ActionMap, MappedPreferences
from raytransfer.correspondence.problem import RandomPlay
from raytransfer.tasks.environments import BorrowedTask
from raytransfer.tasks.rollouts import collect

SETTINGS = ActionSettings()


def matched(source, target, counts):
    random = RandomPlay(source, target, *map(gym.spaces.Discrete, counts))
    return match_actions(random, lambda states: states, SETTINGS)


def random_play(env, steps, seed, actions=None, **keys):
    variants = [{"actions": actions}] if actions else []
    return collect(make_task(env, variants=variants, **keys), None, steps, seed)


def prefers(*values):
    return lambda states: np.tile(np.float32(values), (len(states), 1))


@pytest.mark.slow
def test_unchanged_actions_keep_their_numbers_and_equivalent_ones_are_named(pong, pong_memory):
    match = matched(pong.random_memory, pong_memory, (6, 6))
    assert match == (ActionMap([0, 1, 2, 3, 4, 5], []), [[0, 1], [2, 4], [3, 5]])


@pytest.mark.parametrize("performs", [[2, 0], [1, 2, 0], [2, 2, 0, 1, 0]])
def test_action_sets_of_other_sizes(performs):
    source = random_play("MountainCar-v0", 1000, 0)
    target = random_play("MountainCar-v0", 1000, 1, performs)
    found = matched(source, target, (3, len(performs))).action_map
    assert found.performs == performs
    assert len(found.spare) == max(len(performs) - 3, 0)


def test_a_lacking_action_becomes_the_nearest_in_effect():
    """Without a push to the right, no push is nearer to it than a push to the left."""
    source = random_play("MountainCar-v0", 1000, 0)
    found = matched(source, random_play("MountainCar-v0", 1000, 1, [0, 1]), (3, 2)).action_map
    assert [found.target_action(action) for action in range(3)] == [0, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("performs", [[0, 1, 2, 3], [0, 3, 2, 1], [2, 1, 0, 3]])
def test_weaker_gravity_neither_makes_nor_hides_a_swap(performs):
    pytest.importorskip("Box2D")
    source = random_play("LunarLander-v3", 3000, 0)
    target = random_play("LunarLander-v3", 2000, 1, performs, env_kwargs={"gravity": -5.0})
    assert matched(source, target, (4, 4)).action_map.performs == performs


def test_a_spare_action_loses_a_tie():
    mapped = MappedPreferences(ActionMap([1, 1, 0], spare=[0]))
    assert mapped(torch.tensor([[1.0, 5.0], [-1.0, -2.0]])).argmax(dim=1).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("action_map", "expected"),
    [
        (ActionMap([3, 0], [], nearest=[1, 1, 0, 0]), [1, 1, 0, 0]),
        (ActionMap([1, 1, 0], [0]), [2, 1, 1, 1]),
    ],
)
def test_a_one_hot_agent_takes_the_target_action(action_map, expected):
    assert [action_map.target_action(action) for action in range(4)] == expected
    assert MappedPreferences(action_map)(torch.eye(4)).argmax(dim=1).tolist() == expected


def test_an_agent_with_values_takes_its_next_best_action():
    mapped = MappedPreferences(ActionMap([0, 1], [], nearest=[0, 1, 1]))
    assert mapped(torch.tensor([[2.0, 1.0, 3.0]])).argmax() == 0


@pytest.mark.parametrize(
    ("performs", "starts", "phrases"),
    [
        ([0, 1, 2], (0, 0), []),
        ([0, 2, 1], (0, 0), ["actions 1 and 2 swapped"]),
        ([0, 2, 1], (-1, -1), ["actions 0 and 1 swapped"]),
        ([2, 1], (0, 0), ["action 0 does what 2 did", "no action does what 0 did"]),
        ([0, 1, 2, 0], (5, 5), ["action 8 does what 5 did"]),
    ],
)
def test_maps_in_words(performs, starts, phrases):
    assert ActionMap(performs, []).describe(3, *starts) == phrases


@pytest.mark.parametrize("uses_values", [True, False])
@pytest.mark.parametrize("performs", [[0, 1], [1, 0]])
def test_play_tells_equivalent_actions_apart_and_stops_when_sure(performs, uses_values):
    task = make_task("toys:Corridor-v0", variants=[{"actions": performs}])
    match = ActionMatch(ActionMap([0, 1], []), [[0, 1]])
    found = settle_equivalents(task, prefers(0, 1), match, 5000, 0, SETTINGS, uses_values)
    assert found.performs == performs
    assert task.steps <= 2048


def test_a_repeated_action_that_pays_less_becomes_spare():
    task = make_task("toys:Corridor-v0", variants=[{"actions": [1, 0, 0]}])
    match = ActionMatch(ActionMap([0, 1, 0], [2]), [[0, 1]])
    found = settle_equivalents(task, prefers(0, 1), match, 1100, 0, SETTINGS)
    assert found.target_action(1) == 0


@pytest.mark.parametrize("budget", [0, 100, 777])
def test_one_live_environment_is_enough_and_the_budget_holds(budget):
    task = BorrowedTask(gym.make("CartPole-v1"))
    match = ActionMatch(ActionMap([0, 1], []), [[0, 1]])
    found = settle_equivalents(task, prefers(1, 1), match, budget, 0, SETTINGS)
    assert found == match.action_map
    assert task.steps <= budget


def test_actions_that_the_agent_never_takes_cost_few_steps():
    task, match = make_task("MountainCar-v0"), ActionMatch(ActionMap([0, 1, 2], []), [[0, 1]])
    assert settle_equivalents(task, prefers(0, 0, 1), match, 4000, 0, SETTINGS) == match.action_map
    assert task.steps == SETTINGS.unused_after


@pytest.mark.slow
def test_fire_is_told_from_no_fire_in_pong(pong):
    task = make_task("ALE/Pong-v5", variants=[{"actions": [4, 1, 5, 2, 0, 3]}])
    wrong = ActionMatch(ActionMap([2, 0, 3, 4, 1, 5], []), [[0, 1], [2, 4], [3, 5]])
    found = settle_equivalents(task, as_policy(pong.agent), wrong, 4000, 2, SETTINGS)
    assert (found.target_action(0), found.target_action(1)) == (4, 1)
    assert task.steps <= 4000
