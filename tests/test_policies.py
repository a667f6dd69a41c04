"""Agents that only act, most with Box actions, against their own libraries' actions."""

import pickle
import shutil
import zipfile
from collections import OrderedDict
from copy import deepcopy
from io import BytesIO

import cloudpickle
import gymnasium as gym
import numpy as np
import own_agents
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
import yaml
from gymnasium import spaces
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from test_importers import (
    FRAMES,
    UNSORTED,
    VECTOR,
    Sampled,
    batched,
    preferences,
    reloaded,
    rllib_connectors,
    save_runner,
)
from torch import nn
from torch.distributions import Categorical, Normal

import raytransfer as rt
from raytransfer.agents.importers.live import as_agent
from raytransfer.agents.importers.old_weights import read_old_weights
from raytransfer.agents.importers.pickles import read_pickle, to_array, to_space
from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import agent_action_space, load_agent, save_agent
from raytransfer.experiments.agent_files import import_agent
from raytransfer.experiments.inputs import fingerprints
from raytransfer.runs.claims import claim
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.trust import Trust
from raytransfer.tasks.environments import BorrowedTask

pytestmark = pytest.mark.filterwarnings("ignore")
TORQUES = spaces.Box(np.float32([-2, 0.1]), np.float32([3, 0.6]))
GRID = spaces.Box(-2, 3, (2, 2))
CHOICES = spaces.Discrete(4)


def make_env(observations=VECTOR, actions=TORQUES):
    env = Sampled(observations)
    env.action_space = actions
    return env


def task_of(observations=VECTOR, actions=TORQUES):
    return BorrowedTask(make_env(observations, actions))


def assert_acts(agent, task, expected):
    outputs = preferences(agent, task)
    found = outputs if task.continuous else outputs.argmax(axis=1)
    np.testing.assert_allclose(found, np.reshape(expected, found.shape), atol=2e-5)


# Stable-Baselines3


def vec_env(observations=VECTOR, actions=TORQUES, **normalise):
    envs = DummyVecEnv([lambda: make_env(observations, actions)])
    if normalise:
        envs = VecNormalize(envs, **normalise)
        for _ in range(5):
            envs.reset()
        envs.training = False
    return envs


def make_model(algorithm, envs, policy=None, use_sde=False, **settings):
    is_dict = isinstance(envs.observation_space, spaces.Dict)
    options = {"use_sde": True} if use_sde else {}
    if hasattr(algorithm, "load_replay_buffer"):
        options["buffer_size"] = 1
    policy = policy or ("MultiInputPolicy" if is_dict else "MlpPolicy")
    model = algorithm(policy, envs, policy_kwargs={"net_arch": [8, 7]} | settings, **options)
    # Large enough to reach the bounds, where clipping and squashing differ.
    generator = torch.Generator().manual_seed(0)
    for weights in model.policy.parameters():
        fan_in = weights[0].numel() if weights.ndim > 1 else 4
        weights.data.normal_(0, 2 / fan_in**0.5, generator=generator)
    return model


def predicted(model, space):
    observations = batched(space)
    if normaliser := model.get_vec_normalize_env():
        observations = normaliser.normalize_obs(observations)
    return model.predict(observations, deterministic=True)[0]


def save_as_zoo(model, folder, **config):
    (folder / "Task-v0").mkdir(parents=True)
    model.save(folder / "Task-v0.zip")
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(folder / "Task-v0/vecnormalize.pkl")
        config["normalize"] = True
    (folder / "Task-v0/config.yml").write_text(yaml.dump(OrderedDict(config)), newline="\r\n")
    return str(folder)


SOME_KEYS = {"clip_obs": 1.2, "norm_obs_keys": ["velocity"]}


