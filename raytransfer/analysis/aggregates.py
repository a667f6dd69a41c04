"""Results across tasks and seeds, after Agarwal et al. (2021). A stratum is one task's runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import stats

from raytransfer.analysis.statistics import CONFIDENCE, Estimate

Strata = Sequence[np.ndarray]
RESAMPLES = 2_000
# Values drawn in all, beyond which there are fewer resamples.
MOST_DRAWS = 4_000_000


def interquartile_mean(strata: Strata) -> Estimate:
    return _estimate(stats.trim_mean(_pooled(strata), 0.25, axis=-1))


def probability_of_improvement(own: Strata, other: Strata) -> Estimate:
    """The chance that a run beats one of the other's on a random task. A tie counts a half."""
    return _estimate(np.hstack([_wins(*pair) for pair in _resampled(own, other)]).mean(axis=1))


def performance_profile(strata: Strata, levels: np.ndarray) -> tuple[Any, Any, Any]:
    """The share of runs that reach each level, with its band."""
    runs = _pooled(strata)
    shares = np.stack([(runs >= level).mean(axis=1) for level in levels], axis=1)
    return shares[0], *_interval(shares)


def _resampled(*methods: Strata) -> Iterator[list[np.ndarray]]:
    """For the tasks with each number of seeds, each method's runs as (draws, tasks, seeds).

    The first draw is the runs as they are. The others draw seeds again within each task; tasks with
    a single seed are drawn among themselves.
    """
    count, rng = sum(map(len, methods[0])), np.random.default_rng(0)
    draws = int(np.clip(MOST_DRAWS // count, 200, RESAMPLES)) if count > 1 else 0
    groups = defaultdict(list)
    for task in zip(*methods, strict=True):
        groups[tuple(map(len, task))].append(task)
    for sizes, tasks in groups.items():
        tables = [np.stack(column) for column in zip(*tasks, strict=True)]
        rows = np.arange(len(tasks))[:, None]
        if max(sizes) == 1:
            rows = rng.integers(len(tasks), size=(draws, len(tasks), 1))
        yield [
            np.r_[table[None], table[rows, rng.integers(size, size=(draws, len(tasks), size))]]
            for table, size in zip(tables, sizes, strict=True)
        ]


def _pooled(strata: Strata) -> np.ndarray:
    return np.hstack([runs.reshape(len(runs), -1) for (runs,) in _resampled(strata)])


def _wins(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Mann and Whitney's U, over the number of pairs."""
    count = first.shape[-1]
    ranks = stats.rankdata(np.concatenate([first, second], axis=-1), axis=-1)[..., :count]
    return (ranks.mean(axis=-1) - (count + 1) / 2) / second.shape[-1]


def _estimate(draws: np.ndarray) -> Estimate:
    low, high = (end if end is None else float(end) for end in _interval(draws))
    return Estimate(float(draws[0]), low, high)


def _interval(draws: np.ndarray) -> tuple[Any, Any]:
    if len(draws) == 1:
        return None, None
    low, high = np.quantile(draws[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return low, high
