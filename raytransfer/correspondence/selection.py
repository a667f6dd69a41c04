"""Selection by evaluation: a race between policies in the target, on a budget of steps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from raytransfer.analysis.statistics import gain_in_errors, standard_error
from raytransfer.analysis.verdict import Baselines, VerdictSettings
from raytransfer.correspondence.problem import Problem
from raytransfer.correspondence.references import references
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Policy, Rollout
from raytransfer.tasks.seeds import derive_seed


@dataclass(frozen=True)
class SelectionSettings:
    """Gains are in standard errors. Shares of returns are of the source's gain over random play."""

    clear_gain: float = 2.0
    """For a map to replace an unchanged agent that is of use."""
    slight_gain: float = 0.7
    """For it to replace one that is not, or an earlier map."""
    decisive_gain: float = 3.5
    """For the policy that trails to stop playing. It is high, since every episode is a new test."""
    least_gain: float = VerdictSettings.least_gain
    """The smallest share that is worth a map."""
    expected_spread: float = VerdictSettings.expected_spread
    """The least spread of returns that is assumed before any is seen, as a share."""
    good_enough: float = 0.88
    """Once a policy surely recovers this share, later ones are not tried."""
    least_episodes: int = 2
    """Played by the unchanged agent and by the leader before a race may end."""
    horizon_factor: float = 3.0
    """An episode is cut at this many times the agent's usual length, or a quarter of the budget."""
    long_episode: int = 625
    """An agent whose episodes are longer plays only the first `stretch` steps of each."""
    stretch: int = 250
    """See `long_episode`. It doubles while all policies tie."""
    share_for_each_start: float = 0.1
    """Of the budget, for choosing which of several starts to train."""
    share_before_equivalents: float = 0.3
    """Of the budget, for the race that comes before equivalent actions are told apart."""


