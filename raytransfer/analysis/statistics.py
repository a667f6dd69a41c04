"""Means with 95% intervals, and how much of a source's skill a transfer recovered."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
MATCHED_FROM = 0.25


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.1f} [{self.low:+.1f}, {self.high:+.1f}]"


def mean_interval(values: Sequence[float]) -> Estimate:
    """Student's t interval."""
    mean = float(np.mean(values))
    error = np.std(values, ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.inf
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, max(len(values) - 1, 1)) * error)
    return Estimate(mean, mean - margin, mean + margin)


def recovery(
    returns: Sequence[float], source_returns: Sequence[float], random_returns: Sequence[float]
) -> dict[str, Any]:
    """`recovered`, its bootstrap interval, and `matched`: whether it is surely above a quarter.

    A source no better than random play leaves nothing to recover, and gives None.
    """
    if mean_interval(source_returns).low <= mean_interval(random_returns).high:
        return {"recovered": None, "recovered_interval": None, "matched": False}

    def recovered(own: Any, source: Any, random: Any, axis: int = -1) -> Any:
        floor = np.mean(random, axis)
        return (np.mean(own, axis) - floor) / (np.mean(source, axis) - floor)

    samples = (returns, source_returns, random_returns)
    low, high = stats.bootstrap(
        samples, recovered, method="percentile", batch=100, rng=0, confidence_level=CONFIDENCE
    ).confidence_interval
    return {
        "recovered": float(recovered(*samples)),
        "recovered_interval": [float(low), float(high)],
        "matched": bool(low > MATCHED_FROM),
    }
