"""Agents from other libraries, live and in files, against those libraries' own outputs."""

import functools
import json
import time
import zipfile
from copy import deepcopy
from itertools import count
from pathlib import Path

import gymnasium as gym
import numpy as np
import own_agents
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from conftest import make_task
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

import raytransfer as rt
from raytransfer.agents.importers.live import as_agent
from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_agent, save_agent
from raytransfer.experiments.agent_files import import_agent
from raytransfer.runs.claims import claim

NUMBERS = count()
VECTOR = spaces.Box(-3, 3, (4,))
FRAMES = spaces.Box(0, 255, (36, 40, 3), np.uint8)
FLOAT_FRAMES = spaces.Box(0, 255, (42, 42, 4))
UNSORTED = spaces.Dict(velocity=spaces.Box(50, 150, (2,)), gear=spaces.Discrete(3), angle=VECTOR)


def examples(number):
    checks = list(HealthCheck)
    return settings(
        max_examples=number, derandomize=True, deadline=None, suppress_health_check=checks
    )


class Sampled(gym.Env):
    def __init__(self, space, first_action=0):
        self.observation_space = deepcopy(space)
        self.observation_space.seed(0)
        self.action_space = spaces.Discrete(4, start=first_action)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def task_of(space, first_action=0):
    name = f"Sampled{next(NUMBERS)}-v0"
    gym.register(name, lambda **_: Sampled(space, first_action))
    return make_task(name)


def samples(space):
    space = deepcopy(space)
    space.seed(1)
    drawn = [space.sample() for _ in range(12)]
    # Float frames from 0 to 255 hold whole numbers.
    return list(np.rint(drawn)) if space == FLOAT_FRAMES else drawn


def batched(space):
    return concatenate(space, samples(space), create_empty_array(space, 12))


def preferences(agent, task):
    space, raw = task.observation_space, samples(task.observation_space)
    if task.layout.flattened:
        raw = [spaces.flatten(space, each) for each in raw]
    return as_policy(agent)(task.layout.states(raw))


def assert_close(found, expected, tolerance=1e-4):
    expected = torch.as_tensor(expected).detach().numpy()
    np.testing.assert_allclose(found, expected, atol=tolerance * abs(expected).max(), rtol=0)


def reloaded(agent, folder):
    with claim(folder / f"run{next(NUMBERS)}", {"experiment": "source"}) as run:
        save_agent(run, "q", agent)
    return load_agent(run)


def import_returned(agent, task):
    """By `module:callable`, as the errors advise."""
    own_agents.returned = lambda: agent
    return import_agent("own_agents:returned", task, False)


sizes = st.integers(2, 5)
vectors = st.builds(lambda size, low: spaces.Box(low, low + 9, (size,)), sizes, st.integers(-9, 60))
discretes = st.builds(spaces.Discrete, sizes) | st.builds(
    spaces.MultiDiscrete, st.lists(sizes, min_size=1, max_size=3)
)
tables = st.builds(lambda *shape: spaces.Box(-50, 50, shape), sizes, sizes)
binaries = st.builds(spaces.MultiBinary, sizes)


@st.composite
def byte_grids(draw, sides=(3, 7, 20, 24)):
    side, channels = st.sampled_from(sides), draw(st.integers(1, 4))
    frame = draw(side), draw(side)
    shape = draw(st.sampled_from([(*frame, channels), (channels, *frame), frame]))
    low, high = draw(st.sampled_from([(0, 255), (0, 255), (0, 10), (0, 1), (1, 255)]))
    return spaces.Box(low, high, shape, np.uint8)


def dicts(parts):
    pairs = st.lists(
        st.tuples(st.sampled_from("zyxab"), parts), min_size=1, max_size=3, unique_by=lambda p: p[0]
    )
    return st.builds(spaces.Dict, pairs)


# Stable-Baselines3


