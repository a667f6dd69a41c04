"""Means with 95% intervals, and how much of a source's skill a transfer recovered."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

CONFIDENCE = 0.95
MATCHED_FROM = 0.25
RESEMBLES_FROM = 0.45
# With no score to confirm it. Different games with a ball and a paddle come near this.
SURELY_RESEMBLES_FROM = 0.65


class Estimate(NamedTuple):
    mean: float
    low: float | None
    """None from a single value, which gives no interval."""
    high: float | None

    def __str__(self) -> str:
        return format(self)

    def __format__(self, style: str) -> str:
        style = style or return_style(*self)
        if self.low is None or np.isnan(self.low):
            return format(self.mean, style)
        return f"{self.mean:{style}} [{self.low:{style}}, {self.high:{style}}]"


def return_style(*returns: float | None) -> str:
    """A format that shows at least two digits of the largest, and one decimal."""
    largest = max((abs(x) for x in returns if x is not None and np.isfinite(x)), default=0)
    return f"+.{int(np.clip(1 - np.floor(np.log10(largest or 1)), 1, 6))}f"


def return_text(value: float) -> str:
    return format(value, return_style(value))


def interval_margin(samples: ArrayLike) -> Any:
    """Half the width of Student's t interval, for the mean along the first axis."""
    values = np.asarray(samples, float)
    error = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    return stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * error


def mean_interval(values: Sequence[float]) -> Estimate:
    mean = float(np.mean(values))
    if len(values) < 2:
        return Estimate(mean, None, None)
    margin = float(interval_margin(values))
    return Estimate(mean, mean - margin, mean + margin)


def resemblance_needed(results: Mapping[str, Any]) -> float:
    return RESEMBLES_FROM if "score" in results else SURELY_RESEMBLES_FROM


def recovery_of(results: Mapping[str, Any]) -> dict[str, Any]:
    """A constant action scores well in some games, so a match must also look like its source."""
    resembles = results.get("resemblance", 1) >= resemblance_needed(results)
    if "score" not in results:
        return {"recovered": None, "recovered_interval": None, "matched": resembles}
    names = ("score", "source_score", "random_score")
    found = recovery(*(results[f"{name}_returns"] for name in names))
    return found | {"matched": found["matched"] and resembles}


def recovery(
    returns: Sequence[float], source_returns: Sequence[float], random_returns: Sequence[float]
) -> dict[str, Any]:
    """`recovered`, its bootstrap interval, and `matched`: whether it is surely above a quarter.

    A source no better than random play leaves nothing to recover, and gives None.
    """
    gap = np.mean(source_returns) - np.mean(random_returns)
    if gap <= interval_margin(source_returns) + interval_margin(random_returns):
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