@pytest.mark.parametrize(
    ("algorithm", "space", "actions", "normalise", "settings"),
    [
        (sb3.PPO, VECTOR, TORQUES, {"clip_obs": 1.2}, {}),
        (sb3.PPO, VECTOR, TORQUES, {}, {"use_sde": True, "squash_output": True}),
        (sb3.PPO, VECTOR, GRID, {"norm_obs": False}, {"use_sde": True, "net_arch": []}),
        (sb3.PPO, UNSORTED, CHOICES, SOME_KEYS, {"activation_fn": nn.ReLU}),
        (sb3.PPO, FRAMES, TORQUES, {}, {"policy": "CnnPolicy", "features_extractor_kwargs": {}}),
        (sb3.A2C, spaces.Discrete(5), TORQUES, {}, {"net_arch": {"pi": [5], "vf": [6, 6]}}),
        (sb3_contrib.TRPO, GRID, TORQUES, {"epsilon": 0.1}, {"activation_fn": nn.PReLU}),
        (sb3.SAC, VECTOR, GRID, {}, {"activation_fn": nn.ELU}),
        (sb3.SAC, VECTOR, TORQUES, {}, {"use_sde": True, "clip_mean": 0.5}),
        (sb3.SAC, VECTOR, TORQUES, {}, {"use_sde": True, "clip_mean": 0}),
        (sb3_contrib.TQC, UNSORTED, TORQUES, SOME_KEYS, {"use_sde": True}),
        (sb3.TD3, VECTOR, TORQUES, {"clip_obs": 5}, {"net_arch": {"pi": [5], "qf": [6]}}),
        (sb3.DDPG, VECTOR, TORQUES, {}, {"net_arch": []}),
        (sb3.DQN, UNSORTED, CHOICES, SOME_KEYS, {}),
    ],
)
def test_a_model_acts_as_it_predicts_live_and_from_a_zoo_folder(
    algorithm, space, actions, normalise, settings, tmp_path
):
    model = make_model(algorithm, vec_env(space, actions, **normalise), **settings)
    task, expected = task_of(space, actions), predicted(model, space)
    for agent in (as_agent(model, task), import_agent(save_as_zoo(model, tmp_path), task, False)):
        assert_acts(pickle.loads(pickle.dumps(reloaded(agent, tmp_path))), task, expected)
        assert (agent.differentiable, agent.gives_values) == (True, algorithm is sb3.DQN)
        assert not any("baselines" in type(part).__module__ for part in agent.modules())


class Doubled(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)

    def forward(self, observations):
        return 2 * observations


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (sb3.PPO, {}),
        (sb3.PPO, {"use_sde": True, "squash_output": True}),
        (sb3.SAC, {"use_sde": True}),
        (sb3.TD3, {}),
    ],
)
def test_a_live_model_with_its_own_extractor_acts_as_it_predicts(algorithm, settings):
    model = make_model(algorithm, vec_env(), features_extractor_class=Doubled, **settings)
    assert_acts(as_agent(model, task_of()), task_of(), predicted(model, VECTOR))


@pytest.mark.parametrize(
    ("model_name", "normaliser_name"),
    [
        ("agent.zip", "vecnormalize.pkl"),
        ("ppo-Task-v0.zip", "vec_normalize.pkl"),
        ("rl_model_500_steps.zip", "rl_model_vecnormalize_500_steps.pkl"),
    ],
)
def test_a_normaliser_beside_a_zip_is_used_and_watched(model_name, normaliser_name, tmp_path):
    model = make_model(sb3.PPO, envs := vec_env(clip_obs=2))
    model.save(path := str(tmp_path / model_name))
    before = fingerprints({"source": {"policy": path}})
    envs.save(tmp_path / normaliser_name)
    assert_acts(import_agent(path, task_of(), False), task_of(), predicted(model, VECTOR))
    assert fingerprints({"source": {"policy": path}}) != before


def test_a_zoo_folder_gives_its_final_model_and_its_best_keeps_the_normaliser(tmp_path):
    final, best = (make_model(each, vec_env(clip_obs=2)) for each in (sb3.PPO, sb3.SAC))
    save_as_zoo(final, tmp_path)
    best.save(tmp_path / "best_model.zip")
    for path, model in ((tmp_path, final), (tmp_path / "best_model.zip", best)):
        assert_acts(import_agent(str(path), task_of(), False), task_of(), predicted(model, VECTOR))


def in_the_old_format(value):
    torch.save(value, file := BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


def old_zip(model, weights, folder):
    model.save(folder / "new.zip")
    with (
        zipfile.ZipFile(folder / "new.zip") as new,
        zipfile.ZipFile(folder / "old.zip", "w") as out,
    ):
        out.writestr("data", new.read("data"))
        out.writestr("policy.pth", in_the_old_format(weights))
    return str(folder / "old.zip")


def test_an_old_zip_with_shared_layers_acts_as_it_did(tmp_path):
    model = make_model(sb3.PPO, vec_env())
    old = {
        key.replace("policy_net.0", "shared_net.0").replace("policy_net.2", "policy_net.0"): each
        for key, each in model.policy.state_dict().items()
    }
    agent = import_agent(old_zip(model, old, tmp_path), task_of(), False)
    assert_acts(agent, task_of(), predicted(model, VECTOR))


def test_weights_from_before_torch_1_6_are_read_exactly():
    weights = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.BatchNorm1d(5)).state_dict()
    weights["view"], weights["wide"] = weights["0.weight"].T[1:], torch.rand(2).double()
    content = in_the_old_format(weights)
    torch.testing.assert_close(read_old_weights(BytesIO(content)), weights, rtol=0, atol=0)
    with pytest.raises(EOFError):
        read_old_weights(BytesIO(content[:-4]))


