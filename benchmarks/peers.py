"""The same jobs in other libraries, given our network and settings but their own loops."""

from collections import ChainMap
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig as RLlibConfig
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
from ray.rllib.utils.schedules.scheduler import Scheduler
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from raytransfer import Disguise, Run
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.config.schema import DQNConfig
from raytransfer.correspondence.vectors.networks import WIDTH
from raytransfer.tasks.environments import Task


class SameNetworkModule(DefaultDQNTorchRLModule):
    """RLlib's module, with our network in place of its encoder and heads."""

    def setup(self) -> None:
        self.uses_double_q, self.uses_dueling, self.num_atoms = False, False, 1
        self.epsilon_schedule = Scheduler(self.model_config["epsilon"], framework="torch")
        self.network = QNetwork(self.observation_space.shape, int(self.action_space.n))

    def get_initial_state(self) -> dict[str, Any]:
        return {}

    def make_target_networks(self) -> None:
        self.target = make_target_network(self.network)

    def get_target_network_pairs(self) -> list[tuple[QNetwork, QNetwork]]:
        return [(self.network, self.target)]

    def compute_q_values(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"qf_preds": self.network(batch["obs"])}

    def forward_target(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"qf_preds": self.target(batch["obs"])}


def documented_pong(config: dict[str, Any]) -> gym.Env:
    """Pong under RLlib's own Atari wrappers, with its float frames laid out for our network."""
    env = gym.make("ale_py:ALE/Pong-v5", frameskip=1, repeat_action_probability=0)
    env = wrap_atari_for_new_api_stack(env, dim=84, framestack=4)
    space = gym.spaces.Box(-1, 1, (4, 84, 84))
    return gym.wrappers.TransformObservation(env, lambda frames: frames.transpose(2, 0, 1), space)


def build_rllib(settings: DQNConfig, runners: int, batched: bool) -> Any:
    """With `batched`, it gets our batch of emulators and their byte frames."""

    def batched_pong(config: dict[str, Any]) -> AtariVectorEnv:
        return AtariVectorEnv("pong", settings.envs_per_runner, num_threads=1)

    tune.register_env("pong", batched_pong if batched else documented_pong)
    # RLlib reckons this ratio as if the local runner sampled too.
    intensity = settings.batch_size / settings.steps_per_update / (runners + 1)
    config = (
        RLlibConfig()
        .environment("pong", disable_env_checking=True)
        .env_runners(
            num_env_runners=runners,
            num_envs_per_env_runner=settings.envs_per_runner,
            rollout_fragment_length=settings.fragment_length,
            gym_env_vectorize_mode="vector_entry_point" if batched else "sync",
        )
        .training(
            train_batch_size_per_learner=settings.batch_size,
            training_intensity=intensity,
            n_step=settings.n_step,
            double_q=False,
            num_steps_sampled_before_learning_starts=settings.warmup_steps,
            target_network_update_freq=settings.target_update_steps,
            replay_buffer_config={"capacity": settings.replay_steps},
        )
        .rl_module(rl_module_spec=RLModuleSpec(SameNetworkModule))
    )
    return config.build_algo()


class SameTrunk(BaseFeaturesExtractor):
    def __init__(self, observation_space: gym.Space) -> None:
        super().__init__(observation_space, WIDTH)
        self.network = QNetwork(observation_space.shape, 1)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.network.trunk(self.network.foreground(self.network.shrink(states)))


class BatchedEmulators(DummyVecEnv):
    """Our batch of emulators behind Stable-Baselines3's interface."""

    def __init__(self, task: Task, count: int) -> None:
        self.batch = task.make_copies(count)

        def spaces_only() -> gym.Env:
            env: gym.Env = gym.Env()
            env.observation_space = self.batch.observation_space
            env.action_space = self.batch.action_space
            return env

        super().__init__([spaces_only] * count)

    def reset(self) -> np.ndarray:
        return self.batch.reset(0)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        states, rewards, _, ended, _ = self.batch.step(self.actions)
        return states, rewards, ended, [{} for _ in rewards]


def build_stable_baselines(task: Task, settings: DQNConfig) -> DQN:
    return DQN(
        "CnnPolicy",
        BatchedEmulators(task, settings.envs_per_runner),
        **_stable_baselines_settings(settings),
        policy_kwargs={
            "features_extractor_class": SameTrunk,
            "net_arch": [],
            "normalize_images": False,
        },
    )


def train_stable_baselines(source: Run) -> None:
    """A vector task's source run over again: its training alone, on two hidden layers like ours."""
    settings = DQNConfig(**source.config["dqn"])
    DQN(
        "MlpPolicy",
        make_vec_env(source.config["source"]["env"], settings.envs_per_runner),
        policy_kwargs={"net_arch": [WIDTH, WIDTH]},
        **_stable_baselines_settings(settings),
    ).learn(settings.steps)


def _stable_baselines_settings(settings: DQNConfig) -> dict[str, Any]:
    return {
        "buffer_size": settings.replay_steps,
        "learning_starts": settings.warmup_steps,
        "batch_size": settings.batch_size,
        "train_freq": int(settings.steps_per_update / settings.envs_per_runner),
        "n_steps": settings.n_step,
        "target_update_interval": settings.target_update_steps,
    }


def tune_nothing(sweep: Run) -> None:
    """As many trials as `sweep` has, which only report a number: the least that Tune can take."""
    with TemporaryDirectory() as storage:
        tune.Tuner(
            lambda config: {"score": 0},
            tune_config=tune.TuneConfig(num_samples=len(sweep.trials()), reuse_actors=True),
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        ).fit()


def play_plainly(run: Run, episodes: int) -> None:
    """The run's policy in Gymnasium's usual loop, on one environment."""
    policy, target = run.policy(), run.config["target"]
    env = Disguise(gym.make(target["env"]), **ChainMap(*target["variants"][::-1]))
    for seed in range(episodes):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observation, _, terminated, truncated, _ = env.step(policy([observation])[0].argmax())
            ended = terminated or truncated
