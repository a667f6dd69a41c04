"""RLlib's DQN Algorithm with a flat replay buffer and sampling that overlaps learning."""

import time
from collections import Counter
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

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.imported import Trainable
from raytransfer.agents.dqn.replay import ReplayBuffer
from raytransfer.agents.modules import to_arrays
from raytransfer.config.schema import DQNConfig
from raytransfer.distributed.failures import Watch
from raytransfer.distributed.internals import in_worker
from raytransfer.distributed.rllib_parts import Fragment, MemoryRunner, QLearner, QModule
from raytransfer.distributed.runtime import has_gpu
from raytransfer.distributed.storage import RETRIES
from raytransfer.errors import DivergedError
from raytransfer.hardware import keep_freed_memory
from raytransfer.tasks.environments import Task
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed

# The span of the weight average, as a share of the whole run.
AVERAGED_SHARE = 0.02
STEPS_PER_ITERATION = 2_000
SECONDS_TO_CLOSE = 2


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
        self.episodes: list[dict[str, float]] = []
        """Each training episode's return, and the steps taken when the learner received it."""
        self.runner_nodes: set[str] = set()
        self.adviser: Agent | None = None
        """Exploration takes its best action in place of a random one, as in LSM's Algorithm 2."""
        self._asked: list[int] = []
        """The runners whose fragments are on their way."""
        self._deaths_in_a_row: Counter[int] = Counter()
        self._local_fragments: dict[int, Fragment | Exception] = {}
        self._average: AveragedModel | None = None

    @property
    def network(self) -> Trainable:
        """The network being trained."""
        return self.get_module().network

    def snapshot(self) -> Trainable:
        """A copy for acting, on the CPU: the recent average, which plays more steadily."""
        network = cast(Trainable, self._average.module) if self._average else self.network
        return deepcopy(network).cpu()

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> QModule:
        return self.learner_group._learner.module[module_id]

    def _create_local_replay_buffer_if_necessary(self, config: RLlibConfig) -> ReplayBuffer:
        seed = derive_seed(config.env_config["seed"], "replay")
        capacity = min(self.settings.replay_steps, self.settings.steps)
        return ReplayBuffer(capacity, config.n_step, config.gamma, seed)

    def training_step(self) -> None:
        """Train on `STEPS_PER_ITERATION` more steps, or on all that are left."""
        until = min(self.env_steps + STEPS_PER_ITERATION, self.settings.steps)
        while self.env_steps < until:
            self.restore_env_runners(self.env_runner_group)
            if fragments := self._next_fragments():
                self._learn_from(fragments)
            else:
                # Every runner has died, and Ray is starting them again.
                time.sleep(0.2)

    def _next_fragments(self) -> list[Fragment]:
        if not self._asked:
            self._request_fragments()
        runners = self.env_runner_group
        ready = self._local_fragments or dict(runners.fetch_ready_async_reqs(timeout_seconds=None))
        asked, self._asked, self._local_fragments = self._asked, [], {}
        fragments = []
        for runner, fragment in sorted(ready.items()):
            if isinstance(fragment, Exception):
                raise fragment
            fragments.append(fragment)
            self._deaths_in_a_row[runner] = 0
        if lost := set(asked) - ready.keys():
            watch = self.config.env_config["watch"]
            watch.check(tolerated=RETRIES * self.settings.runners)
            self._deaths_in_a_row.update(lost)
            if max(self._deaths_in_a_row.values()) > RETRIES:
                raise watch.why_workers_died()
        return fragments

    def _learn_from(self, fragments: list[Fragment]) -> None:
        steps = sum(len(fragment.memory) for fragment in fragments)
        self.env_steps += steps
        if self.env_steps < self.settings.steps:
            self._request_fragments()
        for memory, returns, node in fragments:
            self.local_replay_buffer.add(memory)
            self.episodes += [{"env_steps": self.env_steps, "return": each} for each in returns]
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
        """All that training needs to carry on. RLlib's own checkpoints leave out the replay."""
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
            "adviser": self.adviser,
        }
        group, is_local = self.env_runner_group, not self.config.num_env_runners
        runners = [0] if is_local else group.healthy_env_runner_ids()
        shares = share_steps(
            settings.steps - self.env_steps,
            len(runners),
            settings.envs_per_runner,
            self.config.rollout_fragment_length,
        )
        self._asked = runners[: len(shares)]
        requests = [request | {"steps": steps} for steps in shares]
        if is_local:
            self._local_fragments = {0: self.env_runner.sample(**requests[0])}
        elif requests:
            group.foreach_env_runner_async(
                ["sample"] * len(requests), kwargs=requests, remote_worker_ids=self._asked
            )

    def cleanup(self) -> None:
        """RLlib would wait without end for a runner that is blocked, or has lost its node."""
        runners = self.env_runner_group
        remote = self.config.num_env_runners
        if remote and (self._asked or runners.num_healthy_remote_workers() < remote):
            runners.foreach_env_runner("stop", timeout_seconds=SECONDS_TO_CLOSE)
            runners._worker_manager.clear()
        super().cleanup()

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


def share_steps(left: int, runners: int, envs: int, length: int) -> list[int]:
    """The steps of the next fragment of each runner that gets any: at most `left` in all.

    A runner steps its `envs` environments together, up to `length` times. When fewer than `envs`
    steps are left, the first runner takes them.
    """
    if runners and left < envs:
        return [left]
    batches, extra = divmod(min(left // envs, runners * length), max(runners, 1))
    shares = [batches + 1] * extra + [batches] * (runners - extra)
    return [share * envs for share in shares if share]


def _convert(kind: type, convert: Any, structure: Any) -> Any:
    return tree.map_structure(lambda x: convert(x) if isinstance(x, kind) else x, structure)


def build_dqn(
    task: Task,
    settings: DQNConfig,
    random_memory: Memory | None,
    seed: int,
    start: Trainable | None = None,
) -> FlatDQN:
    """The Algorithm for `task`, with its runners started. It takes `settings.steps` steps at most.

    The network begins as `start`, if given. `random_memory` calibrates a QNetwork's normaliser.
    """
    is_local = in_worker() and settings.runners == 1
    model = {"augmentation": settings.augmentation, "start": start}
    use_gpu = settings.device != "cpu" and has_gpu()
    rate = settings.learning_rate
    config = (
        RLlibConfig(FlatDQN)
        .environment(
            env_config={"task": task, "settings": settings, "seed": seed, "watch": Watch()},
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
        .rl_module(rl_module_spec=RLModuleSpec(QModule, model_config=model))
        .reporting(min_sample_timesteps_per_iteration=0)
    )
    algorithm = config.build_algo()
    if random_memory:
        for network in (algorithm.network, algorithm.get_module().target):
            network.normaliser.calibrate(random_memory)
    return algorithm
