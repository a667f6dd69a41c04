"""How many of a library's sources get each kind of attention."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat, PositiveInt


@dataclass(frozen=True)
class ShortlistSettings:
    fitted: PositiveInt = 4
    """The most tasks, the nearest by signature, that are aligned with the target."""
    distance_weight: NonNegativeFloat = 0.03
    """Aligned tasks are ranked by resemblance, less this times their signature's distance."""
    near_best: NonNegativeFloat = 0.15
    """A source this far below the best, by that measure, is not worth a correspondence."""
    family: PositiveInt = 128
    """Agents of the best task's family, the nearest by signature, whose values are compared."""
    raced: PositiveInt = 12
    """The best of those, which play the target."""
    transitions: PositiveInt = 1_000
    """Of the target, on which values are compared."""
    unchanged: PositiveInt = 8
    """Of the agents that can play the target as they are, the best ranked that get to try."""
