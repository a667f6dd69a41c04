"""`adapt`, `act`, `wrap` and `export`, with live objects and no Ray."""

import pickle
import subprocess
import sys

import changed
import gymnasium as gym
import numpy as np
import own_agents
import pytest
import stable_baselines3 as sb3
import torch
from conftest import TESTS, cli
from gymnasium.utils.env_checker import check_env
from toys import Catch

import raytransfer as rt

slow = pytest.mark.slow
QUICK = {"steps": 4000, "episodes": 3, "quiet": True, "updates": 0}
# It has neither raytransfer nor the user's modules.
RUN_EXPORT = """
import sys
sys.modules["raytransfer"] = None
import numpy as np
file, inputs = sys.argv[1], list(np.load(sys.argv[2]).values())
if file.endswith(".onnx"):
    sys.modules["torch"] = None
    import onnxruntime
    session = onnxruntime.InferenceSession(file)
    names = [each.name for each in session.get_inputs()]
    run = lambda batch: session.run(None, dict(zip(names, batch)))[0]
else:
    import torch
    module = torch.export.load(file).module()
    run = lambda batch: module(*map(torch.from_numpy, batch))[0].numpy()
actions = [run([x[:1] for x in inputs]), run([x[1:] for x in inputs])]
np.save(sys.argv[3], np.concatenate(actions))
"""


def balance(observations):
    return (observations @ [0.05, 0.3, 3.0, 1.0] > 0).astype(int)


def episode_return(env, act, seed=0):
    (observation, _), total, ended = env.reset(seed=seed), 0.0, False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(act(observation[None])[0])
        total, ended = total + reward, terminated or truncated
    return total


def random_observations(env, count):
    env.action_space.seed(0)
    observations = [env.reset(seed=0)[0]]
    while len(observations) < count:
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        observations.append(env.reset()[0] if terminated or truncated else observation)
    return observations