def test_no_code_in_old_weights_is_run(tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    file = old_zip(make_model(sb3.PPO, vec_env()), {"weight": Touching()}, tmp_path)
    with pytest.raises(rt.InputError, match=r"old\.zip"):
        import_agent(file, task_of(), False)
    assert not (tmp_path / "touched").exists()


def test_a_frame_stack_is_asked_for_and_then_acts_from_an_episodes_first_step(tmp_path):
    envs = VecFrameStack(vec_env(clip_obs=2), 3)
    model = make_model(sb3.SAC, envs)
    folder = save_as_zoo(model, tmp_path, frame_stack=3)
    with pytest.raises(rt.InputError, match=r"FrameStackObservation\(env, 3") as refusal:
        import_agent(folder, task_of(), False)
    advice = str(refusal.value).partition(" names ")[2].partition(" for its")[0]
    env = eval(advice, {"gymnasium": gym, "env": make_env()})
    task = BorrowedTask(deepcopy(env))
    envs.unwrapped.envs[0].observation_space.seed(0)
    theirs = [envs.reset()[0], *(envs.step(np.zeros((1, 2)))[0][0] for _ in range(3))]
    ours = [env.reset()[0], *(env.step(np.zeros(2))[0] for _ in range(3))]
    expected = model.predict(np.array(theirs), deterministic=True)[0]
    for agent in (as_agent(model, task), reloaded(import_agent(folder, task, False), tmp_path)):
        np.testing.assert_allclose(as_policy(agent)(task.layout.states(ours)), expected, atol=2e-5)


@pytest.mark.parametrize("as_list", [False, True])
def test_a_missing_wrapper_is_named_and_with_it_the_agent_acts(as_list, tmp_path):
    name = "sb3_contrib.common.wrappers.TimeFeatureWrapper"
    env = TimeFeatureWrapper(make_env())
    model = make_model(sb3.PPO, DummyVecEnv([lambda: env]))
    folder = save_as_zoo(model, tmp_path, env_wrapper=[{name: {"a": 1}}] if as_list else name)
    with pytest.raises(rt.InputError, match=rf"\(5,\).*config.yml names {name}$"):
        import_agent(folder, task_of(), False)
    agent = reloaded(import_agent(folder, task := BorrowedTask(env), False), tmp_path)
    assert_acts(agent, task, predicted(model, env.observation_space))
    assert agent.wrappers == (name,)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "Task-v0/vecnormalize.pkl").unlink(), "vecnormalize.pkl is missing"),
        (lambda f: (f / "Task-v0/vecnormalize.pkl").write_text("no"), "not a saved VecNormalize"),
        (lambda f: vec_env(GRID, clip_obs=1).save(f / "Task-v0/vecnormalize.pkl"), r"\(2, 2\)"),
        (lambda f: (f / "Task-v0/config.yml").write_text("a: [b"), "not an RL Zoo config"),
        (lambda f: (f / "Task-v0.zip").unlink(), "neither a Stable-Baselines3 zip nor"),
        (lambda f: (shutil.rmtree(f / "Task-v0"), (f / "b.zip").touch()), "several models"),
    ],
)
def test_a_bad_folder_names_its_cause(spoil, message, tmp_path):
    save_as_zoo(make_model(sb3.PPO, vec_env(clip_obs=2)), tmp_path)
    spoil(tmp_path)
    with pytest.raises(rt.InputError, match=message):
        import_agent(str(tmp_path), task_of(), False)


