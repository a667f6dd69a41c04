"""`experiment: finetune`: DQN goes on learning the target through the frozen correspondence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from torch import nn

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_module
from raytransfer.config.schema import FinetuneConfig
from raytransfer.correspondence.generators import Acting
from raytransfer.correspondence.pair import Correspondence
from raytransfer.distributed.dqn import FlatDQN
from raytransfer.experiments.dqn_training import DQNTraining
from raytransfer.experiments.groundwork import lazy_memory
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.mapping import Mapping
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.scores import evaluation_games, score
from raytransfer.experiments.transfer import measured
from raytransfer.runs.folder import Row
from raytransfer.sources.library import Source
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import play
from raytransfer.tasks.seeds import derive_seed


@dataclass(frozen=True)
class MappedStates:
    to_source: nn.Module

    def __call__(self, states: np.ndarray) -> np.ndarray:
        mapped = as_policy(self.to_source)(states)
        return mapped.round().clip(0, 255).astype(np.uint8) if mapped.ndim == 4 else mapped


def run_finetune(plan: TransferPlan, settings: FinetuneConfig, source: Source, job: Job) -> None:
    folder, task, q = job.folder, plan.target, cast(QNetwork, source.q)
    with measured(plan, source, job):
        if plan.maps:
            Mapping(plan, source, job, lazy_memory(plan, job)).learn()
            pair = load_module(folder, "correspondence", Correspondence)
            task = task.seen_through(MappedStates(Acting(pair.to_source)), q.state_shape)
            q = q.with_actions(pair.wiring.actions) if pair.wiring else q
            folder.stage(
                "transferred",
                lambda: score("start_score", evaluation_games(task, q, plan.config), job.progress),
            )
        folder.stage("dqn", lambda: _train(plan, settings, task, q, job))


def _train(
    plan: TransferPlan, settings: FinetuneConfig, task: Task, q: QNetwork, job: Job
) -> dict[str, Any]:
    summary, goal = job.folder.summary, settings.goal
    spent = summary.get("target_steps", 0)
    start = None if settings.start == "scratch" else q
    training = DQNTraining(task, settings, plan.config, job, "finetuned", start, plan.maps)
    at_start = goal is not None and summary.get("start_score", -np.inf) >= goal
    if goal is not None and not at_start:
        training.measure = _goal_checks(plan, task, goal, settings.check_every)
    results = training.run()
    results["mapping_steps"] = spent
    results["finetune_steps"] = results.pop("env_steps")
    results["target_steps"] = spent + results["finetune_steps"] + results["other_steps"]
    if goal is not None:
        rows = job.folder.metrics("dqn").to_dict("records")
        reached = [row["env_steps"] for row in rows if row.get("check_score", np.nan) >= goal]
        steps = [0] if at_start else reached
        results |= {"goal": goal, "steps_to_goal": spent + steps[0] if steps else None}
    return results


def _goal_checks(
    plan: TransferPlan, task: Task, goal: float, every: int
) -> Callable[[FlatDQN, list[Row]], Row]:
    """Exploration lowers training returns, so the goal is judged as `score` is, on other seeds."""

    def check(algorithm: FlatDQN, rows: list[Row]) -> Row:
        is_due = algorithm.env_steps // every > (rows[-1]["env_steps"] if rows else 0) // every
        if not is_due or any(row.get("check_score", np.nan) >= goal for row in rows):
            return {}
        # Here, since the runners may hold every CPU.
        policy, seed = as_policy(algorithm.snapshot()), derive_seed(plan.config.seed, "checks")
        played = play(task, policy, plan.config.evaluation, seed)
        return {"check_score": float(np.mean(played.returns))}

    return check
