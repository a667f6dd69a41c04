"""Acting in a task: gathering memories and playing whole episodes."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from raytransfer.config.schema import EvaluationConfig
from raytransfer.tasks.actions import Actuators
from raytransfer.tasks.environments import Environments, Step, Task
from raytransfer.tasks.memory import Memory, Recorder
from raytransfer.tasks.seeds import derive_seed

Policy = Callable[[np.ndarray], np.ndarray]
"""From a batch of states to preferences for Discrete actions, or to Box actions.

`None` in its place is the random policy. One that keeps state may have two methods:

- `restart(ended)` is called before an episode's first action, with a mask of the copies in which
  one begins. When the policy takes over, all are marked.
- `took(actions)` is called with the actions that are really taken.
"""
Noise = float | np.ndarray
"""The standard deviation of Gaussian noise on Box actions, as a share of half their range: one
number, or one for each copy."""

# Enough to batch the network, and few enough to start quickly: an emulator takes 0.2 s.
ENVS_AT_ONCE = 5
CONSTANT_TRIAL_STEPS = 500
RANDOM_BOX_EPISODE = 100


class Played(NamedTuple):
    returns: list[float]
    """Unclipped."""
    steps: int


class Rollout:
    """Environments under a policy, carrying on from one call to the next.

    Discrete actions are explored with `explore_prob`, and Box actions with `noise` alone, since
    one random torque would fell a walker.
    """

    def __init__(self, task: Task, count: int, seed: int | None = None) -> None:
        """Without a seed it waits for `restart` or `play`, since an emulator resets slowly."""
        self.envs, space = Environments(task, count), task.action_space
        self._actuators = Actuators(space) if isinstance(space, gym.spaces.Box) else None
        self._action_count = task.actions
        self._begun: np.ndarray | None = None
        """The copies that are in an episode's first state, if any are."""
        if seed is not None:
            self.restart(seed)

    def restart(self, seed: int) -> None:
        self.envs.reset(seed)
        self._rng = np.random.default_rng(derive_seed(seed, "actions"))
        self._returns = np.zeros(self.envs.count)
        self._finished: list[float] = []
        self._steps, self._begun_at = 0, np.zeros(self.envs.count, int)
        self._hand_over(None)

    def step(
        self,
        policy: Policy | None,
        explore_prob: float = 0,
        noise: Noise = 0,
        cut: int | None = None,
    ) -> tuple[np.ndarray, Step]:
        """The actions taken, and what came of them. An episode is truncated at `cut` steps."""
        if policy is not self._policy:
            self._hand_over(policy)
        if self._restart_policy and self._begun is not None:
            self._restart_policy(self._begun)
        if self._actuators:
            actions = self._box_actions(self._actuators, policy, noise)
        else:
            actions = self._discrete_actions(policy, explore_prob)
        if self._tell_policy:
            self._tell_policy(actions)
        self._steps += 1
        step = self.envs.step(actions, self._begun_at <= self._steps - cut if cut else None)
        self._returns += step.rewards
        self._begun = step.ended if np.count_nonzero(step.ended) else None
        if self._begun is not None:
            self._finished += self._returns[step.ended].tolist()
            self._returns[step.ended], self._begun_at[step.ended] = 0, self._steps
        return actions, step

    def record(
        self,
        policy: Policy | None,
        explore_prob: float,
        length: int,
        noise: Noise = 0,
        cut: int | None = None,
    ) -> Memory:
        """The next `length` steps of every environment."""
        recorder = Recorder(self.envs.states)
        for _ in range(length):
            recorder.add(*self.step(policy, explore_prob, noise, cut), self.envs.states)
        return recorder.finish()

    def record_episode(
        self,
        policy: Policy | None,
        seed: int,
        horizon: int,
        noise: Noise = 0,
        explore_prob: float = 0,
    ) -> Memory:
        """One episode of a lone environment, or its first `horizon` steps."""
        assert self.envs.count == 1
        self.restart(seed)
        recorder = Recorder(self.envs.states)
        for _ in range(horizon):
            actions, step = self.step(policy, explore_prob, noise)
            recorder.add(actions, step, self.envs.states)
            if step.ended[0]:
                break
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
            _, step = self.step(policy)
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

    def _hand_over(self, policy: Policy | None) -> None:
        self._policy = policy
        self._restart_policy = getattr(policy, "restart", None)
        self._tell_policy = getattr(policy, "took", None)
        self._begun = np.ones(self.envs.count, bool)

    def _discrete_actions(self, policy: Policy | None, explore_prob: float) -> np.ndarray:
        actions = self._rng.integers(self._action_count, size=self.envs.count)
        if policy is None:
            return actions
        explores = self._rng.random(self.envs.count) < explore_prob
        return np.where(explores, actions, policy(self.envs.states).argmax(axis=1))

    def _box_actions(self, actuators: Actuators, policy: Policy | None, noise: Noise) -> np.ndarray:
        if policy is None:
            return actuators.random(self._rng, self.envs.count)
        actions = actuators.clipped(policy(self.envs.states))
        if isinstance(noise, int | float) and not noise:
            return actions
        # Added after clipping, so that an actuator which is driven past its bound explores too.
        draws = self._rng.standard_normal(actions.shape, np.float32)
        draws *= actuators.half_range
        draws *= noise if isinstance(noise, float) else np.reshape(noise, (-1, 1))
        return actuators.clipped(actions + draws)


