"""Fine-tuning imported agents, and a source chosen from a list."""

from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import own_agents
import pytest
import torch
from conftest import TESTS, make_task
from torch import nn

import raytransfer as rt
from raytransfer.agents.dqn.imported import ImportedQNetwork
from raytransfer.agents.dqn.units import ValueUnits, value_units
from raytransfer.agents.importers.layers import Standardise
from raytransfer.agents.importers.live import as_agent
from raytransfer.agents.saved import load_agent, save_agent
from raytransfer.correspondence.method import Method, Settings
from raytransfer.runs.claims import claim
from raytransfer.tasks.given import as_task
from raytransfer.tasks.memory import Memory

ZIP = {"env": "CartPole-v1", "q": str(TESTS.parent / "docs/dqn_cartpole.zip")}
CARTPOLE = {"experiment": "finetune", "source": ZIP, "target": "CartPole-v1"}
slow = pytest.mark.slow


@pytest.fixture
def reloaded(tmp_path):
    with claim(tmp_path / "agents", {"experiment": "source"}) as folder:

        def reload(agent):
            save_agent(folder, "q", agent)
            return load_agent(folder)

        yield reload


def with_statistics():
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.LayerNorm(8), nn.Linear(8, 2)
    return nn.Sequential(Standardise([1] * 4, [2] * 4), *layers), "CartPole-v1", 6


def convolutional():
    import stable_baselines3 as sb3

    env = gym.wrappers.ResizeObservation(gym.make("toys:Catch-v0"), (36, 36))
    return sb3.DQN("CnnPolicy", env, buffer_size=1), env, 10


def normalised_quantiles():
    from sb3_contrib import QRDQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    env = VecNormalize(make_vec_env("CartPole-v1"))
    env.reset()
    return QRDQN("MlpPolicy", env, buffer_size=1), "CartPole-v1", 6


def dueling_rllib():
    from ray.rllib.algorithms.dqn import DQNConfig

    config = DQNConfig().rl_module(model_config={"fcnet_hiddens": [8]})
    return config.get_rl_module_spec(env=gym.make("CartPole-v1")).build(), "CartPole-v1", 6


@pytest.mark.parametrize(
    "make",
    [
        with_statistics,
        *(
            pytest.param(m, marks=slow)
            for m in (convolutional, normalised_quantiles, dueling_rllib)
        ),
    ],
)
def test_an_imported_network_starts_as_it_was_trains_its_weights_and_is_stored(make, reloaded):
    torch.manual_seed(0)
    model, env, weights = make()
    with as_task(env) as task:
        agent = reloaded(as_agent(model, task))
    states = 3 * torch.rand(5, *agent.state_shape)
    before = agent(states)
    network = ImportedQNetwork(agent, [1, 0, 1], ValueUnits(3, -2)).train()
    values = network.values(network.foreground(states))
    torch.testing.assert_close(values, 3 * before[:, [1, 0, 1]] - 2)

    assert len(network.weights) == weights
    values[:, 0].sum().backward()
    assert all(each.grad.any() for each in network.weights)
    torch.optim.Adam(network.parameters(), 1e-3).step()
    after = network(states)
    assert not torch.allclose(after[:, 0], after[:, 2])
    torch.testing.assert_close(reloaded(network)(states), after, rtol=1e-4, atol=1e-4)
    assert agent(states).equal(before)


def test_an_action_that_only_repeats_another_loses_the_tie():
    agent = as_agent(own_agents.Balancer(), make_task("CartPole-v1"))
    network = ImportedQNetwork(agent, [1, 0, 1], ValueUnits(50, 100), spare=[0])
    assert set(network(torch.randn(50, 1, 4)).argmax(dim=1).tolist()) == {1, 2}


def episode(rewards, ends):
    """Its state is the number of its step."""
    rows = np.arange(len(rewards))
    last = rows == rows[-1]
    frames = np.arange(len(rows) + 1, dtype=np.float32)[:, None]
    return Memory(
        frames, rows[:, None], rows[:, None] + 1, 0 * rows, np.float32(rewards), last & ends, last
    )


@pytest.mark.parametrize(
    ("values", "memory", "discount", "units"),
    [
        # The returns are 2, 4 and 8.
        ([2, 4, 8], episode([0, 0, 8], True), 0.5, (1, 0)),
        ([0.2, 0.4, 0.8], episode([0, 0, 8], True), 0.5, (10, 0)),
        # Trained under a discount of 0.9. A time limit does not end the return.
        ([10, 10, 10], episode([1, 1, 1], False), 0.99, (10, 0)),
        ([-3, -3, -3], episode([0, 0, 6], True), 1, (2, 12)),
        ([5, 5, 5], episode([0, 0, 0], False), 1, (1, -5)),
    ],
)
def test_values_are_put_in_the_units_of_the_returns(values, memory, discount, units):
    def agent(states):
        return torch.tensor(values).float()[states.long().flatten(), None] - torch.tensor([0, 1])

    module = nn.Module()
    module.forward = agent
    assert value_units(module, memory, discount) == pytest.approx(units, abs=1e-3)


def actor_critic():
    from stable_baselines3 import PPO

    return PPO("MlpPolicy", "CartPole-v1")


