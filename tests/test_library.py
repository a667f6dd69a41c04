"""Signatures, libraries of sources, and `rank`."""

import json
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import cli, make_task
from torch import nn

import raytransfer as rt
from raytransfer.config.schema import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.methods import find_method
from raytransfer.correspondence.pipeline import Pipeline, rough_fit
from raytransfer.runs.bundled import bundled_sources
from raytransfer.sources.entry import Entry
from raytransfer.sources.family import MappedSteps, values_and_residual
from raytransfer.sources.library import entry_of, find_library, find_source
from raytransfer.sources.ranking import by_signature
from raytransfer.sources.signature import distances, signature
from raytransfer.sources.source import Source
from raytransfer.tasks.rollouts import random_play

MIXED = {"env": "CartPole-v1", "variants": [{"mix_sensors": 5}, {"actions": [1, 0]}]}
CASES = {
    "wobbler": {"source": {"env": "CartPole-v1", "q": "own_agents:Wobbler"}},
    "car": {"source": {"env": "MountainCar-v0", "q": "test_library:pusher"}},
    "balancer": {"source": {"env": "CartPole-v1", "q": "own_agents:Balancer"}},
    "pendulum": {"source": {"env": "Pendulum-v1", "policy": "raytransfer.agents.pendulum:SwingUp"}},
}
LIBRARY = {
    "experiment": "source",
    "source": {"env": "CartPole-v1"},
    "dynamics": {"memory_steps": 2000, "updates": 20},
    "evaluation": {"episodes": 3},
    "cases": CASES,
}
TRANSFER = {
    "experiment": "transfer",
    "target": MIXED,
    "correspondence": {"updates": 0, "memory_steps": 2000},
    "evaluation": {"episodes": 3},
}


def pusher():
    return nn.Linear(2, 3)


@pytest.fixture(scope="module")
def library(tmp_path_factory, ray_running):
    return rt.run(LIBRARY, out=tmp_path_factory.mktemp("library")).path


@pytest.fixture
def copied(library, tmp_path):
    return shutil.copytree(library, tmp_path / "library")


def signature_of(env, seed=0, steps=3000, **keys):
    task = make_task(env, **keys)
    return signature(random_play(task, steps, seed), task.actions)


def test_a_signature_of_vectors_ignores_mixing_and_tells_tasks_apart():
    tasks = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1"]
    known = [signature_of(env) for env in tasks]
    mixing = [{"mix_sensors": 3}, {"shift_sensors": 2}]
    for place, env in enumerate(tasks):
        assert distances(signature_of(env, variants=mixing), known)[place] < 0.01
        assert distances(signature_of(env, 1, variants=mixing), known).argmin() == place


@pytest.mark.parametrize("game", ["Pong", "Breakout", "Freeway"])
def test_a_disguised_game_is_nearest_to_its_own_signature(game):
    disguise = [{"rotate": 200}, {"invert": True}, {"noise": 8}]
    target = make_task(f"ALE/{game}-v5", variants=disguise)
    entries = {name: entry_of(find_source(name)) for name in bundled_sources()}
    rows = by_signature(entries, random_play(target, 1500, 3), target.actions)
    assert rows[0]["source"] == game.lower()


@pytest.mark.parametrize("name", bundled_sources())
def test_a_bundled_signature_is_that_of_its_memory(name):
    source = find_source(name)
    stored, computed = Entry.stored(source.read_json("signature")), Entry.compute(source)
    assert distances(stored.signature, [computed.signature])[0] < 1e-3
    assert replace(stored, signature={}) == replace(computed, signature={})


@pytest.mark.parametrize("env", ["toys:Catch-v0", "changed:Blind-v0", "FrozenLake-v1"])
def test_a_short_or_blank_memory_has_a_finite_signature(env):
    for steps in (2, 100):
        json.dumps(signature_of(env, steps=steps), allow_nan=False)


def test_the_bellman_residual_of_a_worked_example():
    """Q(s) = (s, 2s). The errors are 1 + 0.5 × 4 - 1 = 2 and, at a terminal step, 3 - 4 = -1."""
    states, next_states = np.array([[[1.0]], [[2.0]]]), np.array([[[2.0]], [[9.0]]])
    steps = MappedSteps(states, [0, 1], np.array([1, 3]), [False, True], next_states, None)
    values, residual = values_and_residual(lambda s: s[:, 0] * torch.tensor([1, 2]), steps, 0.5)
    assert (values.tolist(), residual) == ([1, 4], 1.5)


def test_rank_puts_the_agent_that_plays_first_and_says_why_others_are_unfit(library):
    target = rt.Disguise(gym.make("CartPole-v1"), mix_sensors=5)
    table = rt.rank([library, "pong"], target, steps=4000, quiet=True)
    trials = [f"{library}/trial_000{number}" for number in (2, 0, 1, 3)]
    assert table.source.tolist() == [*trials, "pong"]
    assert table.env.tolist()[1:3] == ["CartPole-v1", "MountainCar-v0"]
    assert table.race_return[0] == 500
    assert table.resemblance[0] > 0.9 > table.resemblance[2]
    assert "Box" in table.unfit[3]
    assert "frames" in table.unfit[4]
    assert 2000 < table.attrs["target_steps"] <= 4000


