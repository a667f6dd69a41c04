"""Variants of vector observations that no affine map undoes: noise, saturation and angles."""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

from raytransfer.tasks.variants.parts import Change, OneOrEach, Spaces, one_or_each

Count = Annotated[int, Field(ge=0, le=1000)]
Pair = tuple[NonNegativeInt, NonNegativeInt]
# A drift is the sum of sinusoids whose periods are about these numbers of steps.
DRIFT_PERIODS = np.array([130, 320, 800])
# Seeding a generator takes as long as a step of MuJoCo, so noise is drawn for many ticks at once.
TICKS_AT_ONCE = 64


def sensor_noise(spaces: Spaces, sigma: OneOrEach, seed: NonNegativeInt = 0) -> Change:
    each = one_or_each(spaces.sensors, sigma)
    if (each < 0).any():
        raise ValueError("a standard deviation cannot be negative")
    noise = _white_noise(spaces.sensors, (0, seed))
    return Change(lambda vectors, ticks: vectors + each * noise(ticks))


def nuisance_sensors(
    spaces: Spaces, count: Count, drifting: Count | None = None, seed: NonNegativeInt = 0
) -> Change:
    """Each has a variance of 1. White noise comes first, and then the `drifting` half."""
    drifting = count // 2 if drifting is None else drifting
    if drifting > count:
        raise ValueError(f"at most all {count} of the sensors can be drifting")
    noise = _white_noise(count - drifting, (1, spaces.sensors, seed))
    rng, waves = np.random.default_rng([spaces.sensors, seed]), len(DRIFT_PERIODS)
    rates = 2 * np.pi / (DRIFT_PERIODS * rng.uniform(0.7, 1.3, (drifting, waves)))

    def show(vectors: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        drifts = np.sin(ticks[:, None, None] * rates).sum(axis=2) * (2 / waves) ** 0.5
        return np.concatenate([vectors, noise(ticks), drifts], axis=1, dtype=np.float32)

    return Change(show, sensors=spaces.sensors + count)


def saturate_sensors(spaces: Spaces, limits: OneOrEach) -> Change:
    each = one_or_each(spaces.sensors, limits)
    if (each <= 0).any():
        raise ValueError("a limit should be above 0")
    return Change(lambda vectors, ticks: each * np.tanh(vectors / each))


def angle_to_sin_cos(spaces: Spaces, sensors: NonNegativeInt | list[NonNegativeInt]) -> Change:
    """Each angle's sine takes its place, and its cosine follows it."""
    angles = np.sort(_distinct(spaces, np.ravel(sensors)))
    origins = np.sort(np.r_[np.arange(spaces.sensors), angles])
    sines = angles + np.arange(len(angles))

    def show(vectors: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        shown, radians = vectors[:, origins], vectors[:, angles]
        shown[:, sines], shown[:, sines + 1] = np.sin(radians), np.cos(radians)
        return shown

    return Change(show, sensors=len(origins))


def sin_cos_to_angle(spaces: Spaces, sensors: Pair | list[Pair]) -> Change:
    """Each pair is a sine and a cosine. Its angle, from -pi to pi, takes the earlier place."""
    pairs = _distinct(spaces, np.ravel(sensors)).reshape(-1, 2)
    (sines, cosines), earlier = pairs.T, pairs.min(axis=1)
    kept = np.delete(np.arange(spaces.sensors), pairs.max(axis=1))

    def show(vectors: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        shown = vectors.copy()
        shown[:, earlier] = np.arctan2(vectors[:, sines], vectors[:, cosines])
        return shown[:, kept]

    return Change(show, sensors=len(kept))


def _distinct(spaces: Spaces, sensors: np.ndarray) -> np.ndarray:
    if not 0 < len(sensors) == len(set(sensors)) or sensors.max() >= spaces.sensors:
        raise ValueError(f"it should name sensors from 0 to {spaces.sensors - 1}, each only once")
    return sensors


def _white_noise(count: int, key: tuple[int, ...]) -> Callable[[np.ndarray], np.ndarray]:
    """From ticks to `count` standard normal numbers for each. Another `key` gives others."""

    @lru_cache(maxsize=256)
    def block(number: int) -> np.ndarray:
        rng = np.random.default_rng([number, *key])
        return rng.standard_normal((TICKS_AT_ONCE, count), np.float32)

    return lambda ticks: np.array(
        [block(tick // TICKS_AT_ONCE)[tick % TICKS_AT_ONCE] for tick in ticks.tolist()]
    )
