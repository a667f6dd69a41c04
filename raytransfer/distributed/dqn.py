"""RLlib's DQN Algorithm with a flat replay buffer and sampling that overlaps learning."""

from collections import deque
from copy import deepcopy
from typing import cast

import numpy as np
import torch
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.dqn import DQNConfig as RLlibConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from raytransfer.agents.networks import QNetwork, to_arrays
from raytransfer.agents.replay import ReplayBuffer
from raytransfer.config import DQNConfig
from raytransfer.distributed.rllib_parts import MemoryRunner, QLearner, QModule
from raytransfer.errors import InputError
from raytransfer.hardware import keep_freed_memory
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed

RETURN_WINDOW = 16
# The span of the weight average, as a share of the whole run.
AVERAGED_SHARE = 0.02


class FlatDQN(DQN):
    """Runners gather the next fragments while the learner trains on the last.

    Their weights lag by exactly one fragment, so a seed still gives one result.
    """

    def setup(self, config: RLlibConfig) -> None:
        keep_freed_memory()
        self.settings: DQNConfig = config.env_config["settings"]
        torch.manual_seed(config.env_config["seed"])
        super().setup(config)
        self.env_steps = self.updates = 0
        self.latest_returns: deque[float] = deque(maxlen=RETURN_WINDOW)
        self._average: AveragedModel | None = None

    @property
    def network(self) -> QNetwork:
        """The network being trained."""
        return self.get_module().network

    def snapshot(self) -> QNetwork:
        """A copy for acting, on the CPU: the recent average, which plays more steadily."""
        network = cast(QNetwork, self._average.module) if self._average else self.network
        return deepcopy(network).cpu()

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> QModule:
        return self.learner_group._learner.module[module_id]

    def _create_local_replay_buffer_if_necessary(self, config: RLlibConfig) -> ReplayBuffer:
        seed = derive_seed(config.env_config["seed"], "replay")
        capacity = min(self.settings.replay_steps, self.settings.steps)
        return ReplayBuffer(capacity, config.n_step, config.gamma, seed)

    def training_step(self) -> None:
        runners = self.env_runner_group
        if not runners.num_in_flight_async_reqs():
            self._request_fragments()
        fragments = dict(runners.fetch_ready_async_reqs(timeout_seconds=None))
        for fragment in fragments.values():
            if isinstance(fragment, Exception):
                raise fragment
        steps = sum(len(memory) for memory, _ in fragments.values())
        self.env_steps += steps
        if self.env_steps < self.settings.steps:
            self._request_fragments()
        for runner in sorted(fragments):
            memory, returns = fragments[runner]
            self.local_replay_buffer.add(memory)
            self.latest_returns.extend(returns)
        self.metrics.log_value(
            (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), steps, reduce="lifetime_sum"
        )
        due = (self.env_steps - self.settings.warmup_steps) / self.settings.steps_per_update
        while self.updates + 1 <= due:
            self._update()
        if self._average is None:
            decay = np.exp(-steps / (AVERAGED_SHARE * self.settings.steps))
            self._average = AveragedModel(self.network, multi_avg_fn=get_ema_multi_avg_fn(decay))
        self._average.update_parameters(self.network)

    def _request_fragments(self) -> None:
        settings = self.settings
        request = {
            "weights": to_arrays(self.network),
            "explore_prob": np.interp(
                self.env_steps, [0, settings.explore_steps], [1, settings.explore_prob]
            ),
        }
        self.env_runner_group.foreach_env_runner_async("sample", kwargs=request)

    def _update(self) -> None:
        transitions, weights, places = self.local_replay_buffer.sample(self.settings.batch_size)
        self.updates += 1
        # The schedules follow updates, so they do not depend on the size of a fragment.
        step = self.settings.warmup_steps + int(self.updates * self.settings.steps_per_update)
        (result,) = self.learner_group.update(
            batch={**transitions._asdict(), "weights": weights},
            timesteps={NUM_ENV_STEPS_SAMPLED_LIFETIME: step},
        )
        td_errors = result["td_errors"]
        if not np.isfinite(td_errors).all():
            raise InputError("DQN diverged; lower dqn.learning_rate, or scale the rewards down")
        self.local_replay_buffer.prioritise(places, td_errors)


def build_dqn(task: Task, settings: DQNConfig, random_memory: Memory, seed: int) -> FlatDQN:
    """The Algorithm, with its runners started."""
    model = {"augmentation": settings.augmentation}
    use_gpu = settings.device != "cpu" and torch.cuda.is_available()
    rate = settings.learning_rate
    config = (
        RLlibConfig(FlatDQN)
        .environment(
            env_config={"task": task, "settings": settings, "seed": seed},
            clip_rewards=settings.clip_rewards,
        )
        .env_runners(
            env_runner_cls=MemoryRunner,
            num_env_runners=settings.runners,
            num_envs_per_env_runner=settings.envs_per_runner,
            rollout_fragment_length=max(settings.fragment_length, settings.n_step),
            create_local_env_runner=False,
            merge_env_runner_states=False,
            broadcast_env_runner_states=False,
        )
        .learners(learner_class=QLearner, num_learners=0, num_gpus_per_learner=int(use_gpu))
        .training(
            gamma=settings.discount,
            n_step=settings.n_step,
            double_q=False,
            lr=[[0, rate], [settings.steps, rate / 10]],
            adam_epsilon=1e-6,
            train_batch_size_per_learner=settings.batch_size,
            target_network_update_freq=settings.target_update_steps,
        )
        .rl_module(rl_module_spec=RLModuleSpec(QModule, model_config=model))
        .reporting(min_sample_timesteps_per_iteration=min(2_000, settings.steps))
    )
    algorithm = config.build_algo()
    for network in (algorithm.network, algorithm.get_module().target):
        network.normaliser.calibrate(random_memory)
    return algorithm
