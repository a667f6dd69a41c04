"""Means, gains and ratios of returns, with 95% intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95
Returns = Sequence[float]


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
    return stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * error


def mean_interval(values: Sequence[float]) -> Estimate:
    mean = float(np.mean(values))
    if len(values) < 2:
        return Estimate(mean, None, None)
    margin = float(interval_margin(values))
    return Estimate(mean, mean - margin, mean + margin)


def paired_gain(own: Returns, other: Returns) -> Estimate:
    """Of episodes that began from the same starts."""
    return mean_interval(np.subtract(own, other).tolist())


def standard_error(returns: Returns, expected_spread: float) -> float:
    """Of the mean. A few returns may agree by chance, so `expected_spread` counts as one more."""
    squares = np.var(returns) * len(returns) + expected_spread**2
    return float(np.sqrt(squares) / len(returns))


def gain_in_errors(own: Returns, other: Returns, expected_spread: float) -> float:
    """How many standard errors the mean of `own` lies above that of `other`."""
    error = np.hypot(standard_error(own, expected_spread), standard_error(other, expected_spread))
    return float((np.mean(own) - np.mean(other)) / max(error, np.finfo(float).tiny ** 0.5))


def recovered(own: Returns, source: Returns, random: Returns) -> Estimate | None:
    """(own - random) / (source - random), with Fieller's interval from each mean's t interval.

    None if the source is not clearly above random play, which leaves nothing to recover.
    """
    return _ratio_of_gains(own, source, random, are_paired=False)


def gain_ratio(own: Returns, unchanged: Returns, random: Returns) -> Estimate | None:
    """(own - random) / (unchanged - random), where `own` and `unchanged` had the same starts.

    None if the unchanged agent is not clearly above random play.
    """
    return _ratio_of_gains(own, unchanged, random, are_paired=True)


def _ratio_of_gains(
    own: Returns, other: Returns, random: Returns, are_paired: bool
) -> Estimate | None:
    if min(map(len, (own, other, random))) < 2:
        return None
    gain, gap = (float(np.mean(each) - np.mean(random)) for each in (own, other))
    own_margin, other_margin, random_margin = map(interval_margin, (own, other, random))
    if gap <= other_margin + random_margin:
        return None
    # The covariance of the two means, on the scale of the squared margins.
    shared = 0.0
    if are_paired:
        apart = interval_margin(np.subtract(own, other))
        shared = (own_margin**2 + other_margin**2 - apart**2) / 2
    # The ends are the ratios r at which gain - r * gap is just within its own margin of zero.
    a = gap**2 - other_margin**2 - random_margin**2
    b = gain * gap - shared - random_margin**2
    c = gain**2 - own_margin**2 - random_margin**2
    half_width = np.sqrt(max(b**2 - a * c, 0))
    return Estimate(gain / gap, float((b - half_width) / a), float((b + half_width) / a))
