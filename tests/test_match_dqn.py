"""A match whose learner is RLlib's DQN."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import make_task
from own_agents import Balancer

import raytransfer as rt
from raytransfer.config.schema import DQNConfig
from raytransfer.distributed.dqn import build_dqn
from raytransfer.experiments.agent_files import import_agent
from raytransfer.tasks.rollouts import advised

pytestmark = pytest.mark.usefixtures("ray_running")
SMALL = {"dynamics": {"memory_steps": 1500, "updates": 10}, "evaluation": {"episodes": 3}}
MATCH = SMALL | {
    "experiment": "match",
    "target": {"env": "CartPole-v1"},
    "learner": {"trainer": "dqn", "goal": 450, "check_every": 2000},
    "methods": ["auto", "lsm", "epsilon_greedy"],
    "seeds": 1,
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ("Wobbler", "Balancer")}
    for name, out in folders.items():
        source = {"env": "CartPole-v1", "q": f"own_agents:{name}"}
        rt.run(SMALL | {"experiment": "source", "source": source}, out=out)
    return list(map(str, folders.values()))


@pytest.fixture(scope="module")
def run(sources, tmp_path_factory):
    config = MATCH | {"source": sources, "dqn": {"steps": 20_000, "steps_per_update": 400}}
    return rt.run(config, out=tmp_path_factory.mktemp("match"))


def test_auto_starts_from_the_source_that_plays_and_pays_for_finding_it(run, sources):
    auto, lsm, alone = run.trials().to_dict("records")
    assert (auto["source"], auto["score"]) == (sources[1], 500)
    assert 250 < auto["steps_to_goal"] == auto["probe_steps"] <= 1000
    assert lsm["source"] in sources
    # Fifty updates teach DQN next to nothing.
    assert np.isnan(alone["steps_to_goal"])
    for trial in (auto, lsm, alone):
        assert trial["target_steps"] == 20_000 + trial["selection_steps"]
    assert alone["explore_prob"] == run.config["dqn"]["explore_prob"] == 0.02


def test_the_best_trials_network_acts_and_is_reported(run, tmp_path):
    saved, env = rt.load_run(run.path), gym.make("CartPole-v1")
    observation, _ = env.reset(seed=1)
    for _ in range(300):
        observation, _, fell, *_ = env.step(saved.act(observation[None])[0])
        assert not fell
    assert saved.evaluate().mean == 500
    assert saved.export(tmp_path / "policy.pt2").exists()
    assert "epsilon_greedy" in saved.report(tmp_path / "report").read_text()


def test_advice_is_taken_with_its_chance():
    policy = advised(lambda s: np.tile([1.0, 0], (len(s), 1)), lambda s: np.c_[-s, s], 0.3, seed=0)
    assert policy(np.ones(10_000)).argmax(axis=1).mean() == pytest.approx(0.3, abs=0.02)


def test_a_remote_runner_explores_by_the_advisers_actions():
    task = make_task("CartPole-v1")
    settings = DQNConfig(steps=512, warmup_steps=511, explore_prob=1)
    algorithm = build_dqn(task, settings, None, 0)
    algorithm.adviser = import_agent("own_agents:Balancer", task, False)
    try:
        algorithm.train()
        steps = algorithm.local_replay_buffer.sample(200).transitions
    finally:
        algorithm.stop()
    best = Balancer()(torch.from_numpy(steps.states[:, 0])).argmax(dim=1)
    assert steps.actions.tolist() == best.tolist()


def test_sources_of_no_use_are_left_alone(tmp_path):
    """They are trained for too few steps to learn anything."""
    config = MATCH | {"source": {"env": "CartPole-v1"}, "methods": "auto", "dqn": {"steps": 4000}}
    trials = rt.run(config, ["dqn.steps_per_update=2000"], out=tmp_path).trials()
    assert trials["source"].fillna("").tolist() == [""]
    assert trials["probe_steps"][0] > 0


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("methods=[prq]", "with DQN the methods are"),
        ("episodes=10", "episodes is for Q-learning"),
        ("learner.learning_rate=0.1", "learning_rate is for Q-learning"),
        ("learner.trainer=q_learning", "goal needs learner.trainer dqn"),
        ("source={env: Acrobot-v1}", r"Acrobot-v1 has states \(1, 6\)"),
        ("source=pong", r"source pong has states \(4, 84, 84\)"),
    ],
)
def test_what_dqn_cannot_use_is_named(override, message):
    with pytest.raises(rt.InputError, match=message):
        rt.check(MATCH | {"source": {"env": "CartPole-v1"}}, [override])
