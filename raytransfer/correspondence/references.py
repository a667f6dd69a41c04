"""What random play and the source earn, to set a target's returns beside."""

from typing import NamedTuple

import numpy as np

from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.rewards import reward_scale


class References(NamedTuple):
    random: list[float]
    """Returns in the target."""
    source: list[float] | None
    """The agent's at home, in the target's units; None if their rewards are unrelated."""
    reward_scale: float | None


def references(
    problem: Problem, rewards: np.ndarray, horizon: int, time_limit: int | None = None
) -> References:
    """For episodes that are cut at `horizon`. `rewards` are the target's, and give its units."""
    agent, random = problem.agent_memory, problem.random
    scale = reward_scale(agent, random.source, rewards)
    length = min(horizon, time_limit or horizon)
    # Random play with Box actions is cut short, to see many first states.
    is_cut = random.target.continuous
    return References(
        [random.target.expected_return(length)] if is_cut else random.target.returns(horizon),
        [scale * each for each in agent.returns(length)] if scale else None,
        scale,
    )
