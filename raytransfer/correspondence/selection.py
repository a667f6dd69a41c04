"""Selection by evaluation: a race between policies in the target, on a budget of steps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SelectionSettings:
    clear_gain: float = 2.0
    """Standard errors of gain that it takes to replace the unchanged agent, or to leave a race."""
    slight_gain: float = 0.5
    """Standard errors of gain that it takes for one map to replace an earlier one."""
    least_gain: float = 0.03
    """The smallest gain worth a map, as a share of the source's gain over random play."""
    prior_spread: float = 0.15
    """The spread of returns that is expected before any is seen, as a share of the same."""
    good_enough: float = 0.95
    """A policy that keeps recovering this share ends the race."""
    least_episodes: int = 2
    """Played by a policy before it can win."""
    whole_episodes: int = 8
    """Episodes are played whole if the budget holds this many of the agent's usual length."""
    stretches: int = 16
    """Otherwise they are cut, so that the budget holds this many."""
    share_for_starts: float = 0.1
    """Of the budget, for each of several starts, to choose the one to train."""
    share_before_equivalents: float = 0.3
    """Of the budget, for the race that comes before equivalent actions are told apart."""
