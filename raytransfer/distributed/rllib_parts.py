"""An RLModule, a Learner and an EnvRunner for DQN, which are faster than RLlib's own."""

import traceback
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.rl_module.apis import QNetAPI, TargetNetworkAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_runner import EnvRunner
from torch import Tensor

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.augmentation import Augmenter
from raytransfer.agents.dqn.imported import Trainable
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.modules import as_policy, load_arrays
from raytransfer.distributed.runtime import node_name
from raytransfer.hardware import keep_freed_memory, mixed_precision
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import Rollout, advised
from raytransfer.tasks.seeds import derive_seed

Batch = dict[str, Tensor]


class Fragment(NamedTuple):
    memory: Memory
    returns: list[float]
    """Of the episodes that ended in it."""
    node: str


class QModule(TorchRLModule, QNetAPI, TargetNetworkAPI):
    """A Q-network and its target copy. Training batches hold frames as replay stores them."""

    def setup(self) -> None:
        shape, actions = self.observation_space.shape, int(self.action_space.n)
        self.network: Trainable = deepcopy(self.model_config["start"]) or QNetwork(shape, actions)
        self.augment = Augmenter(self.model_config["augmentation"] * self.network.pixels)

    def make_target_networks(self) -> None:
        self.target = make_target_network(self.network)

    def get_target_network_pairs(self) -> list[tuple[Trainable, Trainable]]:
        return [(self.network, self.target)]

    def compute_q_values(self, batch: Batch) -> Batch:
        return {"qf_preds": self.network(batch[Columns.OBS])}

    def forward_target(self, batch: Batch) -> Batch:
        foreground = self.target.foreground(batch["next_states"])
        return {"qf_preds": self._values(self.target, foreground)}

    def _forward(self, batch: Batch, **kwargs: Any) -> Batch:
        return {Columns.ACTIONS: self.compute_q_values(batch)["qf_preds"].argmax(dim=1)}

    def forward_train(self, batch: Batch, **kwargs: Any) -> Batch:
        foreground = self.augment(self.network.foreground(batch["states"]))
        return {
            "values": self._values(self.network, foreground),
            "next_values": self.forward_target(batch)["qf_preds"],
        }

    @staticmethod
    def _values(network: Trainable, foreground: Tensor) -> Tensor:
        if not network.pixels:
            return network.values(foreground)
        with mixed_precision(foreground.device):
            if torch.is_autocast_enabled(foreground.device.type):
                foreground = foreground.bfloat16()
            # Left to the first convolution, this change of layout is repeated in the backward pass.
            return network.values(foreground.contiguous(memory_format=torch.channels_last))


class QLearner(DQNTorchLearner):
    """DQN's Learner with ready-made n-step targets, and no statistics on every tensor."""

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        parameters = list(self.module[module_id].network.parameters())
        self.register_optimizer(
            module_id=module_id,
            optimizer=torch.optim.Adam(parameters, eps=config.adam_epsilon, fused=True),
            params=parameters,
            lr_or_lr_schedule=config.lr,
        )

    def compute_loss_for_module(self, *, batch: Batch, fwd_out: Batch, **kwargs: Any) -> Tensor:
        targets = batch["returns"] + batch["discounts"] * fwd_out["next_values"].amax(dim=1)
        taken = fwd_out["values"].gather(1, batch["actions"][:, None])[:, 0]
        self.td_errors = (taken - targets).detach().cpu().numpy()
        losses = torch.nn.functional.huber_loss(taken, targets, reduction="none")
        return (batch["weights"] * losses).mean()

    def update(self, *, training_data: Any, timesteps: dict[str, int], **kwargs: Any) -> dict:
        """One gradient step on one batch, without the stock loop's checks and bookkeeping."""
        batch = {
            name: torch.from_numpy(column).to(self.device)
            for name, column in training_data.batch.items()
        }
        outputs = self.module[DEFAULT_MODULE_ID].forward_train(batch)
        optimiser = self.get_optimizer()
        optimiser.zero_grad()
        self.compute_loss_for_module(batch=batch, fwd_out=outputs).backward()
        optimiser.step()
        self.after_gradient_based_update(timesteps=timesteps)
        return {"td_errors": self.td_errors}


class MemoryRunner(EnvRunner):
    """Steps its environments as one batch, and returns flat arrays in place of episodes."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        keep_freed_memory()
        self.task: Task = config.env_config["task"]
        spec = config.get_rl_module_spec(spaces=self.get_spaces(), inference_only=True)
        # A local runner must leave the learner's random numbers as a remote one would.
        with torch.random.fork_rng(devices=[]):
            self.module: QModule = spec.build()
        self.rollout: Rollout | None = None
        self.node = node_name()
        self._watching = ExitStack()
        # A local runner is watched with the rest of its process.
        if config.num_env_runners:
            self._watching.enter_context(config.env_config["watch"].applied())

    def sample(
        self,
        *,
        weights: dict[str, np.ndarray],
        explore_prob: float,
        env_steps: int,
        steps: int,
        adviser: Agent | None,
    ) -> Fragment | Exception:
        """Take `steps` steps: a multiple of its environments, or the last few of the training."""
        network = self.module.network
        load_arrays(network, weights)
        # A batch cannot step only some of its environments, so a new one takes the last few steps.
        count = self.config.num_envs_per_env_runner
        if steps < count:
            count = 1
        try:
            if not self.rollout or self.rollout.envs.count != count:
                self._close_rollout()
                self.rollout = self._start(env_steps, count)
            policy = as_policy(network)
            if adviser:
                seed = derive_seed(self.config.env_config["seed"], "advice", env_steps)
                policy, explore_prob = advised(policy, as_policy(adviser), explore_prob, seed), 0
            memory = self.rollout.record(policy, explore_prob, steps // count)
        except Exception as error:
            # If raised, RLlib would restart this runner and meet the same fault for ever.
            error.add_note(traceback.format_exc())
            return error
        rewards = memory.rewards.clip(-1, 1) if self.config.clip_rewards else memory.rewards
        memory = replace(memory, frames=network.compress(memory.frames), rewards=rewards)
        return Fragment(memory, self.rollout.pop_returns(), self.node)

    def _start(self, env_steps: int, count: int) -> Rollout:
        """A runner that joins late, after a failure, must not replay the first one's episodes."""
        purpose = f"training from {env_steps}" if env_steps else "training"
        seed = derive_seed(self.config.env_config["seed"], purpose, max(self.worker_index, 1))
        return Rollout(self.task, count, seed)

    def get_spaces(self) -> dict[str, tuple[gym.Space, gym.Space]]:
        states = gym.spaces.Box(-np.inf, np.inf, self.task.state_shape)
        spaces: tuple[gym.Space, gym.Space] = (states, gym.spaces.Discrete(self.task.actions))
        return {INPUT_ENV_SPACES: spaces, "__env_single__": spaces, DEFAULT_MODULE_ID: spaces}

    def set_state(self, state: dict[str, Any]) -> None:
        """Nothing to restore in a restarted runner: weights come with each request."""

    def assert_healthy(self) -> None:
        assert self.module

    def stop(self) -> None:
        with self._watching:
            self._close_rollout()

    def _close_rollout(self) -> None:
        rollout, self.rollout = self.rollout, None
        if rollout:
            rollout.close()
