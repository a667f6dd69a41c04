"""Putting an agent's action values in the units of the returns that DQN will learn."""

from typing import NamedTuple

import numpy as np

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.replay import n_step_transitions
from raytransfer.agents.modules import in_parts
from raytransfer.tasks.memory import Memory

# Steps of a trajectory that are summed. The mean return stands in for what comes after.
HORIZON = 500
MOST_STATES = 1_000


class ValueUnits(NamedTuple):
    """`scale * values + offset` ranks actions as `values` does."""

    scale: float
    offset: float


def value_units(agent: Agent, memory: Memory, discount: float) -> ValueUnits:
    """Those that give `agent`'s values the size and the mean of its discounted returns.

    An imported agent's discount and reward scale are unknown. Left in other units, its values
    would give large TD errors, whose first updates would wipe out the small gaps between actions.
    A regression would not do: where returns hardly vary, it shrinks those gaps to nothing.

    Args:
        agent: It gives action values.
        memory: Its own play, with rewards as DQN will see them.
        discount: DQN's.
    """
    rows = np.arange(0, len(memory), max(1, len(memory) // MOST_STATES))
    values = in_parts(agent, memory.frames[memory.states[rows]])
    values, returns = values.max(axis=1).astype(float), _returns(memory, discount)[rows]
    scale = 1.0
    if values.any() and returns.any():
        scale = float(np.linalg.norm(returns) / np.linalg.norm(values))
    return ValueUnits(scale, float(np.mean(returns - scale * values)))


def _returns(memory: Memory, discount: float) -> np.ndarray:
    steps = n_step_transitions(memory, HORIZON, discount)
    summed, left = steps.returns.astype(float), steps.discounts.astype(float)
    # The mean return m solves m = mean(summed + left * m), unless nothing is ever discounted.
    share = 1 - left.mean()
    return summed + left * (summed.mean() / share if share else 0)
