"""Stopping early when an imported agent cannot play its own task, since no map would help it."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from raytransfer.agents.agent import Agent
from raytransfer.agents.importers.imported import ImportedAgent
from raytransfer.errors import InputError
from raytransfer.tasks.memory import Memory

LEAST_EPISODES = 3
MOST_GROUPS = 20
CONFIDENCE = 0.99
# A gain below this many standard deviations of an episode's return counts as none.
LEAST_GAIN = 0.5


class _Estimate(NamedTuple):
    mean: float
    error: float
    """The standard error."""


def check_competence(agent: Agent, own: Memory, random: Memory, horizon: int) -> None:
    """Refuse an imported agent that clearly does no better than random play. In doubt it passes.

    Args:
        agent: One that we trained is never refused.
        own: Its play in its own task, in whole episodes and with little or no noise.
        random: Random play in that task, whose episodes may have been cut short.
        horizon: The most steps of an episode: the task's time limit, if it has one.

    Raises:
        InputError: With both scores, and the likely causes.
    """
    episodes = min(len(memory.returns(horizon)) for memory in (own, random))
    if not isinstance(agent, ImportedAgent) or episodes < LEAST_EPISODES:
        return
    if _earns_a_new_reward(own, random) or _starts_better(own, random):
        return
    score, chance = _expected_return(own, horizon), _expected_return(random, horizon)
    quantile = stdtrit(min(episodes, MOST_GROUPS) - 1, CONFIDENCE)
    gain, doubt = score.mean - chance.mean, quantile * np.hypot(score.error, chance.error)
    if gain < doubt and gain + doubt < _least_gain(own, random, horizon):
        raise InputError(
            f"the agent scores about {score.mean:,.4g} on its own task, no better than random "
            f"play's {chance.mean:,.4g}. {_likely_cause(agent)}"
        )


def _likely_cause(agent: ImportedAgent) -> str:
    if agent.wrappers:
        named = ", ".join(agent.wrappers)
        return f"Most likely the environment lacks a wrapper that its config.yml names: {named}"
    return (
        "Most likely a wrapper that it was trained with is missing, such as an observation "
        "normaliser or a rescaling of actions. Keep a zip's vecnormalize.pkl beside it, give a "
        "live model its VecNormalize, or give an environment that has the wrappers"
    )


def _earns_a_new_reward(own: Memory, random: Memory) -> bool:
    """An agent that sometimes reaches a goal may still pay more than random play on average."""
    return own.rewards.max() > random.rewards.max() + 2 * np.ptp(random.rewards)


def _starts_better(own: Memory, random: Memory) -> bool:
    """Over as many steps as random play was given. Its later rewards are only extrapolated."""
    steps = int(np.diff(np.flatnonzero(random.last), prepend=-1).max())
    ours, chance = (np.array(memory.returns(steps)) for memory in (own, random))
    error = np.sqrt(ours.var() / len(ours) + chance.var() / len(chance))
    return ours.mean() - chance.mean() > 2 * error


def _expected_return(memory: Memory, horizon: int) -> _Estimate:
    """Its error is the jackknife's, over groups of whole trajectories."""
    trajectory = np.cumsum(memory.last) - memory.last
    count = min(int(trajectory[-1]) + 1, MOST_GROUPS)
    without = [memory.select(np.flatnonzero(trajectory % count != each)) for each in range(count)]
    error = np.sqrt((count - 1) * np.var([each.expected_return(horizon) for each in without]))
    return _Estimate(memory.expected_return(horizon), float(error))


def _least_gain(own: Memory, random: Memory, horizon: int) -> float:
    """Where most episodes tie, a rare success may not have shown yet, so only a loss counts."""
    returns = [memory.returns(horizon) for memory in (own, random)]
    _, ties = np.unique(returns[1], return_counts=True)
    if ties.max() > len(returns[1]) / 2:
        return -LEAST_GAIN * float(np.std(returns[1]))
    return LEAST_GAIN * max(float(np.std(each)) for each in returns)
