"""Transfers that need training: Box actions, faulty sensors, delay and changed physics."""

import pickle
from dataclasses import replace
from io import BytesIO

import gymnasium as gym
import hover
import numpy as np
import pytest
import torch
from conftest import TESTS, make_task
from gymnasium.utils.env_checker import check_env

import raytransfer as rt
from raytransfer.agents.importers.live import as_agent
from raytransfer.config.schema import CorrespondenceConfig, LossConfig, SourceExperiment
from raytransfer.correspondence.pipeline import Pipeline
from raytransfer.correspondence.player import Player
from raytransfer.correspondence.problem import SourceData
from raytransfer.correspondence.vectors.method import VectorMethod
from raytransfer.correspondence.worker import Worker
from raytransfer.errors import InputError
from raytransfer.progress import Progress
from raytransfer.sources.model import fit_model
from raytransfer.sources.source import agent_memory, random_memory

HOVER = "hover:Hover-v0"
REWIRED = {"mix_sensors": 1, "shift_sensors": 2, "permute_actuators": [1, 0]}
REWIRED |= {"scale_actuators": [-1, 1]}
BRIEF = {"correction": {"rounds": 4, "iterations": 8}, "imagination": {"copies": 64}}


def score(env, act, episodes=5):
    total = 0
    for seed in range(episodes):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(act(observation[None])[0])
            total, ended = total + reward, terminated or truncated
    return total / episodes


def by_function(observations):
    return hover.function(observations).astype(np.float32)


def adapt(agent, target, **keys):
    return rt.adapt(agent, HOVER, target, **{"steps": 6000, "episodes": 5, "quiet": True} | keys)


@pytest.fixture(scope="module")
def rewired(tmp_path_factory):
    target, out = rt.Disguise(gym.make(HOVER), **REWIRED), tmp_path_factory.mktemp("box") / "run"
    adapt(hover.controller(), target, out=out)
    return rt.load_run(out), target


def test_mixed_sensors_and_rewired_actuators_are_undone(rewired):
    run, target = rewired
    summary, home = run.summary, score(gym.make(HOVER), by_function)
    assert (summary["verdict"], summary["kept"]) == ("helped", "trained")
    assert summary["target_steps"] <= 6000
    assert score(target, run.act) == pytest.approx(home, rel=0.1)
    assert summary["changes"][0] == "all 4 sensors are mixed"
    assert [each.count("-") for each in summary["changes"][1:]] in ([0, 1], [1, 0])
    assert run.report().exists()


def test_wrap_act_and_export_agree(rewired, tmp_path):
    run, target = rewired
    wrapped = pickle.loads(pickle.dumps(run.wrap(target)))
    check_env(wrapped, skip_render_check=True)
    assert score(wrapped, by_function) == pytest.approx(score(target, run.act), rel=1e-3)
    observations = np.stack([target.reset(seed=seed)[0] for seed in range(7)])
    run.export(tmp_path / "a.pt2")
    actions, *_ = torch.export.load(tmp_path / "a.pt2").module()(torch.tensor(observations))
    np.testing.assert_allclose(actions, run.act(observations), atol=1e-5)


@pytest.mark.slow
def test_a_delay_is_made_up_for_and_only_wrap_plays_it(tmp_path):
    target = rt.Disguise(gym.make(HOVER), delay=5, mix_sensors=2)
    adapt(hover.controller(), target, out=tmp_path / "run")
    run = rt.load_run(tmp_path / "run")
    assert "a 5-step delay" in run.summary["changes"]
    home = score(gym.make(HOVER), by_function)
    assert score(rt.Disguise(gym.make(HOVER), delay=5), by_function) < 2 * home
    assert score(run.wrap(target), by_function) == pytest.approx(home, rel=0.1)
    assert run.summary["recovered"] > 0.95
    for use in (lambda: run.act(np.zeros((1, 4))), lambda: run.export(tmp_path / "a.pt2")):
        with pytest.raises(InputError, match="wrap"):
            use()


@pytest.mark.slow
@pytest.mark.parametrize("agent", [hover.controller(), hover.function], ids=["module", "function"])
def test_changed_physics_gets_a_correction(agent, tmp_path):
    target = gym.make(HOVER, wind=1.5)
    run = adapt(agent, target, settings=BRIEF)
    assert run.summary["verdict"] == "helped"
    assert run.summary["target_steps"] <= 6000
    corrected = score(target, run.act)
    assert corrected > 0.5 * score(target, by_function)
    assert score(run.wrap(target), by_function) == pytest.approx(corrected, rel=1e-3)
    if agent is not hover.function:
        run.export(tmp_path / "a.pt2")
        observations = torch.randn(5, 4)
        actions, *_ = torch.export.load(tmp_path / "a.pt2").module()(observations)
        np.testing.assert_allclose(actions, run.act(observations.numpy()), atol=1e-5)


