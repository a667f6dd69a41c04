"""A transfer's final scores. They may withdraw a choice that they contradict, but make none."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from raytransfer.analysis.statistics import Returns
from raytransfer.analysis.verdict import Baselines
from raytransfer.correspondence.candidates import UNCHANGED, Selection
from raytransfer.correspondence.pair import Correspondence
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.scores import await_returns, begin_scoring, score_entries
from raytransfer.experiments.transfer.artifacts import baselines
from raytransfer.sources.source import Source

# An agent that takes one Discrete action this often is not asked to beat a constant action.
NEARLY_CONSTANT = 0.95


class Score(NamedTuple):
    returns: Returns
    steps: int = 0
    withdrawn: Returns | None = None
    """Of a policy that selection chose, and that then did no better than the one before it."""
    is_unchanged: bool = False


class Scoring:
    """The baselines depend on nothing that is learned, so workers start on them at once."""

    def __init__(self, plan: TransferPlan, source: Source, job: Job) -> None:
        self._plan, self._source, self._job = plan, source, job
        self._waits = {each.name: each.obtain(job, job.begin) for each in baselines(plan, source)}

    def measure(self, policy: nn.Module, purpose: str = "evaluation") -> Score:
        plan, job = self._plan, self._job
        evaluation = begin_scoring(plan.target, policy, plan.config, job, purpose)
        return Score(await_returns("score", evaluation, job.progress), evaluation.steps)

    def unchanged(self) -> Score:
        return Score(self._played["no_transfer_score"], is_unchanged=True)

    def confirm(self, selection: Selection) -> tuple[Selection, Score]:
        """The selection that stands, and its score."""
        if selection.kept == UNCHANGED:
            return selection, self.unchanged()
        agent = self._source.agent
        score = self.measure(selection.pair.adapted(agent))
        if "no_transfer_score" not in self._waits or self._plan.config.correspondence.always_map:
            return selection, score
        score = self.better_of(score, self.unchanged(), agent, selection.reward_scale)
        if score.withdrawn:
            pair = Correspondence.unchanged(agent.state_shape)
            selection = replace(selection, pair=pair, kept=UNCHANGED, update=None)
        return selection, score

    def better_of(
        self, score: Score, before: Score, policy_before: nn.Module, reward_scale: float | None
    ) -> Score:
        """`score` if it beats `before`; otherwise that policy's score, on episodes not yet used."""
        if self._baselines(reward_scale).is_better(score.returns, before.returns):
            return score
        again = self.measure(policy_before, "after a withdrawal")
        steps = score.steps + again.steps
        return Score(again.returns, steps, score.returns, before.is_unchanged)

    def results(self, score: Score, reward_scale: float | None) -> dict[str, Any]:
        """The summary's scores, and the verdict."""
        known = self._baselines(reward_scale)
        named = {"score": score.returns, **self._played, "source_score": self._source.returns}
        if score.is_unchanged:
            known = replace(known, unchanged=score.returns)
            named["no_transfer_score"] = score.returns
        if known.source and known.source != self._source.returns:
            named["reference_score"] = known.source
        if score.withdrawn:
            named["withdrawn_score"] = score.withdrawn
        results = {"score_steps": score.steps, **known.results(score.returns)}
        for name, returns in named.items():
            results |= score_entries(name, returns)
        return results

    @cached_property
    def _played(self) -> dict[str, list[float]]:
        with self._job.progress.stage("Measuring the baselines"):
            played = {
                name: list(map(float, wait()["returns"])) for name, wait in self._waits.items()
            }
        memory = self._source.agent_memory
        if not memory.continuous and np.bincount(memory.actions).max() >= NEARLY_CONSTANT * len(
            memory
        ):
            del played["constant_score"]
        return played

    def _baselines(self, reward_scale: float | None) -> Baselines:
        played, source = self._played, self._source.returns
        limit = self._plan.config.evaluation.max_steps
        limit = min(limit, self._plan.target.time_limit or limit)
        if limit < self._source.agent_memory.episode_length:
            # The target's episodes are too short for all that the agent earns at home.
            source = self._source.agent_memory.returns(limit)
        return Baselines(
            played["random_score"],
            played.get("no_transfer_score"),
            [reward_scale * each for each in source] if reward_scale else None,
            played.get("constant_score"),
            self._plan.method.settings.verdict,
        )