def make_model(space, policy=None, algorithm=sb3.DQN, env=None, **policy_kwargs):
    policy = policy or ("MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy")
    small = {"buffer_size": 1} if algorithm in (sb3.DQN, sb3_contrib.QRDQN) else {"n_steps": 64}
    policy_kwargs = {"net_arch": [8, 7]} | policy_kwargs
    return algorithm(policy, env or Sampled(space), policy_kwargs=policy_kwargs, seed=0, **small)


def own_values(model, space):
    observations = batched(space)
    if normaliser := model.get_vec_normalize_env():
        observations = normaliser.normalize_obs(observations)
    tensors = model.policy.obs_to_tensor(observations)[0]
    if isinstance(model, sb3_contrib.QRDQN):
        return model.quantile_net(tensors).mean(dim=1)
    return model.q_net(tensors)


@pytest.mark.filterwarnings("ignore")
@examples(30)
@given(
    space=byte_grids() | vectors | tables | discretes | binaries,
    algorithm=st.sampled_from([sb3.DQN, sb3_contrib.QRDQN]),
    activation=st.sampled_from([nn.ReLU, nn.Tanh, nn.PReLU]),
    scaled=st.booleans(),
)
@example(spaces.Box(0, 255, (7, 7, 3), np.uint8), sb3.DQN, nn.ReLU, True)
@example(spaces.Box(0, 255, (3, 10, 10), np.uint8), sb3.DQN, nn.ReLU, True)
@example(spaces.Box(0, 10, (1, 20, 20), np.uint8), sb3.DQN, nn.ReLU, True)
def test_a_zip_and_its_live_model_give_the_models_own_values(
    tmp_path, space, algorithm, activation, scaled
):
    model = make_model(space, None, algorithm, activation_fn=activation, normalize_images=scaled)
    model.save(tmp_path / "agent.zip")
    task, expected = task_of(space), own_values(model, space)
    stored = reloaded(import_agent(str(tmp_path / "agent.zip"), task, False), tmp_path)
    assert_close(preferences(stored, task), expected)
    assert_close(preferences(as_agent(model, task), task), expected)


@pytest.mark.parametrize("scaled", [True, False])
def test_a_zip_of_a_convolutional_policy_gives_its_own_values(scaled, tmp_path):
    model, task = make_model(FRAMES, "CnnPolicy", normalize_images=scaled), task_of(FRAMES)
    model.save(tmp_path / "agent.zip")
    stored = reloaded(import_agent(str(tmp_path / "agent.zip"), task, False), tmp_path)
    assert_close(preferences(stored, task), own_values(model, FRAMES))


@pytest.mark.filterwarnings("ignore")
@examples(15)
@given(space=vectors | dicts(vectors | tables | discretes | binaries), normalised=st.booleans())
@example(spaces.Dict(view=FRAMES, speed=VECTOR), False)
@example(spaces.Dict(view=FRAMES, speed=VECTOR), True)
@example(FRAMES, True)
def test_a_live_model_keeps_its_dict_keys_and_its_vecnormalize(space, normalised):
    env = DummyVecEnv([lambda: Sampled(space)])
    if normalised:
        keys = None
        if isinstance(space, spaces.Dict):
            keys = [key for key, part in space.items() if part.dtype == np.float32]
        env = VecNormalize(env, clip_obs=1.5, norm_obs_keys=keys)
        for _ in range(5):
            env.reset()
    model, task = make_model(space, env=env), task_of(space)
    assert_close(preferences(as_agent(model, task), task), own_values(model, space))


class TanhPolicy(DQNPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs, activation_fn=nn.Tanh)


class DuelingNetwork(QNetwork):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.value = nn.Linear(self.features_dim, 1)

    def forward(self, observations):
        return super().forward(observations) + self.value(observations)


class DuelingPolicy(DQNPolicy):
    def make_q_net(self):
        return DuelingNetwork(**self._update_features_extractor(self.net_args))


class Pooled(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 5)
        self.convolution = nn.Conv2d(space.shape[0], 5, 3)

    def forward(self, frames):
        return self.convolution(frames).amax(dim=(2, 3))