def test_sources_that_are_not_shortlisted_are_never_opened(copied):
    for number in (1, 3):
        for file in (copied / f"trial_000{number}").glob("*.*"):
            file.unlink()
    table = rt.rank(copied, MIXED, 2000, quiet=True, settings={"shortlist": {"fitted": 1}})
    assert table.env.tolist() == ["CartPole-v1", "CartPole-v1", "MountainCar-v0", "Pendulum-v1"]
    assert table.resemblance.notna().tolist() == [True, True, False, False]


def test_a_library_without_its_index_or_signatures_ranks_alike(library, copied):
    for file in [copied / "signatures.json", *copied.glob("*/signature.json")]:
        file.unlink()
    before, after = (find_library(str(each)).values() for each in (library, copied))
    assert [each.entry for each in before] == [each.entry for each in after]


def test_a_plain_folder_of_runs_and_sweeps_is_a_library(copied):
    shutil.copytree(bundled_sources()["pong"], copied.parent / "pong")
    (copied.parent / "notes.txt").write_text("")
    assert len(find_library(str(copied.parent))) == 5


def test_going_on_from_a_rough_fit_gives_the_start_that_aligning_afresh_does(library):
    source = Source.load(find_source(f"{library}/trial_0002"))
    target = make_task("CartPole-v1", variants=[{"mix_sensors": 1}, {"sensor_noise": 0.05}])
    method = find_method(CorrespondenceConfig(), LossConfig(), False)
    problem = source.facing(random_play(target, 1000, 0), target.action_space)
    afresh = Pipeline(source, target, method).align(problem)
    fitted = replace(source, rough_fit=rough_fit(method, problem.random, 0))
    method.rough_fit = None
    reused = Pipeline(fitted, target, method).align(problem)
    torch.testing.assert_close(reused.pair.state_dict(), afresh.pair.state_dict())


def test_a_transfer_chooses_from_a_library_and_counts_the_race(library, tmp_path):
    config = TRANSFER | {"source": str(library)}
    summary = rt.run(config, ["correspondence.shortlist=1"], out=tmp_path).summary
    assert (summary["chosen_source"], summary["score"]) == (f"{library}/trial_0002", 500)
    assert summary["target_steps"] > 2000 + summary["ranking_steps"] > 2500
    assert summary["ranked_sources"] == 4


def test_a_sweep_over_one_task_stands_for_its_best_trial(copied):
    for number in (1, 3):
        shutil.rmtree(copied / f"trial_000{number}")
    assert not rt.check(TRANSFER | {"source": str(copied)}).chooses


def test_a_library_grows_in_its_folder_without_training_again(copied):
    """The new case comes first in the config, and last in the folder."""
    acrobot = {"source": {"env": "Acrobot-v1", "q": "test_library:swinger"}}
    larger = LIBRARY | {"cases": {"acrobot": acrobot, **CASES}}
    agents = {file: file.stat().st_mtime_ns for file in copied.glob("*/*.safetensors")}
    run = rt.run(larger, out=copied)
    assert run.trials()["case"].tolist() == [*CASES, "acrobot"]
    assert agents == {file: file.stat().st_mtime_ns for file in agents}
    assert run.read_json("signatures")["trial_0004"]["env"] == "Acrobot-v1"
    assert [point["case"] for point in rt.check(larger, out=copied).points] == [*CASES, "acrobot"]
    for config, overrides in ((LIBRARY, []), (larger, ["dynamics.updates=21"])):
        with pytest.raises(rt.InputError, match="another config"):
            rt.check(config, overrides, out=copied)


def swinger():
    network = nn.Linear(6, 3, bias=False)
    network.weight.data = torch.outer(torch.tensor([-1.0, 0, 1]), torch.eye(6)[5])
    return network


def test_the_command_prints_the_best_and_writes_them_all(library, tmp_path):
    file = tmp_path / "ranking.csv"
    result = cli("rank", library, json.dumps(MIXED), "--steps=2000", "--top=1", "--out", file)
    _, best = result.stdout.splitlines()
    assert "trial_0002" in best
    assert len(pd.read_csv(file)) == 4


@pytest.mark.parametrize(
    ("sources", "target", "message"),
    [
        ([], "CartPole-v1", "empty"),
        ("no_such_folder", "CartPole-v1", "neither bundled nor a folder"),
        ([nn.Identity()], "CartPole-v1", "saved sources, not a Identity"),
        ("pong", "CartPole-v1", "gives vectors"),
        ("pong", {"env": "CartPole-v1", "variant": []}, "unknown key 'variant'"),
    ],
)
def test_rank_names_what_is_wrong(sources, target, message):
    with pytest.raises(rt.InputError, match=message):
        rt.rank(sources, target)


def test_adapt_refuses_a_library(library):
    with pytest.raises(rt.InputError, match="is a library"):
        rt.adapt(library, None, "CartPole-v1")