class Detached(own_agents.Balancer):
    def forward(self, observations):
        return super().forward(observations).detach()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("source={env: CartPole-v1, q: 'test_finetune:Detached'}", "no gradients.*docs/sb3.md"),
        ("target=Pendulum-v1", "Box actions.*docs/sb3.md"),
        ("dqn.steps=5", "put those for fine-tuning under finetune"),
        pytest.param(
            "source={env: CartPole-v1, policy: 'test_finetune:actor_critic'}",
            "no action values.*docs/sb3.md",
            marks=slow,
        ),
        pytest.param("source={env: CartPole-v1, q: 'own_agents:scripted'}", "Script", marks=slow),
    ],
)
def test_what_cannot_be_fine_tuned_is_refused_by_the_check(override, message):
    with pytest.raises(rt.InputError, match=message):
        rt.check(CARTPOLE, [override])


@dataclass(frozen=True)
class Delay:
    most: int = 3


@dataclass(frozen=True)
class DelaySettings(Settings):
    delay: Delay = field(default_factory=Delay)


class Delaying(Method):
    settings_type = DelaySettings


def test_the_map_keeps_no_state():
    method = "correspondence.method=test_finetune:Delaying"
    assert rt.check(CARTPOLE, [method]).method.settings.delay.most == 0
    assert rt.check(CARTPOLE, [method, "experiment=transfer"]).method.settings.delay.most == 3
    with pytest.raises(rt.InputError, match=r"delay\.most must be 0"):
        rt.check(CARTPOLE, [method, "correspondence.settings.delay.most=2"])


def test_a_box_task_needs_a_policy():
    with pytest.raises(rt.InputError, match=r"Box actions.*policy"):
        rt.check({"experiment": "source", "env": "Pendulum-v1"})


def test_a_list_inherits_only_what_trained_all_its_sources():
    config = {"experiment": "finetune", "target": "ALE/Pong-v5"}
    assert rt.check(config | {"source": ["pong"]}).finetune.discount == 0.98
    listed = ["pong", {"env": "ALE/Breakout-v5"}]
    settings = rt.check(config | {"source": listed}).finetune
    assert (settings.discount, settings.clip_rewards) == (0.99, True)


class Doors(gym.Env):
    """The right door is the sign of one sensor. A `flipped` task pays, in cents, for the other."""

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, flipped=False):
        self.flipped = flipped

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        is_right = action == (self.state[int(self.flipped)] > 0)
        return self.draw(), is_right * (100.0 if self.flipped else 1.0), False, False, {}

    def draw(self):
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state


gym.register("Doors-v0", Doors, max_episode_steps=20)


def door_opener():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = torch.tensor([[-0.1, 0], [0.1, 0]])
    return layer


DOORS = {
    "experiment": "finetune",
    "source": {"env": "test_finetune:Doors-v0", "q": "test_finetune:door_opener"},
    "target": {"env": "test_finetune:Doors-v0", "env_kwargs": {"flipped": True}},
    "dynamics": {"memory_steps": 300, "updates": 10},
    "correspondence": {"method": "changed:MatchSpreads", "memory_steps": 300},
    "evaluation": {"episodes": 10},
    "finetune": {"steps": 6000, "warmup_steps": 500, "discount": 0, "explore_prob": 0.3},
    "checkpoint_seconds": 0,
}


@slow
@pytest.mark.usefixtures("ray_running")
def test_the_source_chosen_from_a_list_learns_resumes_acts_and_exports(tmp_path, monkeypatch):
    from raytransfer.distributed.dqn import FlatDQN

    def until_stopped(algorithm, train=FlatDQN.train):
        if algorithm.env_steps > 4000:
            raise KeyboardInterrupt
        train(algorithm)

    listed = [{"env": "CartPole-v1", "q": "test_finetune:Detached"}, DOORS["source"]]
    config, out = DOORS | {"source": listed}, tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FlatDQN, "train", until_stopped)
        rt.run(config, out=out)
    observations, before = np.float32([[0.5, -0.5], [-0.5, 0.5]]), rt.load_run(out).metrics("dqn")
    assert rt.load_run(out).act(observations).tolist() == [1, 0]
    run = rt.run(out / "config.yaml", out=out)
    assert run.metrics("dqn")[: len(before)].equals(before)
    assert "door_opener" in run.summary["chosen_source"]
    assert "no gradients" in run.summary["ranking"][-1]["unfit"]
    assert min(run.summary["score"], run.evaluate().mean) > 1700 > 1300 > run.summary["start_score"]
    run.export(tmp_path / "policy.pt2")
    actions, _ = torch.export.load(tmp_path / "policy.pt2").module()(torch.tensor(observations))
    assert actions.tolist() == run.act(observations).tolist() == [0, 1]


@slow
@pytest.mark.usefixtures("ray_running")
def test_in_a_sweep_ruinous_fine_tuning_leaves_the_imported_agent(tmp_path):
    overrides = ["target.env_kwargs={}", "sweep.finetune.start=[transfer, source_q]"]
    overrides += ["finetune={steps: 1000, warmup_steps: 100, learning_rate: 30}"]
    sweep = rt.run(DOORS, overrides, out=tmp_path)
    assert sweep.trials()["chosen_at_step"].tolist() == [0, 0]
    assert min(*sweep.trials()["score"], sweep.evaluate().mean) > 19