@pytest.mark.parametrize(
    ("space", "keys", "cause"),
    [
        (VECTOR, {"policy": TanhPolicy}, "a policy class of its own"),
        (VECTOR, {"policy": DuelingPolicy}, "a policy class of its own"),
        (VECTOR, {"activation_fn": functools.partial(nn.LeakyReLU, 0.3)}, "its own activation"),
        (FRAMES, {"features_extractor_class": Pooled}, "its own features extractor"),
        (spaces.Dict(view=FRAMES, speed=VECTOR), {}, "images among its Dict observations"),
    ],
)
def test_a_zip_that_is_not_stock_is_refused_and_its_hint_works(space, keys, cause, tmp_path):
    model, task = make_model(space, **keys), task_of(space)
    model.save(tmp_path / "agent.zip")
    with pytest.raises(rt.InputError, match=cause) as refusal:
        import_agent(str(tmp_path / "agent.zip"), task, False)
    advised = eval(str(refusal.value).partition("that returns ")[2], {"DQN": sb3.DQN})
    stored = reloaded(import_returned(advised, task), tmp_path)
    assert_close(preferences(stored, task), own_values(model, space))
    assert_close(preferences(as_agent(advised.q_net, task), task), own_values(model, space))


def test_leftover_weights_are_not_dropped(tmp_path):
    model = make_model(VECTOR)
    model.q_net.value = nn.Linear(4, 1)
    model.save(tmp_path / "agent.zip")
    with pytest.raises(rt.InputError, match=r"such as q_net\.value\.weight"):
        import_agent(str(tmp_path / "agent.zip"), task_of(VECTOR), False)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    data = json.loads(entries["data"])
    change(data)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (entries | {"data": json.dumps(data)}).items():
            archive.writestr(name, content)


def test_a_zip_from_the_time_of_gym_gives_the_same_values(tmp_path):
    def as_gym_wrote_it(data):
        space = data["observation_space"]
        space["shape"] = space.pop("_shape")
        del space["low_repr"], space["high_repr"]

    model, task = make_model(FRAMES), task_of(FRAMES)
    model.save(tmp_path / "agent.zip")
    rewritten(tmp_path / "agent.zip", as_gym_wrote_it)
    agent = import_agent(str(tmp_path / "agent.zip"), task, False)
    assert_close(preferences(agent, task), own_values(model, FRAMES))


def test_the_hint_for_a_zip_that_is_not_stock_keeps_its_normaliser(tmp_path):
    from stable_baselines3.common.env_util import make_vec_env

    task = task_of(VECTOR)
    env = VecNormalize(DummyVecEnv([lambda: Sampled(VECTOR)]))
    for _ in range(5):
        env.reset()
    (model := make_model(VECTOR, TanhPolicy, env=env)).save(tmp_path / "Task-v0.zip")
    (tmp_path / "Task-v0").mkdir()
    env.save(tmp_path / "Task-v0/vecnormalize.pkl")
    with pytest.raises(rt.InputError, match="a policy class of its own") as refusal:
        import_agent(str(tmp_path / "Task-v0.zip"), task, False)
    names = {"DQN": sb3.DQN, "VecNormalize": VecNormalize, "make_vec_env": make_vec_env}
    hint = str(refusal.value).partition("that returns ")[2]
    advised = eval(hint, names | {"ENV": lambda: Sampled(VECTOR)})
    assert_close(preferences(import_returned(advised, task), task), own_values(model, VECTOR))


