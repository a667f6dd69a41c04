"""How many of a library's sources get each kind of attention."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat, PositiveInt


@dataclass(frozen=True)
class ShortlistSettings:
    fitted: PositiveInt = 4
    """Tasks, the nearest by signature, that are aligned with the target."""
    near_best: NonNegativeFloat = 0.15
    """A source this far below the best in resemblance is not worth a correspondence."""
    family: PositiveInt = 128
    """Agents of the best task's family, the nearest by signature, whose values are compared."""
    raced: PositiveInt = 12
    """The best of those, which play the target."""
    transitions: PositiveInt = 1_000
    """Of the target, on which values are compared."""
    unchanged: PositiveInt = 8
    """Of the agents that can play the target as they are, the best ranked that get to try."""
