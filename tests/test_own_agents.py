"""Agents in files that their own libraries wrote, and recorded transitions."""

import gymnasium as gym
import numpy as np
import own_agents
import pytest
import stable_baselines3 as sb3
import torch
from conftest import make_task
from ray.rllib.algorithms.dqn import DQNConfig
from torch import nn

import raytransfer as rt
from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_q, save_module
from raytransfer.experiments.agent_files import import_agent
from raytransfer.runs.claims import claim
from raytransfer.tasks.recorded import recorded_memory
from raytransfer.tasks.rollouts import collect

gym.register(
    "LargeCatch-v0", lambda: gym.wrappers.ResizeObservation(gym.make("toys:Catch-v0"), (42, 42))
)


def stored_values(name, env, folder, allow_pickle=False):
    """Raw observations, and the values that the agent gives once it is saved and loaded."""
    task, space = make_task(env), gym.make(env).observation_space
    with claim(folder / "run", {"experiment": "source"}) as run:
        save_module(run, "q", import_agent(str(name), task, allow_pickle))
    space.seed(0)
    observations = np.stack([space.sample() for _ in range(5)])
    return observations, as_policy(load_q(run))(task.layout.states(observations))


@pytest.mark.parametrize(
    ("env", "policy", "settings"),
    [
        ("CartPole-v1", "MlpPolicy", {"net_arch": [8, 9, 7], "activation_fn": nn.Tanh}),
        ("LargeCatch-v0", "CnnPolicy", {}),
        ("toys:Catch-v0", "MlpPolicy", {}),
    ],
)
def test_a_stable_baselines_zip_gives_its_own_values(env, policy, settings, tmp_path):
    model = sb3.DQN(policy, gym.make(env), buffer_size=100, policy_kwargs=settings).learn(120)
    model.save(tmp_path / "agent.zip")
    observations, values = stored_values(tmp_path / "agent.zip", env, tmp_path)
    expected = model.q_net(model.policy.obs_to_tensor(observations)[0]).detach()
    np.testing.assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize(("env", "dueling"), [("CartPole-v1", True), ("LargeCatch-v0", False)])
def test_an_rllib_checkpoint_needs_the_flag_and_gives_its_own_values(
    env, dueling, tmp_path, ray_running
):
    config = DQNConfig().environment(env).training(dueling=dueling)
    algorithm = config.build_algo()
    algorithm.save_to_path(tmp_path / "checkpoint")
    module = algorithm.get_module()
    algorithm.stop()
    with pytest.raises(rt.InputError, match="allow_pickle: true"):
        import_agent(str(tmp_path / "checkpoint"), make_task(env), False)
    observations, values = stored_values(tmp_path / "checkpoint", env, tmp_path, True)
    expected = module.compute_q_values({"obs": torch.tensor(observations).float()})["qf_preds"]
    np.testing.assert_allclose(values, expected.detach(), rtol=1e-4, atol=1e-4)


def test_a_saved_module_of_torchs_own_layers_needs_no_flag(tmp_path):
    network = nn.Sequential(
        nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2)
    )
    network(torch.randn(9, 4))
    torch.save(network, tmp_path / "q.pt")
    observations, values = stored_values(tmp_path / "q.pt", "CartPole-v1", tmp_path)
    np.testing.assert_allclose(
        values, network.eval()(torch.tensor(observations)).detach(), atol=1e-6
    )


def test_a_saved_module_with_its_own_class_needs_the_flag(tmp_path):
    torch.save(own_agents.Balancer(), tmp_path / "q.pt")
    with pytest.raises(rt.InputError, match="allow_pickle: true"):
        import_agent(str(tmp_path / "q.pt"), make_task("CartPole-v1"), False)
    observations, values = stored_values(tmp_path / "q.pt", "CartPole-v1", tmp_path, True)
    np.testing.assert_allclose(values[:, 1], observations @ [0.05, 0.3, 3, 1], atol=1e-5)


def test_a_callables_module_gets_raw_frames_from_0_to_255(tmp_path):
    observations, values = stored_values("own_agents:local_class", "toys:Catch-v0", tmp_path)
    np.testing.assert_equal(values, observations.max(axis=(1, 2)))


