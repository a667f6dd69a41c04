"""Acting in a task: gathering memories and playing whole episodes."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np

from raytransfer.config.schema import EvaluationConfig
from raytransfer.tasks.environments import Environments, Step, Task
from raytransfer.tasks.memory import Memory, Recorder
from raytransfer.tasks.seeds import derive_seed

Policy = Callable[[np.ndarray], np.ndarray]
"""From a batch of states to action preferences. `None` in its place is the random policy."""

# Enough to batch the network, and few enough to start quickly: an emulator takes 0.2 s.
ENVS_AT_ONCE = 5
CONSTANT_TRIAL_STEPS = 500


class Played(NamedTuple):
    returns: list[float]
    """Unclipped."""
    steps: int


class Rollout:
    """Environments under an epsilon-greedy policy, carrying on from one call to the next."""

    def __init__(self, task: Task, count: int, seed: int | None = None) -> None:
        """Without a seed it waits for `restart` or `play`, since an emulator resets slowly."""
        self.envs = Environments(task, count)
        if seed is not None:
            self.restart(seed)

    def restart(self, seed: int) -> None:
        self.envs.reset(seed)
        self._rng = np.random.default_rng(derive_seed(seed, "actions"))
        self._returns = np.zeros(self.envs.count)
        self._finished: list[float] = []

    def step(self, policy: Policy | None, explore_prob: float) -> tuple[np.ndarray, Step]:
        actions = self._rng.integers(self.envs.task.actions, size=self.envs.count)
        if policy is not None:
            explores = self._rng.random(self.envs.count) < explore_prob
            actions = np.where(explores, actions, policy(self.envs.states).argmax(axis=1))
        step = self.envs.step(actions)
        self._returns += step.rewards
        if np.count_nonzero(step.ended):
            self._finished += self._returns[step.ended].tolist()
            self._returns[step.ended] = 0
        return actions, step

    def record(self, policy: Policy | None, explore_prob: float, length: int) -> Memory:
        """The next `length` steps of every environment."""
        recorder = Recorder(self.envs.states)
        for _ in range(length):
            recorder.add(*self.step(policy, explore_prob), self.envs.states)
        return recorder.finish()

    def play(self, policy: Policy | None, settings: EvaluationConfig, seed: int) -> Played:
        """Each environment plays one episode a round: the first to end would favour short ones."""
        returns: list[float] = []
        count, steps = self.envs.count, 0
        while len(returns) < settings.episodes:
            self.restart(derive_seed(seed, "round", len(returns)))
            totals, playing = np.zeros(count), np.ones(count, bool)
            for _ in range(settings.max_steps):
                _, step = self.step(policy, settings.explore_prob)
                steps += count
                totals += step.rewards * playing
                playing &= ~step.ended
                if not np.count_nonzero(playing):
                    break
            returns += totals.tolist()
        return Played(returns[: settings.episodes], steps)

    def episode(self, policy: Policy, seed: int, horizon: int) -> tuple[np.ndarray, bool]:
        """The rewards of a lone environment's first `horizon` steps, and whether it ended."""
        self.restart(seed)
        rewards = []
        for _ in range(horizon):
            step = self.envs.step(policy(self.envs.states).argmax(axis=1))
            rewards.append(step.rewards[0])
            if step.ended[0]:
                return np.array(rewards), True
        return np.array(rewards), False

    def pop_returns(self) -> list[float]:
        """Returns of the episodes that ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def close(self) -> None:
        self.envs.close()


def collect(
    task: Task, policy: Policy | None, steps: int, seed: int, explore_prob: float = 0
) -> Memory:
    """A memory of `steps` transitions. One copy plays them, so a live task gives the same."""
    with closing(Rollout(task, 1, seed)) as rollout:
        return rollout.record(policy, explore_prob, steps)


def play(task: Task, policy: Policy | None, settings: EvaluationConfig, seed: int) -> Played:
    with closing(Rollout(task, min(settings.episodes, ENVS_AT_ONCE, task.most_copies))) as rollout:
        return rollout.play(policy, settings, seed)


def best_constant_returns(task: Task, settings: EvaluationConfig, seed: int) -> list[float]:
    """A few episodes of the single action that does best when it is repeated."""

    def constant(action: int) -> Policy:
        preferences = np.eye(task.actions)[action]
        return lambda states: np.tile(preferences, (len(states), 1))

    policies = list(map(constant, range(task.actions)))
    horizon = min(settings.max_steps, CONSTANT_TRIAL_STEPS)
    with closing(Rollout(task, 1)) as rollout:
        best = max(policies, key=lambda policy: rollout.episode(policy, seed, horizon)[0].sum())
    few = settings.model_copy(update={"episodes": min(settings.episodes, ENVS_AT_ONCE)})
    return play(task, best, few, derive_seed(seed, "constant")).returns


def episode_batches(settings: EvaluationConfig, seed: int) -> list[tuple[EvaluationConfig, int]]:
    """Arguments of `play` for each share of the episodes, the same however many CPUs play them."""
    count = min(-(-settings.episodes // (2 * ENVS_AT_ONCE)), 64)
    shares = np.array_split(np.arange(settings.episodes), count)
    return [
        (settings.model_copy(update={"episodes": len(share)}), derive_seed(seed, "share", index))
        for index, share in enumerate(shares)
    ]