@pytest.mark.parametrize(
    ("algorithm", "space", "keys"),
    [
        (sb3.PPO, VECTOR, {}),
        (sb3.A2C, spaces.Discrete(5), {"share_features_extractor": False}),
        (sb3_contrib.TRPO, UNSORTED, {}),
    ],
)
def test_an_actor_critic_gives_its_own_logits_and_is_not_changed(algorithm, space, keys, tmp_path):
    model, task = make_model(space, algorithm=algorithm, **keys), task_of(space)
    # With gradients, so that the policy holds tensors that deepcopy refuses.
    expected = model.policy.get_distribution(model.policy.obs_to_tensor(batched(space))[0])
    before = dict(vars(model.policy)), dict(vars(model.policy.action_dist))
    agent = reloaded(as_agent(model, task), tmp_path)
    logits = torch.tensor(preferences(agent, task))
    assert_close(logits.log_softmax(dim=1), expected.distribution.logits, 1e-6)
    assert (agent.gives_values, agent.differentiable) == (False, True)
    assert (vars(model.policy), vars(model.policy.action_dist)) == before
    assert all(each.requires_grad for each in model.policy.parameters())


def test_a_model_that_does_not_act_greedily_is_refused_and_its_hint_works():
    class Contrary(DQNPolicy):
        def _predict(self, observations, deterministic=True):
            return self.q_net(observations).argmin(dim=1)

    model, task = make_model(VECTOR, Contrary), task_of(VECTOR)
    with pytest.raises(rt.InputError, match="does not take the action") as refusal:
        as_agent(model, task)
    advised = eval(str(refusal.value).partition("function: ")[2], {"model": model})
    chosen = preferences(as_agent(advised, task), task).argmax(axis=1)
    np.testing.assert_equal(chosen, own_values(model, VECTOR).argmin(dim=1).numpy())


# RLlib


def make_runner(task, connectors=(), algorithm="DQN", model=None, **training):
    from ray.rllib.algorithms import dqn, ppo
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

    config = (dqn.DQNConfig() if algorithm == "DQN" else ppo.PPOConfig()).training(**training)
    config.environment(task.config.env).rl_module(model_config=model or {"fcnet_hiddens": [8]})
    config.env_runners(env_to_module_connector=lambda *_: [make() for make in connectors])
    torch.manual_seed(0)
    runner = SingleAgentEnvRunner(config=config)
    runner.sample(num_timesteps=20, explore=False)
    return runner


def rllib_outputs(module, pipeline, space):
    from ray.rllib.env.single_agent_episode import SingleAgentEpisode

    for connector in pipeline.connectors:
        connector._update_stats = False
    episodes = [SingleAgentEpisode(observations=[each]) for each in samples(space)]
    batch = pipeline(rl_module=module, batch={}, episodes=episodes, explore=False, shared_data={})
    if hasattr(module, "compute_q_values"):
        return module.compute_q_values({"obs": batch["obs"].float()})["qf_preds"]
    return module.forward_inference(batch)["action_dist_inputs"]


def save_runner(runner, folder):
    path = folder / f"checkpoint{next(NUMBERS)}"
    runner.save_to_path(path)
    if not list(path.rglob("module_state.pkl")):
        runner.module.save_to_path(path / "rl_module")
    return str(path)


def rllib_connectors(*names):
    from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter

    known = {"flatten": FlattenObservations, "filter": MeanStdFilter}
    known["clip"] = functools.partial(MeanStdFilter, de_mean_to_zero=False, clip_by_value=2.0)
    return [known[name] for name in names]


