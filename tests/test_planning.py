"""The learner that `auto` uses on tables, against answers worked out by hand or exactly."""

import numpy as np
import pytest
from test_matching import MAZE, prepared

from raytransfer.matching.model import Model, count, is_counting, sweep

NO_SOURCE = {"experiment": "match", "source_training": {"steps": 4}}


def test_backups_of_a_worked_example():
    # From state 0, action 0 led to state 1 twice and once ended with 6. State 1 is untried.
    model = Model.empty(actions=2, states=2)
    steps = [(0, 0, 0.0, 1, False), (0, 0, 0.0, 1, False), (0, 0, 6.0, 1, True)]
    assert [count(model, *step) for step in steps] == [True, False, True]
    model.prior[:] = [[10, 4], [-1, 8]]
    weights = model.prior.copy()
    sweep(model, weights, 1, 0.5, 1.0)
    # (0.5 * 8 + 0.5 * 8 + 6 + 10) / 4, and the untried actions keep their prior.
    assert weights.tolist() == [[6, 4], [-1, 8]]
    assert (model.mean_visits, model.best_reward) == (3, 6)


def test_a_model_that_is_full_hands_over_to_q_learning(monkeypatch):
    monkeypatch.setattr("raytransfer.matching.model.MOST_OUTCOMES", 3)
    model = Model.empty(actions=2, states=4)
    for state in range(4):
        assert is_counting(model)
        count(model, state, 0, 0.0, state, False)
    assert not is_counting(model)
    run, _ = prepared(NO_SOURCE | {"source": {"env": MAZE}, "target": {"env": MAZE}})
    assert run("planning")["score"] == pytest.approx(8.3)


def test_auto_leaves_its_sources_route_for_a_shorter_one(tmp_path):
    def maze(name, rows):
        (tmp_path / name).write_text(rows.replace(" ", "\n"))
        return {"env": MAZE, "env_kwargs": {"file": str(tmp_path / name)}}

    # The source's goal is two steps from the target's, but is best reached the other way round.
    source = maze("source", "S..... .####. .####. .####G ....#. #.....")
    target = maze("target", "S..... .####. .####. .####. ....#. #..G..")
    run, _ = prepared({"experiment": "match", "source": source, "target": target})
    # Seven steps at -0.1, and then the goal.
    assert [run("auto", seed=seed)["score"] for seed in range(3)] == pytest.approx([9.3] * 3)


def test_auto_solves_slippery_mazes_in_half_the_steps_of_epsilon_greedy():
    maze = {"env": MAZE, "env_kwargs": {"size": 14, "layout_seed": 5, "slip": 0.05}}
    source = maze | {"vary": {"goal": [10, 30, 50, 70]}}
    run, _ = prepared({"experiment": "match", "source": source, "target": maze, "episodes": 2000})
    auto, plain = (
        [run(method, 0.03, seed)["steps_to_90"] for seed in range(4)]
        for method in ("auto", "epsilon_greedy")
    )
    assert np.mean(auto) < np.nanmean(plain) / 2


def test_planning_explores_where_every_reward_so_far_is_zero():
    lake = {"env": "FrozenLake-v1", "env_kwargs": {"map_name": "8x8", "is_slippery": False}}
    run, _ = prepared(NO_SOURCE | {"source": lake, "target": lake, "episodes": 80})
    # Random play crosses it once in about 500 episodes.
    assert run("planning")["score"] == 1
