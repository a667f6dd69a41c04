"""What transfer gained over learning without it: the measures of Taylor and Stone (2009)."""

from typing import NamedTuple

import numpy as np
from scipy.integrate import trapezoid

THRESHOLD_SHARE = 0.9


class Curve(NamedTuple):
    """Returns while learning. A curve stays level after its last step."""

    steps: np.ndarray
    returns: np.ndarray
    start: float
    """Before any learning of values."""
    final: float


def transfer_metrics(
    own: Curve, plain: Curve, source_steps: float, threshold: float | None = None
) -> dict[str, float]:
    """`own` against `plain`. Steps are NaN where a curve never reaches the threshold.

    By default that lies nine tenths of the way from `plain`'s start to the better final return.
    """
    if threshold is None:
        threshold = plain.start + THRESHOLD_SHARE * (max(own.final, plain.final) - plain.start)
    budget = max(own.steps[-1], plain.steps[-1])
    both = np.r_[own.returns, plain.returns]
    area, plain_area = (normalised_area(c, budget, both.min(), both.max()) for c in (own, plain))
    steps = steps_to(own, threshold)
    return {
        "jumpstart": own.start - plain.start,
        "asymptotic_gain": own.final - plain.final,
        "area": area,
        "area_without": plain_area,
        "area_gain": area - plain_area,
        "threshold": threshold,
        "steps_to_threshold": steps,
        "steps_with_source": steps + source_steps,
        "steps_without": steps_to(plain, threshold),
    }


def normalised_area(curve: Curve, budget: float, low: float, high: float) -> float:
    """The mean return from step 0 to `budget`, with `low` as 0 and `high` as 1."""
    returns = np.r_[curve.returns[0], curve.returns, curve.returns[-1]]
    mean = trapezoid(returns, np.r_[0, curve.steps, budget]) / budget
    return float((mean - low) / (high - low)) if high > low else np.nan


def steps_to(curve: Curve, threshold: float) -> float:
    reached = curve.steps[curve.returns >= threshold]
    return float(reached[0]) if len(reached) else np.nan