leaves = vectors | tables | discretes


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@examples(15)
@given(
    space=leaves
    | dicts(leaves | dicts(leaves))
    | st.builds(spaces.Tuple, st.tuples(leaves, leaves)),
    connectors=st.sampled_from([["flatten"], ["flatten", "filter"], ["flatten", "clip"]]),
    dueling=st.booleans(),
)
@example(spaces.Box(50, 150, (4,)), [], True)
@example(spaces.Box(50, 150, (4,)), ["filter"], False)
@example(UNSORTED, ["flatten"], True)
@example(spaces.Box(50, 150, (2, 3)), ["filter", "flatten"], True)
def test_an_rllib_checkpoint_gives_its_own_values(tmp_path, space, connectors, dueling):
    task = task_of(space)
    runner = make_runner(task, rllib_connectors(*connectors), dueling=dueling)
    agent = import_agent(save_runner(runner, tmp_path), task, True)
    expected = rllib_outputs(runner.module, runner._env_to_module, space)
    assert_close(preferences(reloaded(agent, tmp_path), task), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "keys"),
    [
        (VECTOR, {"num_atoms": 5}),
        (VECTOR, {"algorithm": "PPO"}),
        (UNSORTED, {"connectors": ["flatten"]}),
        (FLOAT_FRAMES, {"model": {"head_fcnet_hiddens": [8]}}),
    ],
)
def test_a_live_rllib_module_gives_its_own_outputs(space, keys, tmp_path):
    task, connectors = task_of(space), rllib_connectors(*keys.get("connectors", []))
    runner = make_runner(task, **keys | {"connectors": connectors})
    agent = as_agent(runner.module, task)
    expected = rllib_outputs(runner.module, runner._env_to_module, space)
    assert_close(preferences(reloaded(agent, tmp_path), task), expected)
    assert (agent.gives_values, agent.differentiable) == ("algorithm" not in keys, True)


@pytest.mark.slow
def test_an_rllib_module_gets_stacked_bytes_as_its_atari_wrappers_give_them():
    model = {"head_fcnet_hiddens": [8]}
    module = make_runner(task_of(spaces.Box(-1, 1, (42, 42, 4))), model=model).module
    task = task_of(spaces.Box(0, 255, (4, 42, 42), np.uint8))
    frames = torch.tensor(batched(task.observation_space)).permute(0, 2, 3, 1) / 127.5 - 1
    expected = module.compute_q_values({"obs": frames})["qf_preds"]
    assert_close(preferences(as_agent(module, task), task), expected)


@pytest.mark.slow
def test_rllib_connectors_are_applied_or_refused_by_name(tmp_path):
    from ray.rllib.connectors.env_to_module import FlattenObservations
    from ray.rllib.connectors.env_to_module.observation_preprocessor import (
        SingleAgentObservationPreprocessor,
    )

    class Halve(SingleAgentObservationPreprocessor):
        def preprocess(self, observation, episode):
            return observation / 2

    task = task_of(VECTOR)
    runner = make_runner(task, [Halve])
    with pytest.raises(rt.InputError, match="uses the connector Halve"):
        import_agent(save_runner(runner, tmp_path), task, True)
    halved = task.layout.states(batched(VECTOR) / 2)
    expected = rllib_outputs(runner.module, runner._env_to_module, VECTOR)
    assert_close(as_policy(import_returned(runner.module, task))(halved), expected)
    with pytest.raises(rt.InputError, match="does not hold the filter"):
        as_agent(make_runner(task, rllib_connectors("filter")).module, task)
    task = task_of(UNSORTED)
    removing = functools.partial(
        FlattenObservations, UNSORTED, task.action_space, keys_to_remove=["gear"]
    )
    runner = make_runner(task, [removing])
    agent = import_agent(save_runner(runner, tmp_path), task, True)
    expected = rllib_outputs(runner.module, runner._env_to_module, UNSORTED)
    assert_close(preferences(agent, task), expected)


@pytest.mark.slow
@pytest.mark.parametrize("remote_runners", [0, 1])
def test_an_rllib_algorithm_keeps_its_filter_live_and_in_its_checkpoint(
    remote_runners, tmp_path, ray_running
):
    import cloudpickle
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    config = DQNConfig().environment("MountainCar-v0").reporting(min_time_s_per_iteration=0)
    config.reporting(min_sample_timesteps_per_iteration=40)
    # Until the first update, RLlib's copies of the module have different weights.
    config.training(num_steps_sampled_before_learning_starts=35)
    config.env_runners(
        num_env_runners=remote_runners, env_to_module_connector=lambda *_: MeanStdFilter()
    )
    algorithm, task = config.build_algo(), make_task("MountainCar-v0")
    try:
        algorithm.train()
        algorithm.save_to_path(checkpoint := tmp_path / "checkpoint")
        agents = [as_agent(algorithm, task)]
        module = algorithm.get_module()
        runners = algorithm.env_runner_group
        pipeline = runners.foreach_env_runner(lambda runner: runner._env_to_module)[-1]
    finally:
        algorithm.stop()
    with pytest.raises(rt.InputError, match="allow_pickle: true"):
        import_agent(str(checkpoint), task, False)
    for path in (checkpoint, checkpoint / "learner_group/learner/rl_module/default_policy"):
        agents.append(cloudpickle.loads(cloudpickle.dumps(import_agent(str(path), task, True))))
    for agent in agents:
        expected = rllib_outputs(module, pipeline, task.observation_space)
        assert_close(preferences(agent, task), expected)