def exported_actions(file, *inputs):
    np.savez(file.with_name("inputs.npz"), *inputs)
    call = [sys.executable, "-I", "-c", RUN_EXPORT, file, "inputs.npz", "actions.npy"]
    subprocess.run(call, cwd=file.parent, check=True)
    return np.load(file.with_name("actions.npy"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Mixed sensors, and swapped actions that are numbered -1 and 0."""
    out = tmp_path_factory.mktemp("adapt") / "run"
    return rt.adapt(own_agents.Balancer(), "CartPole-v1", changed.signed_actions, out=out, **QUICK)


@pytest.fixture(scope="module")
def frames(catch_source):
    env = rt.Disguise(Catch(), rotate=90, invert=True, actions=[1, 2, 0])
    return rt.adapt(catch_source, None, env, 3000, quiet=True, updates=30), env


def test_act_gives_actions_that_the_target_accepts(saved):
    assert saved.summary["verdict"] == "helped"
    assert episode_return(changed.signed_actions(), rt.load_run(saved.path).act) == 500


def test_the_agent_plays_the_wrapped_target_unchanged(saved):
    env = rt.load_run(saved.path).wrap(changed.signed_actions())
    source = gym.make("CartPole-v1")
    assert (env.observation_space, env.action_space) == (
        source.observation_space,
        source.action_space,
    )
    assert episode_return(env, balance) == 500
    with pytest.raises(rt.InputError, match="give it the wrappers"):
        saved.wrap("Acrobot-v1")


@pytest.mark.filterwarnings("ignore")
def test_the_wrapper_passes_gymnasiums_check_can_be_pickled_and_trains(frames):
    result, target = frames
    env = result.wrap(target)
    check_env(env, skip_render_check=True)
    copy = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal(copy.reset(seed=1)[0], env.reset(seed=1)[0])
    assert np.abs(env.reset(seed=1)[0] - Catch().reset(seed=1)[0].astype(float)).mean() < 2
    assert sb3.DQN("MlpPolicy", copy, buffer_size=200).learn(120).num_timesteps == 120


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("outer", [lambda env: env, gym.Wrapper], ids=["rebuilt", "not rebuilt"])
def test_the_wrapper_passes_the_check_whether_or_not_the_target_can_be_rebuilt(saved, outer):
    check_env(saved.wrap(outer(changed.signed_actions())), skip_render_check=True)


def test_a_live_target_is_one_copy_whose_steps_are_all_counted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    robot, states = (
        changed.Counted(changed.mixed()),
        (np.random.get_state()[1], torch.get_rng_state()),
    )
    result = rt.adapt(balance, gym.make("CartPole-v1"), robot, **QUICK | {"episodes": 0})
    assert 2000 < robot.steps == result.summary["target_steps"] <= 4000
    assert (result.summary["verdict"], "score" in result.summary) == ("helped", False)
    assert not list(tmp_path.iterdir())
    assert (np.random.get_state()[1] == states[0]).all() and torch.get_rng_state().equal(states[1])
    assert result.evaluate(2).mean == 500
    with pytest.raises(rt.InputError, match="use wrap"):
        result.export("a.onnx")


def test_a_saved_run_of_a_live_target_plays_one_that_it_is_given(saved):
    run = rt.load_run(saved.path)
    with pytest.raises(rt.InputError, match="pass it as env"):
        run.evaluate()
    assert run.evaluate(2, env=changed.signed_actions).mean == 500


def test_adapt_and_run_give_the_same_map(tmp_path, ray_running):
    source = {"env": "CartPole-v1", "q": "own_agents:Balancer"}
    settings = {"memory_steps": 1500, "selection_steps": 1500, "updates": 20}
    config = {"experiment": "transfer", "seed": 4, "source": source, "target": "changed:Mixed-v0"}
    config |= {"correspondence": settings, "evaluation": {"episodes": 2}}
    run = rt.run(config, out=tmp_path / "run", quiet=True)
    agent, envs = own_agents.Balancer(), (gym.make("CartPole-v1"), changed.mixed())
    result = rt.adapt(agent, *envs, 3000, seed=4, episodes=0, quiet=True, updates=20)
    for name in ("trained", "correspondence"):
        np.testing.assert_equal(result.read_weights(name), run.read_weights(name))
    assert result.summary["target_steps"] == run.summary["target_steps"]
    assert run.summary["train_nodes"]


def test_the_diagnosis_says_what_changed_at_the_top_of_the_page(frames):
    result, _ = frames
    page = result.report().read_text()
    assert "<title>raytransfer: From " in page
    assert page.index("What changed: turned 90°") < page.index("nearest source frame")
    assert page.index("nearest source frame") < page.index("<table")
    assert result.read_arrays("diagnosis")["mapped"].shape == (3, 32, 32)


def test_the_diagnosis_names_a_change_of_units():
    result = rt.adapt(balance, "CartPole-v1", changed.in_other_units, **QUICK)
    (line,) = [each for each in result.summary["changes"] if each.startswith("sensor 3")]
    assert float(line.split()[3]) == pytest.approx(57.3, rel=0.05)
    assert "follows the source&#39;s dynamics" in result.report().read_text()


@pytest.mark.parametrize("name", ["a.pt2", pytest.param("a.onnx", marks=slow)])
def test_an_export_of_a_vector_map_acts_alike_without_raytransfer(saved, name, tmp_path):
    result = cli("export", saved.path, tmp_path / name)
    assert (result.returncode, result.stderr) == (0, "")
    assert str(TESTS.parent).encode() not in (tmp_path / name).read_bytes()
    observations = np.array(random_observations(changed.signed_actions(), 2000))
    assert (
        exported_actions(tmp_path / name, observations) == saved.act(observations)
    ).mean() >= 0.999


@slow
@pytest.mark.parametrize("name", ["a.pt2", "a.onnx"])
def test_an_export_of_a_frame_map_acts_alike_without_raytransfer(frames, name, tmp_path):
    result, env = frames
    observations = np.array(random_observations(env, 1000))
    actions = exported_actions(result.export(tmp_path / name), observations)
    assert (actions == result.act(observations)).mean() >= 0.999


@slow
def test_a_tuple_of_discrete_observations_is_wrapped_and_exported(tmp_path):
    torch.manual_seed(0)
    result = rt.adapt(torch.nn.Linear(45, 2), "Blackjack-v1", "Blackjack-v1", **QUICK)
    env = result.wrap("Blackjack-v1")
    assert env.reset(seed=0)[0] in gym.make("Blackjack-v1").observation_space
    observations = random_observations(gym.make("Blackjack-v1"), 200)
    actions = exported_actions(result.export(tmp_path / "a.onnx"), *np.array(observations).T)
    assert actions.tolist() == result.act(observations).tolist()


def test_a_method_from_outside_works_in_adapt(tmp_path):
    keys = {"method": changed.MatchSpreads, "out": tmp_path / "run"}
    rt.adapt(own_agents.Balancer(), "CartPole-v1", changed.in_other_units, **QUICK | keys)
    run = rt.load_run(tmp_path / "run")
    assert episode_return(changed.in_other_units(), run.act) == 500
    assert run.summary["changes"] == ["sensors rescaled"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 10}, "steps should be from 200"),
        ({"episodes": 1}, "episodes should be at least 2"),
        ({"agent": 3}, "of type int"),
        ({"source_env": None}, "source_env is needed"),
        ({"target_env": "Pendulum-v1"}, "and the target Box"),
        ({"target_env": gym.make_vec("CartPole-v1", 2)}, "of a vector of them, give one"),
        ({"target_env": Catch()}, "the source gives vectors, and the target frames"),
        ({"updatse": 1}, "did you mean 'updates'"),
        ({"settings": {"selection": {"clear_gian": 1}}}, "did you mean 'clear_gain'"),
        ({"method": "changed:Scaling"}, "not a subclass"),
    ],
)
def test_bad_arguments_name_their_cause(changes, message):
    arguments = {"agent": balance, "source_env": "CartPole-v1", "target_env": "CartPole-v1"}
    with pytest.raises(rt.InputError, match=message):
        rt.adapt(**arguments | changes)


def test_a_folder_that_holds_a_run_and_an_unknown_format_are_refused(saved, tmp_path):
    with pytest.raises(rt.InputError, match="holds a run"):
        rt.adapt(balance, "CartPole-v1", "CartPole-v1", out=saved.path)
    with pytest.raises(rt.InputError, match=r"should end in \.onnx or \.pt2"):
        saved.export(tmp_path / "a.zip")
