"""Results across tasks and seeds, after Agarwal et al. (2021). A stratum is one task's runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from raytransfer.analysis.statistics import CONFIDENCE, Estimate

Strata = Sequence[np.ndarray]
MOST_STRATA = 200
RESAMPLES = 2_000
# Values drawn in all, beyond which there are fewer resamples.
MOST_DRAWS = 4_000_000


def interquartile_mean(strata: Strata) -> Estimate:
    return _estimate(strata, _pooled(partial(stats.trim_mean, proportiontocut=0.25, axis=-1)))


def probability_of_improvement(own: Strata, other: Strata) -> Estimate:
    """The chance that a run beats one of the other's on a random task. A tie counts a half."""

    def chances(*samples: np.ndarray) -> np.ndarray:
        pairs = zip(samples[: len(own)], samples[len(own) :], strict=True)
        return np.stack([_wins(first, second) for first, second in pairs], axis=-1)

    if _can_stratify([*own, *other]):
        return _estimate([*own, *other], lambda *x, axis=-1: chances(*x).mean(axis=-1), pool=False)
    return _estimate([chances(*own, *other)], _pooled(partial(np.mean, axis=-1)))


def performance_profile(strata: Strata, levels: np.ndarray) -> tuple[Any, Any, Any]:
    """The share of runs that reach each level, with its band."""

    def shares(runs: np.ndarray) -> np.ndarray:
        return np.stack([(runs >= level).mean(axis=-1) for level in levels])

    statistic = _pooled(shares)
    return statistic(*strata), *_interval(strata, statistic, pool=True)


def _wins(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Mann and Whitney's U, over the number of pairs."""
    count = first.shape[-1]
    ranks = stats.rankdata(np.concatenate([first, second], axis=-1), axis=-1)[..., :count]
    return (ranks.mean(axis=-1) - (count + 1) / 2) / second.shape[-1]


def _pooled(statistic: Callable[[np.ndarray], Any]) -> Callable[..., Any]:
    return lambda *samples, axis=-1: statistic(np.concatenate(samples, axis=-1))


def _can_stratify(strata: Strata) -> bool:
    return len(strata) <= MOST_STRATA and min(map(len, strata)) > 1


def _estimate(strata: Strata, statistic: Callable[..., Any], pool: bool = True) -> Estimate:
    low, high = (
        each if each is None else float(each) for each in _interval(strata, statistic, pool)
    )
    return Estimate(float(statistic(*strata)), low, high)


def _interval(strata: Strata, statistic: Callable[..., Any], pool: bool) -> tuple[Any, Any]:
    """Seeds are drawn again within each task. With one seed a task, the tasks are drawn."""
    count = sum(map(len, strata))
    if count < 2:
        return None, None
    return stats.bootstrap(
        [np.concatenate(strata)] if pool and not _can_stratify(strata) else strata,
        statistic,
        n_resamples=int(np.clip(MOST_DRAWS // count, 200, RESAMPLES)),
        batch=MOST_DRAWS // count + 1,
        method="percentile",
        confidence_level=CONFIDENCE,
        rng=0,
    ).confidence_interval