@pytest.mark.slow
def test_an_unchanged_target_gets_no_map():
    summary = adapt(hover.controller(), gym.make(HOVER)).summary
    assert (summary["verdict"], summary["kept"]) == ("unchanged", "unchanged")


@pytest.mark.slow
@pytest.mark.parametrize(
    "variants",
    [
        {"sensor_noise": [0.01, 0.03, 0.005, 0.04], "mix_sensors": 3},
        {"saturate_sensors": [1, 1, 0.1, 1], "mix_sensors": 3},
        {"delay": 2, "mix_sensors": 3, "actions": [1, 0]},
    ],
    ids=["noise", "saturation", "delay"],
)
def test_faulty_sensors_with_discrete_actions(variants):
    target, agent = rt.Disguise(gym.make("CartPole-v1"), **variants), "../docs/dqn_cartpole.zip"
    summary = rt.adapt(TESTS / agent, "CartPole-v1", target, episodes=5, quiet=True).summary
    assert summary["kept"] == "trained"
    assert summary["recovered"] > 0.85


def test_box_and_discrete_actions_do_not_correspond():
    with pytest.raises(InputError, match=r"actions Box.* and the target Discrete"):
        adapt(hover.controller(), "CartPole-v1")


@pytest.mark.slow
def test_an_agent_that_lacks_its_normaliser_stops_the_run():
    with pytest.raises(InputError, match="no better than random"):
        adapt(lambda observations: hover.function(observations + 3), gym.make(HOVER))


@pytest.mark.slow
def test_a_restored_learner_ends_where_an_unbroken_one_does():
    task, config = make_task(HOVER), SourceExperiment(source=HOVER, dynamics={"updates": 200})
    agent = as_agent(hover.controller(), task)
    own, random = agent_memory(task, agent, config), random_memory(task, config)
    model = fit_model(task, agent, random, own, config, Progress(quiet=True)).model
    variants = [{"mix_sensors": 1}, {"sensor_noise": 0.03}]
    target = make_task(HOVER, env_kwargs={"wind": 2}, variants=variants)
    quick = BRIEF | {"rounds": {"most": 1, "good": 2}, "likelihood": {"trials": [20]}}
    method = VectorMethod(CorrespondenceConfig(updates=40, settings=quick), LossConfig())
    pipeline = Pipeline(SourceData(agent, model, own, random), target, method)
    problem = pipeline.source.facing(pipeline.gather(), target.action_space)
    start = method.align(problem)[0]
    problem = replace(problem, player=Player(target, Worker(), 3000))

    def learner():
        return method.learner(start, problem, 0, Worker())

    unbroken, states = learner(), []
    for _ in unbroken.learn():
        torch.save(unbroken.state(), file := BytesIO())
        states.append(file.getvalue())
    assert unbroken.pair.correction and unbroken.steps <= 3000
    for state in (states[0], states[2], states[3], states[-2]):
        resumed = learner()
        resumed.restore(torch.load(BytesIO(state), weights_only=True))
        list(resumed.learn())
        assert resumed.steps == unbroken.steps
        assert resumed.candidates().keys() == unbroken.candidates().keys()
        torch.testing.assert_close(
            resumed.pair.state_dict(), unbroken.pair.state_dict(), atol=0, rtol=0
        )


@pytest.mark.slow
def test_two_train_workers_correct_for_physics(tmp_path):
    quick = {"correction": {"rounds": 2, "iterations": 6}, "imagination": {"batches": 2}}
    quick |= {"rounds": {"most": 1}, "likelihood": {"nonlinear_trial": 10}}
    config = {
        "experiment": "transfer",
        "source": {"env": HOVER, "policy": "hover:controller"},
        "target": {"env": HOVER, "env_kwargs": {"wind": 1.5}, "variants": [{"mix_sensors": 1}]},
        "correspondence": {"workers": 2, "updates": 240, "settings": quick},
        "evaluation": {"episodes": 5},
    }
    run = rt.run(config, out=tmp_path / "run")
    summary = run.summary
    assert len(summary["train_nodes"]) == 2
    assert summary["score"] > summary["no_transfer_score"]
    assert summary["memory_steps"] + summary["learning_steps"] < summary["target_steps"] <= 10_000
    assert run.metrics("correspondence")["target_model"].count() == 2