# Torch modules and functions


def test_a_saved_module_of_torchs_own_layers_needs_no_flag(tmp_path):
    network = nn.Sequential(
        nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 4)
    )
    network(torch.randn(9, 4))
    torch.save(network, tmp_path / "q.pt")
    task = task_of(VECTOR)
    agent = reloaded(import_agent(str(tmp_path / "q.pt"), task, False), tmp_path)
    assert_close(preferences(agent, task), network.eval()(torch.tensor(batched(VECTOR))))


def test_a_saved_module_with_its_own_class_needs_the_flag(tmp_path):
    torch.save(own_agents.Balancer(), tmp_path / "q.pt")
    task = make_task("CartPole-v1")
    with pytest.raises(rt.InputError, match="allow_pickle: true"):
        import_agent(str(tmp_path / "q.pt"), task, False)
    agent = reloaded(import_agent(str(tmp_path / "q.pt"), task, True), tmp_path)
    expected = batched(task.observation_space) @ [0.05, 0.3, 3, 1]
    assert_close(preferences(agent, task)[:, 1], expected)


@pytest.mark.parametrize(
    "space",
    [FRAMES, spaces.Box(0, 1, (1, 24, 24)), spaces.Box(-1, 1, (24, 24, 3))],
    ids=["bytes", "from 0 to 1", "from -1 to 1"],
)
def test_a_module_gets_frames_as_its_environment_gives_them(space, tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(spaces.flatdim(space), 4))
    torch.save(network, tmp_path / "q.pt")
    task = task_of(space)
    agent = reloaded(import_agent(str(tmp_path / "q.pt"), task, False), tmp_path)
    # States keep 256 grey levels.
    assert_close(preferences(agent, task), network(torch.tensor(batched(space)).float()), 0.01)


def test_a_live_module_is_copied_and_left_in_training():
    network = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).double()
    before = deepcopy(network.state_dict())
    agent = as_agent(network, task_of(VECTOR))
    torch.testing.assert_close(network.state_dict(), before)
    assert (network.training, network[0].weight.requires_grad) == (True, True)
    assert (agent.training, agent.differentiable, agent.gives_values) == (False, True, True)


@examples(15)
@given(
    space=vectors | byte_grids() | discretes | dicts(leaves | binaries),
    first=st.integers(-2, 3),
)
@example(spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiDiscrete([2, 3], start=[1, 5])]), 1)
def test_a_function_gets_raw_observations_and_names_the_tasks_own_actions(space, first):
    seen = []

    def act(batch):
        seen.append(batch)
        leaf = next(iter(batch.values())) if isinstance(batch, dict) else batch
        return np.arange(len(leaf[0] if isinstance(leaf, tuple) else leaf)) % 4 + first

    task = task_of(space, first)
    agent = as_agent(act, task)
    np.testing.assert_equal(preferences(agent, task), np.eye(4)[np.arange(12) % 4])
    np.testing.assert_equal(seen[-1], batched(space))
    assert (agent.gives_values, agent.differentiable, agent.storable) == (False, False, False)