class Race:
    """Policies play episodes from the same starts, one at a time, until one stands out.

    Earlier policies have the first claim. Returns are kept from one `run` to the next.
    """

    def __init__(
        self, task: Task, problem: Problem, settings: SelectionSettings, budget: int, seed: int
    ) -> None:
        self.task, self.problem, self.settings, self.seed = task, problem, settings, seed
        self.returns: dict[str, list[float]] = defaultdict(list)
        self._rewards = problem.random.target.rewards
        self._longest = max(budget // (3 if task.continuous else 4), 1)
        length = problem.agent_memory.episode_length
        horizon = max(int(settings.horizon_factor * length), settings.stretch)
        # A body that can fall may do so at any time, so a first stretch says little of it.
        can_fall = task.continuous and problem.random.source.terminated.any()
        is_long = length > settings.long_episode and not can_fall
        # A tie over a whole episode may only mean a start that defeats every policy.
        self._ties_to_grow = 1 if is_long else settings.least_episodes
        self._measure_at(settings.stretch if is_long else horizon)

    def run(self, policies: Mapping[str, Policy], budget: int) -> None:
        """Play, for at most `budget` steps."""
        end = self.task.steps + budget
        if budget < self.horizon:
            return
        with closing(Rollout(self.task, 1)) as rollout:
            while self.task.steps < end and (name := self._next(list(policies))):
                returns, horizon = self.returns[name], min(self.horizon, end - self.task.steps)
                seed = derive_seed(self.seed, "episode", len(returns))
                rewards, ended = rollout.episode(policies[name], seed, horizon)
                if ended or horizon == self.horizon:
                    returns.append(float(rewards.sum()))
                self._learn_from(rewards, ended, list(policies), end - self.task.steps)

    def best(self, names: Sequence[str]) -> str:
        """Among policies with a like claim: the first, unless a later one has done better."""
        best, *others = [name for name in names if self.returns[name]] or names[:1]
        for name in others:
            if self._is_ahead(name, best, self.settings.slight_gain):
                best = name
        return best

    def winner(
        self, unchanged: Sequence[str], mapped: Sequence[str], favoured: bool = False
    ) -> str:
        """The best unchanged agent, unless the episodes so far show that a map does better.

        Maps are `favoured` if other episodes have shown that already.
        """
        if not (unchanged and mapped):
            return self.best([*unchanged, *mapped])
        holder, challenger, settings = self.best(unchanged), self.best(mapped), self.settings
        if not (self.returns[holder] and self.returns[challenger]):
            return holder
        # There is little to lose with an agent that does no better than random play.
        gain = np.mean(self.returns[holder]) - np.mean(self.baselines.random)
        is_useless = gain < settings.expected_spread * self._gap()
        errors = settings.slight_gain if is_useless or favoured else settings.clear_gain
        return challenger if self._is_ahead(challenger, holder, errors) else holder

    def is_good_enough(self, name: str) -> bool:
        returns, baselines = self.returns[name], self.baselines
        if len(returns) < self.settings.least_episodes or not self._source_gap():
            return False
        surely = np.mean(returns) - self.settings.clear_gain * standard_error(
            returns, self._spread()
        )
        return bool(surely - np.mean(baselines.random) >= self.settings.good_enough * self._gap())

    def verdict(self, name: str, unchanged: str | None) -> dict[str, Any]:
        """On `name`, from these few episodes, for a run that takes no final scores."""
        is_useful = self.baselines.is_useful(self.returns[name])
        if not is_useful:
            return {"verdict": "failed", "matched": False}
        return {"verdict": "unchanged" if name == unchanged else "helped", "matched": True}

    def _next(self, names: list[str]) -> str | None:
        """The policy whose next episode says most, or None if the race is decided."""
        least, entered = self.settings.least_episodes, []
        for name in names:
            entered.append(name)
            if not self.returns[name]:
                return name
            if self._may_be_good_enough(name):
                # A small budget must not run out before the first claimant has had its turn.
                is_owed = len(self.returns[names[0]]) < least <= len(self.returns[name])
                return names[0] if is_owed else name
            if self.is_good_enough(name):
                break
        leader = max(entered, key=lambda name: np.mean(self.returns[name]))
        for name in (leader, names[0]):
            if len(self.returns[name]) < least:
                return name
        decisive = self.settings.decisive_gain
        close = [name for name in entered if not self._is_ahead(leader, name, decisive)]
        if len(close) == 1 or self.is_good_enough(close[0]):
            return None
        return min(close, key=lambda name: (len(self.returns[name]), -np.mean(self.returns[name])))

    def _may_be_good_enough(self, name: str) -> bool:
        """Confirming a policy that has matched the source costs less than trying the rest."""
        returns, gap = self.returns[name], self._source_gap()
        if not gap or len(returns) > self.settings.least_episodes:
            return False
        return bool(min(returns) - np.mean(self.baselines.random) >= 0.97 * gap)

    def _is_ahead(self, name: str, other: str, errors: float) -> bool:
        own, theirs = self.returns[name], self.returns[other]
        is_worth_it = np.mean(own) - np.mean(theirs) > self.settings.least_gain * self._gap()
        return bool(is_worth_it and gain_in_errors(own, theirs, self._spread()) > errors)

    def _source_gap(self) -> float:
        source, random = self.baselines.source, self.baselines.random
        return max(float(np.mean(source) - np.mean(random)), 0) if source else 0.0

    def _gap(self) -> float:
        """The scale of returns: the source's gain over random play, or else their range here."""
        seen = [each for returns in self.returns.values() for each in returns]
        return self._source_gap() or float(np.ptp([*seen, np.mean(self.baselines.random)]))

    def _spread(self) -> float:
        source = self.baselines.source or [0.0]
        return max(self.settings.expected_spread * self._gap(), float(np.std(source)))

    def _learn_from(self, rewards: np.ndarray, ended: bool, names: list[str], left: int) -> None:
        if rewards.any() and not self._rewards.any():
            # Random play earned nothing, so this is the first sight of the target's units.
            self._rewards = rewards
            self._measure_at(self.horizon)
        returns = [self.returns[name] for name in names]
        have_played = min(map(len, returns)) >= self._ties_to_grow
        all_tie = have_played and len({each for own in returns for each in own}) == 1
        can_grow = 2 * self.horizon * len(names) <= left and self.horizon < self._longest
        if all_tie and can_grow and not ended and len(names) > 1:
            self.returns.clear()
            self._measure_at(2 * self.horizon)

    def _measure_at(self, horizon: int) -> None:
        """Find what random play and the source earn in episodes that are cut at `horizon`."""
        self.horizon = min(horizon, self._longest)
        known = references(self.problem, self._rewards, self.horizon, self.task.time_limit)
        self.reward_scale = known.reward_scale
        self.baselines = Baselines(known.random, source=known.source)