@pytest.mark.parametrize(
    ("q", "message"),
    [
        ("own_agents:three_actions", r"into \(2, 3\), and the task's 2 actions"),
        ("own_agents:local_class", r"fails on observations of shape \(2, 4\)"),
        ("own_agents:no_module", "not a torch.nn.Module"),
        ("own_agents:missing", "cannot import q"),
        ("nowhere.zip", "cannot read the agent"),
        ("text.zip", "is damaged, or is not"),
        ("weights.pt", "weights without their network"),
        ("ppo.zip", "holds no Stable-Baselines3 DQN"),
        ("acrobot.zip", r"takes observations of shape \(6,\)"),
    ],
)
def test_bad_agents_name_their_cause(q, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.zip").write_text("no")
    torch.save(nn.Linear(4, 2).state_dict(), "weights.pt")
    sb3.PPO("MlpPolicy", "CartPole-v1").save("ppo.zip")
    sb3.DQN("MlpPolicy", "Acrobot-v1", buffer_size=9).save("acrobot.zip")
    with pytest.raises(rt.InputError, match=message):
        rt.check({"experiment": "source", "source": {"env": "CartPole-v1", "q": q}})


def columns(memory, task):
    raw = [
        task.layout.arranged(memory.frames[each]) for each in (memory.states, memory.next_states)
    ]
    return {
        **dict(zip(("observations", "next_observations"), raw, strict=True)),
        "actions": memory.actions,
        "rewards": memory.rewards,
        "terminated": memory.terminated,
    }


def test_recorded_steps_become_the_same_memory_under_other_names_and_shapes(tmp_path):
    task = make_task("toys:Catch-v0")
    memory = collect(task, None, 150, seed=0)
    own = columns(memory, task)
    renamed = {"Obs": own["observations"], "next_obs": own["next_observations"]}
    renamed |= {"actions": memory.actions[:, None].astype(float), "rewards": memory.rewards}
    np.savez(tmp_path / "steps.npz", **renamed, dones=memory.terminated.astype(float))
    found = recorded_memory(str(tmp_path / "steps.npz"), task)
    np.testing.assert_equal(columns(found, task), own)
    np.testing.assert_equal(found.last, memory.last)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"next_observations": None}, "has no next_observations"),
        ({"rewards": np.zeros(3)}, r"rewards of shape \(3,\)"),
        ({"actions": np.zeros(150)}, "each action from 0 to 1"),
        ({"actions": np.full(150, 0.5)}, "whole numbers"),
        ({"observations": np.full((150, 4), np.nan)}, "finite numbers"),
        ({"observations": np.zeros((150, 5))}, r"not \(batch, 4\)"),
        ({"observations": np.array([{}] * 150)}, "plain arrays"),
    ],
)
def test_bad_recordings_name_their_cause(changes, message, tmp_path):
    task = make_task("CartPole-v1")
    arrays = columns(collect(task, None, 150, seed=0), task) | changes
    np.savez(tmp_path / "steps.npz", **{k: v for k, v in arrays.items() if v is not None})
    with pytest.raises(rt.InputError, match=message):
        recorded_memory(str(tmp_path / "steps.npz"), task)


MIXED = [{"mix_sensors": 5}, {"shift_sensors": 2}, {"actions": [1, 0]}]
QUICK = {
    "experiment": "transfer",
    "dynamics": {"memory_steps": 3000, "updates": 50},
    "correspondence": {"updates": 0, "memory_steps": 2000},
    "evaluation": {"episodes": 5},
}
BALANCER = {"env": "CartPole-v1", "q": "own_agents:Balancer"}


@pytest.fixture(scope="module")
def choice(tmp_path_factory, ray_running):
    sources = ["pong", BALANCER | {"q": "own_agents:Faller"}, BALANCER]
    sources.append({"env": "MountainCar-v0", "q": "test_own_agents:pusher"})
    config = QUICK | {"source": sources, "target": {"env": "CartPole-v1", "variants": MIXED}}
    return rt.run(config, ["correspondence.updates=20"], out=tmp_path_factory.mktemp("choice"))


def pusher():
    return nn.Linear(2, 3)


def test_of_several_sources_the_one_that_fits_and_plays_well_is_chosen(choice):
    summary = choice.summary
    assert summary["chosen_source"] == "own_agents:Balancer on CartPole-v1"
    assert (summary["score"], summary["matched"]) == (500, True)
    assert [row.get("shortlisted") for row in summary["ranking"]] == [True, True, False, None]
    first, second, other = (row["resemblance"] for row in summary["ranking"][:3])
    assert first == second > other
    assert "frames" in summary["ranking"][3]["unfit"]
    assert summary["target_steps"] > 2000 + 5000
    assert choice.evaluate().mean == 500
    assert "Balancer" in choice.report().with_name("ranking.csv").read_text()


def test_a_target_that_no_source_fits_is_not_matched(choice, tmp_path):
    config = QUICK | {"source": [str(choice.path / "sources/1")], "target": "Acrobot-v1"}
    run = rt.run(config, ["correspondence.selection_steps=0"], out=tmp_path)
    assert not run.summary["matched"]
    assert "No correspondence was found" in run.report().read_text()


def test_a_recording_alone_gives_a_policy_that_plays_the_real_task(choice, tmp_path):
    task = make_task("CartPole-v1", variants=MIXED)
    np.savez(tmp_path / "steps.npz", **columns(collect(task, None, 2000, seed=1), task))
    target = {"transitions": str(tmp_path / "steps.npz")}
    run = rt.run(
        QUICK | {"source": str(choice.path / "sources/1"), "target": target}, out=tmp_path / "run"
    )
    assert (run.summary["matched"], run.summary["target_steps"]) == (True, 2000)
    assert "has no score" in run.report().read_text()
    env = rt.Disguise(gym.make("CartPole-v1"), **{k: v for each in MIXED for k, v in each.items()})
    policy, (observation, _) = run.policy(), env.reset(seed=0)
    for _ in range(499):
        observation, _, fell, *_ = env.step(policy([observation])[0].argmax())
        assert not fell
    with pytest.raises(rt.InputError, match="has no env"):
        run.evaluate()