def test_a_module_may_hold_a_policy_squeeze_its_output_and_change_its_input():
    class Wrapper(nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, observations):
            return self.policy.q_net(observations.mul_(2)).squeeze()

    model, states = make_model(VECTOR), torch.ones(1, 1, 4)
    values = as_agent(Wrapper(model.policy), task_of(VECTOR))(states)
    torch.testing.assert_close(values, model.q_net(torch.full((1, 4), 2.0)))
    assert (states == 1).all()


def test_a_function_may_give_values():
    task = task_of(VECTOR)
    agent = as_agent(lambda batch: 2 * batch, task)
    assert_close(preferences(agent, task), 2 * batched(VECTOR))
    assert (agent.gives_values, agent.differentiable) == (True, False)


# Bad agents


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: sb3.SAC("MlpPolicy", "Pendulum-v1", buffer_size=1),
            "has actions in Box",
        ),
        (lambda: sb3_contrib.RecurrentPPO("MlpLstmPolicy", "CartPole-v1"), "is recurrent"),
        (lambda: make_model(VECTOR), "has 4 actions, and the task has 2"),
        (lambda: lambda batch: np.full(len(batch), 2), "chose the action 2"),
        (lambda: lambda batch: np.full(len(batch), 0.5), "chose the action 0.5"),
        (lambda: lambda batch: (np.zeros(len(batch)), None), "return its first item"),
        (lambda: lambda batch: 0, r"into \(\)"),
        (lambda: lambda batch: np.full((len(batch), 2), np.nan), "gives NaN"),
        (lambda: {"weights": 1}, "is of type dict"),
    ],
)
def test_bad_live_agents_name_their_cause(make, message):
    with pytest.raises(rt.InputError, match=message):
        as_agent(make(), make_task("CartPole-v1"))


@pytest.fixture(scope="module")
def bad_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    (folder / "text.zip").write_text("no")
    torch.save(nn.Linear(4, 2).state_dict(), folder / "weights.pt")
    sb3.PPO("MlpPolicy", "CartPole-v1").save(folder / "ppo.zip")
    sb3.DQN("MlpPolicy", "Acrobot-v1", buffer_size=9).save(folder / "acrobot.zip")
    return folder


@pytest.mark.parametrize(
    ("q", "message"),
    [
        ("own_agents:three_actions", r"into \(2, 3\), and the task's 2 actions"),
        ("own_agents:local_class", r"fails on observations of shape \(2, 4\)"),
        ("own_agents:no_module", "not a torch.nn.Module"),
        ("own_agents:missing", "cannot import agent"),
        ("nowhere.zip", "cannot read the agent"),
        ("text.zip", "is damaged, or is not"),
        ("weights.pt", "weights without their network"),
        ("ppo.zip", "gives no action values, as q needs; give it as policy"),
        ("acrobot.zip", r"takes observations of shape \(6,\)"),
    ],
)
def test_bad_agent_files_name_their_cause(q, message, bad_files, monkeypatch):
    monkeypatch.chdir(bad_files)
    with pytest.raises(rt.InputError, match=message):
        rt.check({"experiment": "source", "source": {"env": "CartPole-v1", "q": q}})


def sparse_file(path):
    with path.open("wb") as file:
        file.truncate(3 * 2**30)


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data", "{}")
        archive.writestr("policy.pth", "")
        archive.getinfo("policy.pth").file_size = 3 * 2**30


def repeated_weights(path):
    network = nn.Linear(4, 2)
    network.weight = nn.Parameter(torch.zeros(1).expand(10**5, 10**5))
    torch.save(network, path)


def huge_padding(path):
    torch.save(nn.Sequential(nn.ZeroPad1d(10**10), nn.AdaptiveAvgPool1d(2)), path)


@pytest.mark.parametrize("write", [sparse_file, zip_bomb, repeated_weights, huge_padding])
def test_an_oversized_file_is_refused_quickly(write, tmp_path):
    write(path := Path(tmp_path, "agent.zip"))
    start = time.process_time()
    with pytest.raises(rt.InputError, match="too large"):
        import_agent(str(path), make_task("CartPole-v1"), False)
    assert time.process_time() - start < 3
