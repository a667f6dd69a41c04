"""`experiment: finetune`: DQN goes on learning the target through the frozen correspondence."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from torch import nn

from raytransfer.agents.dqn.imported import ImportedQNetwork, Trainable
from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_agent, save_agent
from raytransfer.config.schema import FinetuneConfig
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.candidates import UNCHANGED
from raytransfer.correspondence.generators import Acting
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.pipeline import gather_memory
from raytransfer.correspondence.rewards import reward_scale
from raytransfer.experiments.dqn_training import DQNTraining
from raytransfer.experiments.goals import Goal, steps_to
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.scores import score_entries
from raytransfer.experiments.trainable import trainable
from raytransfer.experiments.transfer.run import confirmed_map, describe_source, save_episode
from raytransfer.experiments.transfer.scoring import Score, Scoring
from raytransfer.experiments.transfer.stages import load_selection
from raytransfer.runs.folder import Row
from raytransfer.sources.source import Source
from raytransfer.tasks.environments import Task


@dataclass(frozen=True)
class MappedStates:
    to_source: nn.Module

    def __call__(self, states: np.ndarray) -> np.ndarray:
        mapped = as_policy(self.to_source)(states)
        return mapped.round().clip(0, 255).astype(np.uint8) if mapped.ndim == 4 else mapped


@dataclass(frozen=True)
class _Start:
    """What DQN goes on from."""

    task: Task
    pair: Correspondence
    """Of states alone, since DQN learns the target's own actions."""
    network: Trainable | None = None
    score: Score | None = None
    target_steps: int = 0
    reward_scale: float | None = 1.0


def run_finetune(plan: TransferPlan, settings: FinetuneConfig, source: Source, job: Job) -> None:
    describe_source(plan, source, job.folder)
    scoring = Scoring(plan, source, job)
    if plan.maps:
        start = _transferred(plan, settings, source, job, scoring)
    else:
        start = _unmapped(plan, settings, source, scoring)
    results = job.stage("dqn", lambda: _train(plan, settings, start, job))
    agent = load_agent(job.folder, "finetuned")
    if start.network and start.score and results["chosen_at_step"] == 0:
        score = start.score
    else:
        score = scoring.measure(start.pair.adapted(agent))
        if start.network and start.score:
            before = start.pair.adapted(start.network)
            score = scoring.better_of(score, start.score, before, start.reward_scale)
    if start.network and score.withdrawn:
        save_agent(job.folder, "finetuned", agent := start.network)
        job.folder.update_summary({"chosen_at_step": 0})
    if job.folder is job.root:
        save_episode(plan, agent, start.pair, job)
    job.folder.update_summary(scoring.results(score, start.reward_scale))


def _transferred(
    plan: TransferPlan, settings: FinetuneConfig, source: Source, job: Job, scoring: Scoring
) -> _Start:
    def transfer() -> dict[str, Any]:
        selection, score = confirmed_map(plan, source, job, scoring)
        return score_entries("start_score", score.returns) | {
            "mapping_steps": selection.target_steps
        }

    results, selection = job.stage("transferred", transfer), load_selection(job.folder)
    task, pair = plan.target, selection.pair
    action_map = cast(ActionMap | None, pair.action_map)
    network = trainable(source, action_map, settings, selection.reward_scale)
    if pair.maps_states:
        task = task.seen_through(MappedStates(Acting(pair.to_source)), network.state_shape)
    score = Score(results["start_score_returns"], is_unchanged=selection.kept == UNCHANGED)
    steps = results.get("mapping_steps", selection.target_steps)
    return _Start(task, pair.with_actions(None), network, score, steps, selection.reward_scale)


def _unmapped(
    plan: TransferPlan, settings: FinetuneConfig, source: Source, scoring: Scoring
) -> _Start:
    """A baseline. Its random play only measures the units of the rewards, so it is not counted."""
    target, config = plan.target, plan.config
    memory = gather_memory(target, config.correspondence.memory_steps, config.seed)
    scale = reward_scale(source.agent_memory, source.random_memory, memory.rewards)
    start = _Start(target, Correspondence.unchanged(target.state_shape), reward_scale=scale)
    if settings.start == "scratch":
        return start
    network = trainable(source, None, settings, scale)
    return replace(start, network=network, score=scoring.unchanged())


def _train(plan: TransferPlan, settings: FinetuneConfig, start: _Start, job: Job) -> Row:
    # A mapped task has the source's background already, and an imported network keeps none.
    calibrates = not (plan.maps or isinstance(start.network, ImportedQNetwork))
    training = DQNTraining(
        start.task, settings, plan.config, job, "finetuned", start.network, calibrates
    )
    goal, spent = settings.goal, start.target_steps
    first = np.mean(start.score.returns) if plan.maps and start.score else -np.inf
    if goal is not None and first < goal:
        training.measure = Goal(start.task, plan.config, goal, settings.check_every).measure
    results = training.run()
    results["mapping_steps"] = spent
    results["finetune_steps"] = results.pop("env_steps")
    results["target_steps"] = spent + results["finetune_steps"] + results["other_steps"]
    if goal is not None:
        steps = 0 if first >= goal else steps_to(goal, training.history)
        results |= {"goal": goal, "steps_to_goal": None if steps is None else spent + steps}
    return results