def advised(policy: Policy, adviser: Policy, chance: float, seed: int) -> Policy:
    """With that `chance`, a state gets the adviser's preferences in place of the policy's."""
    rng = np.random.default_rng(seed)

    def mixed(states: np.ndarray) -> np.ndarray:
        preferences = policy(states)
        if (asks := rng.random(len(states)) < chance).any():
            preferences[asks] = adviser(states[asks])
        return preferences

    return mixed


def collect(
    task: Task,
    policy: Policy | None,
    steps: int,
    seed: int,
    explore_prob: float = 0,
    noise: Noise = 0,
    cut: int | None = None,
    copies: int = 1,
) -> Memory:
    """A memory of `steps` transitions, rounded down to an equal share for each of `copies`.

    With one copy, a live task gives the same as any other. Where the task has too few copies,
    each value of `noise` gets its share in turn.
    """
    count = min(copies, task.most_copies)
    if count < copies and np.ndim(noise):
        seeds = (derive_seed(seed, "copy", index) for index in range(copies))
        return Memory.joined(
            [
                collect(task, policy, steps // copies, own_seed, explore_prob, own_noise, cut)
                for own_seed, own_noise in zip(seeds, np.ravel(noise).tolist(), strict=True)
            ]
        )
    with closing(Rollout(task, count, seed)) as rollout:
        return rollout.record(policy, explore_prob, max(steps // count, 1), noise, cut)


def random_play(task: Task, steps: int, seed: int) -> Memory:
    """With Box actions its episodes are cut short, since first states help to fix a map."""
    return collect(task, None, steps, seed, cut=RANDOM_BOX_EPISODE if task.continuous else None)


def play(task: Task, policy: Policy | None, settings: EvaluationConfig, seed: int) -> Played:
    with closing(Rollout(task, min(settings.episodes, ENVS_AT_ONCE, task.most_copies))) as rollout:
        return rollout.play(policy, settings, seed)


def best_constant_returns(task: Task, settings: EvaluationConfig, seed: int) -> list[float]:
    """A few episodes of the Discrete action that does best when repeated, or of a Box's middle."""

    def constant(output: np.ndarray) -> Policy:
        return lambda states: np.tile(output, (len(states), 1))

    if isinstance(task.action_space, gym.spaces.Box):
        best = constant(Actuators(task.action_space).middle)
    else:
        policies = list(map(constant, np.eye(task.actions)))
        horizon = min(settings.max_steps, CONSTANT_TRIAL_STEPS)
        with closing(Rollout(task, 1)) as rollout:
            best = max(policies, key=lambda each: rollout.episode(each, seed, horizon)[0].sum())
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
