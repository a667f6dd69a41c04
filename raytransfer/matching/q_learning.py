"""Q-learning on a table or RBF features, written once: compiled for our tasks, plain for others."""

import math
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numba import njit

from raytransfer.errors import InputError
from raytransfer.matching.features import Basis, encode
from raytransfer.matching.model import NO_MODEL, Model, back_up, count, is_counting, sweep
from raytransfer.tasks.compiled import uncounted
from raytransfer.tasks.seeds import seeded_globals
from raytransfer.tasks.worlds import World, reset, step

NO_ADVICE = np.zeros((0, 0), np.float32)
NO_LIMIT = 2**62


class Rule(NamedTuple):
    learning_rate: float
    discount: float
    explore_prob: float
    max_steps: int
    start_anywhere: bool = False
    """Start episodes in any state, where the world allows it."""
    resume: bool = False
    """Carry on the last remembered episode, which was cut short, in place of starting one."""
    random_ties: bool = True
    """Otherwise the first of the best actions is taken, as `argmax` does."""
    max_shortfall: float = math.inf
    """How far an episode's TD errors may sum below zero before it is cut short."""
    grace: float = 0.0
    """It is cut only after going on for this multiple of the steps that it had taken by then."""
    backups: int = 0
    """With a model: states backed up after each step, in place of the TD update."""
    new_backups: int = 0
    """The same, after a transition that is the first of its kind."""
    prior_count: float = 0.0
    """The visits that the model's prior counts for."""


class Experience(NamedTuple):
    """A ring of transitions; `added` holds how many there have been."""

    states: np.ndarray
    next_states: np.ndarray
    outcomes: np.ndarray
    """(transitions, 3): the action, the reward, and whether the episode terminated."""
    added: np.ndarray

    @classmethod
    def empty(cls, capacity: int, state_size: int) -> Experience:
        states = np.zeros((2, capacity, state_size))
        return cls(states[0], states[1], np.zeros((capacity, 3)), np.zeros(1, np.int64))


class Episodes(NamedTuple):
    returns: np.ndarray
    steps: np.ndarray
    ended: np.ndarray
    """Whether the task ended the episode. If not, the rule cut it short."""


@dataclass
class Learner:
    world: World
    basis: Basis
    weights: np.ndarray
    rule: Rule
    rng: np.random.Generator
    experience: Experience
    model: Model = NO_MODEL
    """For a table: it counts every transition, and `rule.backups` plans on it."""

    def run(
        self, episodes: int, advice: np.ndarray | None = None, step_limit: int = NO_LIMIT
    ) -> Episodes:
        """Learn for `episodes`, or until one ends past `step_limit` steps.

        Exploration is random, or with `advice` (a source's weights) follows it, as in Algorithm 2.
        """
        compiled = not isinstance(self.world, gym.Env)
        loop = _run if compiled else _run.py_func
        advice = NO_ADVICE if advice is None else advice.copy()
        played = Episodes(*(np.zeros(episodes, kind) for kind in (float, np.int64, bool)))
        scratch = (
            *np.zeros((2, self.basis.state_size)),
            *np.zeros((2, len(self.basis.waves.phases)), np.float32),
            np.zeros(len(self.weights), np.float32),
        )
        with nullcontext() if compiled else seeded_globals(0):
            finished = loop(
                *(self.world, self.basis.waves, self.weights, advice, self.rule, self.experience),
                *(self.model, self.rng, played, step_limit, scratch),
            )
        if not self.basis.tabular and not np.isfinite(self.weights).all():
            raise InputError("Q-learning diverged; lower its learning_rate or discount")
        return Episodes(*(column[:finished].copy() for column in played))

    def copy(self) -> Learner:
        """A learner that would do just the same from here, and remembers none of it."""
        forgetful = Experience.empty(0, self.basis.state_size)
        weights, rng, model = deepcopy((self.weights, self.rng, self.model))
        return replace(self, weights=weights, rng=rng, experience=forgetful, model=model)


def new_learner(
    world: World, basis: Basis, actions: int, rule: Rule, seed: int, remembered: int = 0
) -> Learner:
    weights = np.zeros((actions, basis.features), np.float32)
    experience = Experience.empty(remembered, basis.state_size)
    return Learner(world, basis, weights, rule, np.random.default_rng(seed), experience)


