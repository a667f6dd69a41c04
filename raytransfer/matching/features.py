"""Linear value functions. Weights are float32 (actions, features), and need their basis."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numba import njit

from raytransfer.errors import InputError
from raytransfer.tasks.seeds import seeded_globals
from raytransfer.tasks.worlds import discrete_sizes, to_state

RBF_GAMMAS = (5.0, 2.0, 1.0, 0.5)
RBF_FEATURES_EACH = 100
AMPLITUDE = np.float32(math.sqrt(2 / RBF_FEATURES_EACH))
MOST_TABLE_STATES = 1_000_000
SCALING_STEPS = 2_000


class Waves(NamedTuple):
    """Random Fourier features of the raw state, in turns. A table has none."""

    frequencies: np.ndarray
    """(state size, features)."""
    phases: np.ndarray


@dataclass(frozen=True, eq=False)
class Basis:
    features: int
    waves: Waves

    @classmethod
    def table(cls, states: int) -> Basis:
        if states > MOST_TABLE_STATES:
            raise InputError(f"a table holds at most {MOST_TABLE_STATES:,} states, not {states:,}")
        return cls(states, Waves(np.zeros((1, 0), np.float32), np.zeros(0, np.float32)))

    @classmethod
    def for_env(cls, env: gym.Env, seed: int = 0) -> Basis:
        """A table for countable observations; otherwise RBF features of the standardised state."""
        if sizes := discrete_sizes(env.observation_space):
            return cls.table(math.prod(sizes))
        from sklearn.kernel_approximation import RBFSampler

        states = typical_states(env, SCALING_STEPS, seed)
        mean, spread = states.mean(axis=0), states.std(axis=0)
        samplers = [
            RBFSampler(gamma=gamma, n_components=RBF_FEATURES_EACH, random_state=seed + index)
            for index, gamma in enumerate(RBF_GAMMAS)
        ]
        frequencies = np.hstack([sampler.fit(states).random_weights_ for sampler in samplers])
        frequencies /= np.where(spread > 0, spread, 1)[:, None]
        phases = np.hstack([sampler.random_offset_ for sampler in samplers]) - mean @ frequencies
        waves = Waves(*((part / (2 * np.pi)).astype(np.float32) for part in (frequencies, phases)))
        return cls(len(phases), waves)

    @property
    def tabular(self) -> bool:
        return not len(self.waves.phases)

    @property
    def state_size(self) -> int:
        return len(self.waves.frequencies)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Basis)
            and self.features == other.features
            and all(map(np.array_equal, self.waves, other.waves, strict=True))
        )

    def __str__(self) -> str:
        if self.tabular:
            return f"a table of {self.features:,} states"
        return f"{self.features} RBF features of {self.state_size} numbers"

    def expand(self, states: np.ndarray) -> np.ndarray:
        """RBF features, (states, features)."""
        return _expand(self.waves, np.ascontiguousarray(states, float))

    def values(self, weights: np.ndarray, states: np.ndarray) -> np.ndarray:
        """(..., actions, features) weights at some states, as (..., actions, states)."""
        if self.tabular:
            return weights[..., states[:, 0].astype(int)]
        flat = weights.reshape(-1, self.features) @ self.expand(states).T
        return flat.reshape(*weights.shape[:-1], len(states))

    def fit_weights(
        self, states: np.ndarray, values: np.ndarray, ridge: float = 0.01
    ) -> np.ndarray:
        """The weights nearest to (states, actions) values, by ridge regression."""
        if self.tabular:
            weights = np.zeros((values.shape[1], self.features), np.float32)
            weights[:, states[:, 0].astype(int)] = values.T
            return weights
        from sklearn.linear_model import ridge_regression

        fitted = ridge_regression(self.expand(states).astype(float), values, alpha=ridge)
        return np.ascontiguousarray(np.atleast_2d(fitted), np.float32)


def typical_states(env: gym.Env, count: int, seed: int) -> np.ndarray:
    """Uniform over a bounded space; otherwise the states of random play."""
    space = env.observation_space
    if isinstance(space, gym.spaces.Box) and space.is_bounded() and np.abs(space.high).max() < 1e6:
        low, high = space.low.ravel(), space.high.ravel()
        return np.random.default_rng(seed).uniform(low, high, (count, len(low)))
    env.action_space.seed(seed)
    with seeded_globals(seed):
        states = [to_state(space, env.reset(seed=seed)[0])]
        while len(states) < count:
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            states.append(
                to_state(space, env.reset()[0] if terminated or truncated else observation)
            )
    return np.array(states)


# Taylor's series for cos(pi x) in x squared, highest power first. Unlike math.cos, it vectorises.
_COSINE = tuple(
    np.float32((-1) ** n * math.pi ** (2 * n) / math.factorial(2 * n)) for n in range(5, -1, -1)
)


@njit(cache=True, fastmath=True)
def encode(waves: Any, state: np.ndarray, out: np.ndarray) -> None:
    """Write a state's RBF features into `out`."""
    phases, frequencies = waves.phases, waves.frequencies
    for feature in range(len(out)):
        out[feature] = phases[feature]
    for axis in range(len(state)):
        coordinate = np.float32(state[axis])
        for feature in range(len(out)):
            out[feature] += frequencies[axis, feature] * coordinate
    for feature in range(len(out)):
        turns = out[feature] - np.rint(out[feature])
        half = np.float32(0)
        for coefficient in _COSINE:
            half = half * turns * turns + coefficient
        out[feature] = AMPLITUDE * (np.float32(2) * half * half - np.float32(1))


@njit(cache=True)
def _expand(waves: Any, states: np.ndarray) -> np.ndarray:
    features = np.empty((len(states), len(waves.phases)), np.float32)
    for row in range(len(states)):
        encode(waves, states[row], features[row])
    return features
