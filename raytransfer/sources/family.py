"""Choosing among agents whose tasks look alike: by their values in the target, then by a race."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.replay import n_step_transitions
from raytransfer.agents.modules import as_policy, in_parts
from raytransfer.agents.saved import load_agent, load_memory
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.frames.activity import spread
from raytransfer.correspondence.generators import Acting
from raytransfer.correspondence.method import Settings
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.rewards import reward_scale
from raytransfer.correspondence.selection import Race
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.sources.entry import Entry
from raytransfer.tasks.environments import Task
from raytransfer.tasks.seeds import derive_seed

RETURN_STEPS = 200
RETURN_DISCOUNT = 0.99
EVIDENCE = ["distance", "bellman_residual", "lsm_distance"]


class MappedSteps(NamedTuple):
    """The target's transitions, in the source's states, actions and units of reward."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    next_states: np.ndarray
    returns: np.ndarray
    """Discounted, from each step on: a first estimate of the target's action values."""


def is_related(one: Entry, other: Entry) -> bool:
    """Games have the same frames and often the same actions, so they must have one id too."""
    shape = one.shape
    return shape.fits(other.shape) and (one.env == other.env or not shape.pixels)


def rank_family(
    rows: list[Row],
    sources: Mapping[str, RunFolder],
    pair: Correspondence,
    problem: Problem,
    target: Task,
    settings: Settings,
    budget: int,
    seed: int,
) -> tuple[list[Row], Race]:
    """`rows` with more evidence, the best first; and the race that was run.

    Args:
        rows: One for each agent, with its `source`, `distance` and `source_score`.
        sources: By name.
        pair: Maps `target` onto the task of `problem`, and serves for all the agents.
        problem: That of one of the agents.
        target: It is played for at most `budget` steps.
        settings: The method's.
        budget: May be 0.
        seed: Of the race's episodes.
    """
    if not target.continuous:
        steps = mapped_steps(pair, problem, settings.shortlist.transitions)
        evidence = _compare_values({row["source"]: sources[row["source"]] for row in rows}, steps)
        rows = [row | evidence.get(row["source"], {}) for row in rows]
    rows = _by_mean_rank(rows)
    names = [row["source"] for row in rows[: settings.shortlist.raced]]
    # The race ends once an agent plays about as well as the family's best does at home.
    standard = sources[max(rows, key=lambda row: row["source_score"])["source"]]
    problem = replace(problem, agent_memory=load_memory(standard, "memory"))
    race = Race(target, problem, settings.selection, budget, derive_seed(seed, "family"))
    race.run({name: as_policy(pair.adapted(load_agent(sources[name]))) for name in names}, budget)
    earned = {name: float(np.mean(returns)) for name, returns in race.returns.items() if returns}
    rows = [
        row | {"race_return": earned[row["source"]]} if row["source"] in earned else row
        for row in rows
    ]
    winner = race.best(names)
    rows.sort(key=lambda row: (row["source"] != winner, -row.get("race_return", -np.inf)))
    return rows, race


def mapped_steps(pair: Correspondence, problem: Problem, most: int) -> MappedSteps:
    """At `most` transitions of a target with Discrete actions."""
    memory = problem.random.target.undelayed(pair.delay)
    rows, to_source = spread(len(memory), most), Acting(pair.to_source)
    scale = reward_scale(problem.agent_memory, problem.random.source, memory.rewards) or 1.0
    actions = memory.actions[rows]
    if isinstance(pair.action_map, ActionMap):
        actions = pair.action_map.performed(actions)
    return MappedSteps(
        in_parts(to_source, memory.frames[memory.states[rows]]),
        actions,
        memory.rewards[rows] / scale,
        memory.terminated[rows],
        in_parts(to_source, memory.frames[memory.next_states[rows]]),
        n_step_transitions(memory, RETURN_STEPS, RETURN_DISCOUNT).returns[rows] / scale,
    )


def values_and_residual(
    agent: Agent, steps: MappedSteps, discount: float
) -> tuple[np.ndarray, float]:
    """The values of the actions taken, and the mean size of their TD errors."""
    values = in_parts(agent, steps.states)[np.arange(len(steps.actions)), steps.actions]
    next_values = np.where(steps.terminated, 0, in_parts(agent, steps.next_states).max(axis=1))
    return values, float(np.abs(steps.rewards + discount * next_values - values).mean())


def _compare_values(sources: Mapping[str, RunFolder], steps: MappedSteps) -> dict[str, Row]:
    """Of each agent that gives action values, which is loaded only for that long."""
    # Numba and scikit-learn take a second or two to import.
    from raytransfer.matching.lsm import LatentStructureMatcher

    values, residuals = {}, {}
    for name, source in sources.items():
        if (agent := load_agent(source)).gives_values:
            dqn = source.config["dqn"]
            seen = (
                steps._replace(rewards=steps.rewards.clip(-1, 1)) if dqn["clip_rewards"] else steps
            )
            values[name], residuals[name] = values_and_residual(agent, seen, dqn["discount"])
    if not values:
        return {}
    matcher = LatentStructureMatcher().fit(np.stack(list(values.values())))
    apart = matcher.distances(steps.returns[None])[0].tolist()
    return {
        name: {"bellman_residual": residuals[name], "lsm_distance": far}
        for name, far in zip(values, apart, strict=True)
    }


def _by_mean_rank(rows: list[Row]) -> list[Row]:
    """Over the kinds of evidence that an agent has, and its score at home."""
    table = pd.DataFrame(rows).reindex(columns=[*EVIDENCE, "source_score"])
    table["source_score"] *= -1
    order = table.rank(pct=True).mean(axis=1).argsort(kind="stable")
    return [rows[place] for place in order]