def frozen_player(
    world: World, basis: Basis, weights: np.ndarray, max_steps: int, seed: int
) -> Learner:
    """One that learns nothing and takes the `argmax` of `weights`, as a saved policy does."""
    rule = Rule(0.0, 1.0, 0.0, max_steps, random_ties=False)
    nothing = Experience.empty(0, basis.state_size)
    return Learner(world, basis, weights, rule, np.random.default_rng(seed), nothing)


@uncounted
def _evaluate(weights: np.ndarray, state: np.ndarray, features: np.ndarray, out: np.ndarray) -> Any:
    """Write the action values into `out`, and give the best."""
    best = np.float32(-np.inf)
    for action in range(len(out)):
        out[action] = (
            _dot(weights, action, features) if len(features) else weights[action, int(state[0])]
        )
        best = max(best, out[action])
    return best


@njit(cache=True, fastmath=True)
def _dot(weights: np.ndarray, action: int, features: np.ndarray) -> Any:
    total = np.float32(0)
    for feature in range(len(features)):
        total += weights[action, feature] * features[feature]
    return total


@njit(cache=True, fastmath=True)
def _add(weights: np.ndarray, action: int, features: np.ndarray, change: Any) -> None:
    for feature in range(len(features)):
        weights[action, feature] += change * features[feature]


@uncounted
def _pick(values: np.ndarray, best: Any, random_ties: bool, rng: Any) -> int:
    """One of the actions whose value is `best`."""
    first, ties = 0, 0
    for action in range(len(values) - 1, -1, -1):
        if values[action] == best:
            first, ties = action, ties + 1
    if ties < 2 or not random_ties:
        return first
    to_skip = int(rng.random() * ties)
    for action in range(first, len(values)):
        if values[action] == best:
            if to_skip == 0:
                return action
            to_skip -= 1
    return first


@uncounted
def _run(
    world: Any,
    waves: Any,
    weights: np.ndarray,
    advice: np.ndarray,
    rule: Rule,
    experience: Experience,
    model: Model,
    rng: Any,
    played: Episodes,
    step_limit: int,
    scratch: Any,
) -> int:
    returns, steps, ended = played
    state, before, features, features_before, values = scratch
    states, next_states, outcomes, added = experience
    for episode in range(len(returns)):
        if rule.resume:
            for axis in range(len(state)):
                state[axis] = next_states[(added[0] - 1) % len(outcomes), axis]
        else:
            reset(world, state, rule.start_anywhere, rng)
        encode(waves, state, features)
        shortfall, last_step = 0.0, rule.max_steps
        while steps[episode] < last_step:
            if rule.explore_prob == 0 or rng.random() >= rule.explore_prob:
                best = _evaluate(weights, state, features, values)
                action = _pick(values, best, rule.random_ties, rng)
            else:
                if len(advice):
                    best = _evaluate(advice, state, features, values)
                    action = _pick(values, best, rule.random_ties, rng)
                else:
                    action = int(rng.random() * len(values))
                _evaluate(weights, state, features, values)
            value = values[action]

            for axis in range(len(state)):
                before[axis] = state[axis]
            reward, terminated, truncated = step(world, state, action, rng)
            if len(features):
                features_before, features = features, features_before
                encode(waves, state, features)
            following = 0.0 if terminated else _evaluate(weights, state, features, values)
            error = reward + rule.discount * following - value
            change = np.float32(rule.learning_rate * error)
            if len(features):
                _add(weights, action, features_before, change)
            elif is_counting(model):
                origin, result = int(before[0]), int(state[0])
                is_new = count(model, origin, action, reward, result, terminated)
                if rule.backups:
                    back_up(model, weights, origin, rule.discount, rule.prior_count)
                    backups = rule.new_backups if is_new else rule.backups
                    sweep(model, weights, backups, rule.discount, rule.prior_count)
                    back_up(model, weights, result, rule.discount, rule.prior_count)
                else:
                    weights[action, origin] += change
            else:
                weights[action, int(before[0])] += change

            if len(outcomes):
                row = added[0] % len(outcomes)
                for axis in range(len(state)):
                    states[row, axis], next_states[row, axis] = before[axis], state[axis]
                outcomes[row, 0], outcomes[row, 1], outcomes[row, 2] = action, reward, terminated
                added[0] += 1
            returns[episode] += reward
            steps[episode] += 1
            if terminated or truncated:
                ended[episode] = True
                break
            shortfall -= error
            if shortfall > rule.max_shortfall:
                last_step = min(last_step, int(steps[episode] * (1 + rule.grace)))
        step_limit -= steps[episode]
        if step_limit <= 0:
            return episode + 1
    return len(returns)
