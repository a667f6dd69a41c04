"""RLlib's DQN Algorithm with a flat replay buffer and sampling that overlaps learning."""

import time
from copy import deepcopy
from typing import Any, cast

import numpy as np
import torch
import tree
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.dqn import DQNConfig as RLlibConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.dqn.replay import ReplayBuffer
from raytransfer.agents.modules import to_arrays
from raytransfer.config.schema import DQNConfig
from raytransfer.distributed.rllib_parts import Fragment, MemoryRunner, QLearner, QModule
from raytransfer.distributed.runtime import has_gpu, in_worker
from raytransfer.errors import DivergedError
from raytransfer.hardware import keep_freed_memory
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed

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
        self.games: list[dict[str, float]] = []
        """Each training episode's return, and the steps taken when it was heard of."""
        self.runner_nodes: set[str] = set()
        self._local_fragments: dict[int, Fragment | Exception] = {}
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
        if not (self._local_fragments or runners.num_in_flight_async_reqs()):
            self._request_fragments()
        ready = self._local_fragments or dict(runners.fetch_ready_async_reqs(timeout_seconds=None))
        self._local_fragments = {}
        fragments = []
        for _, fragment in sorted(ready.items()):
            if isinstance(fragment, Exception):
                raise fragment
            fragments.append(fragment)
        if not fragments:
            # Every runner has died, and RLlib is starting them again.
            time.sleep(0.2)
            return
        steps = sum(len(fragment.memory) for fragment in fragments)
        self.env_steps += steps
        if self.env_steps < self.settings.steps:
            self._request_fragments()
        for memory, returns, node in fragments:
            self.local_replay_buffer.add(memory)
            self.games += [{"env_steps": self.env_steps, "return": each} for each in returns]
            self.runner_nodes.add(node)
        self.metrics.log_value(
            (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), steps, reduce="lifetime_sum"
        )
        due = (self.env_steps - self.settings.warmup_steps) / self.settings.steps_per_update
        while self.updates + 1 <= due:
            self._update()
        self._averaged().update_parameters(self.network)

    def _averaged(self) -> AveragedModel:
        if self._average is None:
            settings = self.settings
            steps = (
                settings.runners * settings.envs_per_runner * self.config.rollout_fragment_length
            )
            decay = np.exp(-steps / (AVERAGED_SHARE * settings.steps))
            self._average = AveragedModel(self.network, multi_avg_fn=get_ema_multi_avg_fn(decay))
        return self._average

    def state(self) -> dict[str, Any]:
        """All that training needs to carry on, which RLlib's own checkpoints are not."""
        replay = self.local_replay_buffer.state()
        return {
            "counts": (self.env_steps, self.updates),
            "parts": [part.state_dict() for part in self._parts()],
            "replay": _convert(np.ndarray, torch.from_numpy, replay),
            "random": torch.get_rng_state(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        self.env_steps, self.updates = state["counts"]
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(saved)
        self.local_replay_buffer.restore(
            _convert(torch.Tensor, torch.Tensor.numpy, state["replay"])
        )
        torch.set_rng_state(state["random"])

    def _parts(self) -> list[Any]:
        optimiser = self.learner_group._learner.get_optimizer()
        return [self.network, self.get_module().target, self._averaged(), optimiser]

    def _request_fragments(self) -> None:
        settings = self.settings
        request = {
            "weights": to_arrays(self.network),
            "explore_prob": np.interp(
                self.env_steps, [0, settings.explore_steps], [1, settings.explore_prob]
            ),
            "env_steps": self.env_steps,
        }
        if self.config.num_env_runners:
            self.env_runner_group.foreach_env_runner_async("sample", kwargs=request)
        else:
            self._local_fragments = {0: self.env_runner.sample(**request)}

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
            raise DivergedError("DQN diverged; lower its learning_rate, or scale the rewards down")
        self.local_replay_buffer.prioritise(places, td_errors)


def _convert(kind: type, convert: Any, structure: Any) -> Any:
    return tree.map_structure(lambda x: convert(x) if isinstance(x, kind) else x, structure)


def build_dqn(
    task: Task,
    settings: DQNConfig,
    random_memory: Memory | None,
    seed: int,
    start: QNetwork | None = None,
) -> FlatDQN:
    """The Algorithm, with its runners started. `random_memory` gives the network's background."""
    is_local = in_worker() and settings.runners == 1
    model = {"augmentation": settings.augmentation}
    use_gpu = settings.device != "cpu" and has_gpu()
    rate = settings.learning_rate
    config = (
        RLlibConfig(FlatDQN)
        .environment(
            env_config={"task": task, "settings": settings, "seed": seed},
            clip_rewards=settings.clip_rewards,
        )
        .env_runners(
            env_runner_cls=MemoryRunner,
            num_env_runners=0 if is_local else settings.runners,
            num_envs_per_env_runner=settings.envs_per_runner,
            rollout_fragment_length=max(settings.fragment_length, settings.n_step),
            create_local_env_runner=is_local,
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
        # A runner's node may take long to come back.
        .fault_tolerance(num_consecutive_env_runner_failures_tolerance=2**31)
        .rl_module(rl_module_spec=RLModuleSpec(QModule, model_config=model))
        .reporting(min_sample_timesteps_per_iteration=min(2_000, settings.steps))
    )
    algorithm = config.build_algo()
    for network in (algorithm.network, algorithm.get_module().target):
        if start:
            network.load_state_dict(start.state_dict())
        if random_memory:
            network.normaliser.calibrate(random_memory)
    return algorithm