def test_other_action_bounds_are_taken_for_a_missing_wrapper():
    model = make_model(sb3.SAC, vec_env(actions=spaces.Box(-1, 1, (2,))))
    with pytest.raises(rt.InputError, match="RescaleAction"):
        as_agent(model, task_of())


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_gives_its_arrays_and_spaces_and_runs_nothing(protocol, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    arrays = [np.arange(6.0).reshape(2, 3).T, np.float32(3), np.arange(3, dtype=">i4")]
    space = spaces.Dict(z=UNSORTED, b=spaces.MultiBinary(3), m=spaces.MultiDiscrete([2, 3]))
    found, saved_space, _ = read_pickle(pickle.dumps([arrays, space, Toucher()], protocol))
    np.testing.assert_equal(list(map(to_array, found)), arrays)
    assert to_space(saved_space) == space
    assert not (tmp_path / "touched").exists()


# CleanRL and other torch modules


def mlp(outputs, inputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


class GaussianPPO(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic, self.actor_mean = mlp(1), mlp(2)
        self.actor_logstd = nn.Parameter(torch.zeros(1, 2))

    def get_action_and_value(self, x, action=None):
        normal = Normal(self.actor_mean(x), self.actor_logstd.exp())
        action = normal.sample()
        return action, normal.log_prob(action).sum(1), normal.entropy().sum(1), self.critic(x)

    def best(self, x):
        return self.actor_mean(x)


class CategoricalPPO(nn.Module):
    def __init__(self):
        super().__init__()
        self.network, self.actor, self.critic = mlp(4), nn.Linear(4, 4, False), nn.Linear(4, 1)

    def get_action_and_value(self, x, action=None):
        hidden = self.network(x * 3)
        choice = Categorical(logits=self.actor(hidden))
        return choice.sample(), None, choice.entropy(), self.critic(hidden)

    def best(self, x):
        return self.actor(self.network(x * 3)).argmax(dim=1)


class MeanAndLogStd(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc_mean, self.fc_logstd = mlp(2), mlp(2)

    def forward(self, x):
        return self.fc_mean(x), self.fc_logstd(x)

    def best(self, x):
        return self.fc_mean(x).tanh() * torch.tensor([2.5, 0.25]) + torch.tensor([0.5, 0.35])


class SACActor(MeanAndLogStd):
    def __init__(self):
        super().__init__()
        self.register_buffer("action_scale", torch.tensor([2.5, 0.25]))
        self.register_buffer("action_bias", torch.tensor([0.5, 0.35]))

    def get_action(self, x):
        mean, log_std = self(x)
        drawn = Normal(mean, log_std.exp()).rsample().tanh()
        return drawn * self.action_scale + self.action_bias, None, self.best(x)


class Unsquashed(MeanAndLogStd):
    def get_action(self, x):
        return Normal(self(x)[0], 1).sample()

    def best(self, x):
        return self.fc_mean(x)


class TD3Actor(MeanAndLogStd):
    forward = MeanAndLogStd.best


class ActionAndValue(nn.Module):
    def __init__(self):
        super().__init__()
        self.pi, self.v = mlp(2), mlp(1)

    def forward(self, x):
        return Normal(self.pi(x), 1), self.v(x)

    def best(self, x):
        return self.pi(x)


MODULES = [GaussianPPO, CategoricalPPO, MeanAndLogStd, SACActor, Unsquashed, TD3Actor]


def module_case(kind):
    torch.manual_seed(0)
    module, task = kind(), task_of(actions=CHOICES if kind is CategoricalPPO else TORQUES)
    best = module.best(torch.tensor(batched(VECTOR))).detach().numpy()
    return module, task, best.clip(TORQUES.low, TORQUES.high) if task.continuous else best


@pytest.mark.parametrize("kind", [*MODULES, ActionAndValue])
def test_a_torch_actor_takes_its_likeliest_action(kind):
    module, task, expected = module_case(kind)
    before = torch.get_rng_state()
    agent = as_agent(module, task)
    assert_acts(cloudpickle.loads(cloudpickle.dumps(agent)), task, expected)
    assert (agent.differentiable, agent.gives_values) == (True, False)
    assert torch.equal(before, torch.get_rng_state())


def test_an_actor_that_does_something_else_to_its_mean_is_refused():
    class Cubed(GaussianPPO):
        def get_action_and_value(self, x):
            return super().get_action_and_value(x)[0] ** 3

    with pytest.raises(rt.InputError, match="no deterministic actor"):
        as_agent(Cubed(), task_of())


def assert_stores_and_exports(agent, task, expected, folder):
    assert_acts(stored := reloaded(agent, folder), task, expected)
    states = torch.randn(5, *agent.state_shape, requires_grad=True)
    gradients = [torch.autograd.grad(each(states).sum(), states) for each in (agent, stored)]
    torch.testing.assert_close(*gradients)
    shapes = [{0: torch.export.Dim("batch")}]
    for each in (agent, stored):
        program = torch.export.export(each, (states.detach()[:3],), dynamic_shapes=shapes)
        torch.testing.assert_close(program.module()(states), agent(states))


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODULES)
def test_a_torch_actor_is_stored_and_exported(kind, tmp_path):
    module, task, expected = module_case(kind)
    assert_stores_and_exports(as_agent(module, task), task, expected, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "space", "settings"),
    [
        (sb3.SAC, UNSORTED, {}),
        (sb3.SAC, VECTOR, {"features_extractor_class": Doubled}),
        (sb3.PPO, VECTOR, {"features_extractor_class": Doubled, "use_sde": True}),
    ],
)
def test_a_model_is_stored_and_exported(algorithm, space, settings, tmp_path):
    envs = vec_env(space, **(SOME_KEYS if space is UNSORTED else {}))
    model, task = make_model(algorithm, envs, **settings), task_of(space)
    assert_stores_and_exports(as_agent(model, task), task, predicted(model, space), tmp_path)


# Functions and configs


@pytest.mark.parametrize("name", ["damping", "make_damping"])
def test_a_function_in_a_config_is_stored_by_its_name(name, tmp_path):
    source = {"env": "Pendulum-v1", "policy": f"own_agents:{name}"}
    plan = rt.check({"experiment": "source", "source": source})
    with claim(tmp_path, {"experiment": "source"}) as run:
        save_agent(run, "q", plan.agent)
    with pytest.raises(rt.InputError, match="--allow-code"):
        load_agent(run)
    agent = load_agent(RunFolder(run.path, trust=Trust.of(source)))
    expected = own_agents.damping(batched(plan.task.observation_space)).clip(-2, 2)
    assert_acts(cloudpickle.loads(cloudpickle.dumps(agent)), plan.task, expected)
    assert agent_action_space(run) == agent.action_space == plan.task.action_space
    assert (agent.continuous, agent.actions, agent.differentiable) == (True, 1, False)


def test_a_function_may_give_actions_in_the_shape_of_the_box():
    task = task_of(actions=GRID)
    agent = as_agent(lambda batch: batch.reshape(-1, 2, 2), task)
    assert_acts(agent, task, batched(VECTOR).clip(-2, 3))


@pytest.mark.parametrize("act", [lambda batch: batch, lambda batch: [0.0, 0.2], nn.Linear(4, 3)])
def test_the_wrong_number_of_actuators_is_refused(act):
    with pytest.raises(rt.InputError, match="the task's 2 actuators need"):
        as_agent(act, task_of())


def test_policy_and_q_together_are_refused():
    with pytest.raises(rt.InputError, match="policy or q, not both"):
        rt.check({"experiment": "source", "source": {"env": "E-v0", "policy": "a", "q": "b"}})


# RLlib


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "connectors", "model", "normalize_actions"),
    [
        ("PPO", ["filter"], {"vf_share_layers": False}, True),
        ("PPO", [], {"free_log_std": True, "vf_share_layers": True}, False),
        ("SAC", [], {"head_fcnet_hiddens": [6]}, True),
    ],
)
def test_an_rllib_actor_acts_as_its_env_runner_does(
    algorithm, connectors, model, normalize_actions, tmp_path
):
    from ray.rllib.algorithms import ppo, sac
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    seen, taken = [], []

    class Watched(gym.Wrapper):
        def reset(self, **_):
            seen[:] = [self.observation_space.sample()]
            return seen[-1], {}

        def step(self, action):
            taken.append(action)
            seen.append(self.observation_space.sample())
            return seen[-1], 0.0, False, False, {}

    gym.register(name := f"Watched{tmp_path.name[-2:]}-v0", lambda **_: Watched(make_env()))
    config = (ppo.PPOConfig() if algorithm == "PPO" else sac.SACConfig()).framework("torch")
    config.environment(name, normalize_actions=normalize_actions, clip_actions=True)
    config.rl_module(model_config={"fcnet_hiddens": [8]} | model)
    makers = rllib_connectors(*connectors)
    config.env_runners(env_to_module_connector=lambda *_: [make() for make in makers])
    runner, task = SingleAgentEnvRunner(config=config), task_of()
    for weights in runner.module.parameters():
        weights.data.normal_(0, 0.5)
    runner.sample(num_timesteps=20, explore=False)
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False
    runner.sample(num_timesteps=10, explore=False)
    agents = [reloaded(import_agent(save_runner(runner, tmp_path), task, True), tmp_path)]
    agents += [as_agent(runner.module, task)] if algorithm == "SAC" else []
    for agent in agents:
        found = as_policy(agent)(task.layout.states(seen[-9:-1]))
        np.testing.assert_allclose(found, taken[-8:], atol=2e-5)
        assert all(type(part).__module__.count("rllib") == 0 for part in agent.modules())
        assert "graph" not in agent.stored()[1]
