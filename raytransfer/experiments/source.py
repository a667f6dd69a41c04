"""`experiment: source`: train an agent, then keep what transfer needs of it: Q_S, M_S and F."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_agent, load_memory, save_agent, save_module
from raytransfer.correspondence.dynamics import (
    Dynamics,
    dynamics_errors,
    fit_dynamics,
    split_held_out,
)
from raytransfer.distributed.games import begin
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan
from raytransfer.experiments.scores import evaluation_games, score
from raytransfer.progress import Progress
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.seeds import derive_seed


def run_source(plan: SourcePlan, job: Job) -> None:
    config, task, folder, progress = plan.config, plan.task, job.folder, job.progress
    folder.update_summary({"observations": asdict(task.layout)})
    # Workers do what needs no agent while it trains, and play its games while F is fitted here.
    random_games = evaluation_games(task, None, config)
    steps, seed = config.dynamics.memory_steps, derive_seed(config.seed, "random_memory")
    random_memory = begin(collect, task, None, steps, seed)
    folder.stage("dqn", lambda: _make_agent(plan, job))
    q = load_agent(folder)
    games = {"score": evaluation_games(task, q, config), "random_score": random_games}
    folder.stage("memories", lambda: _save_memories(plan, q, random_memory, job))
    folder.stage("dynamics", lambda: _fit_dynamics(plan, folder, progress))
    for name, episodes in games.items():
        folder.update_summary(score(name, episodes, progress))


def _make_agent(plan: SourcePlan, job: Job) -> dict[str, Any]:
    if plan.agent:
        save_agent(job.folder, "q", plan.agent)
        return {"env_steps": None}
    # RLlib takes seconds to import.
    from raytransfer.experiments.dqn_training import DQNTraining

    return DQNTraining(plan.task, plan.config.dqn, plan.config, job, "q").run()


def _save_memories(
    plan: SourcePlan, q: torch.nn.Module, random_memory: Callable[[], Memory], job: Job
) -> dict[str, Any]:
    config = plan.config
    steps, seed = config.dynamics.memory_steps, derive_seed(config.seed, "memory")
    with job.progress.stage("Gathering memories"):
        memory = collect(plan.task, as_policy(q), steps, seed, config.evaluation.explore_prob)
        job.folder.write_arrays("memory", memory.arrays())
        job.folder.write_arrays("random_memory", random_memory().arrays())
    return {}


def _fit_dynamics(plan: SourcePlan, folder: RunFolder, progress: Progress) -> dict[str, Any]:
    memories = [load_memory(folder, name).without_flashes() for name in ("random_memory", "memory")]
    training, held_out = zip(*map(split_held_out, memories), strict=True)
    seed, updates = derive_seed(plan.config.seed, "dynamics"), plan.config.dynamics.updates
    torch.manual_seed(seed)
    model = Dynamics(plan.task.layout.state_shape, plan.task.actions, memories[0].stacked)
    model.normaliser.calibrate(memories[0])
    rows = []
    with progress.stage("Fitting the environment model", updates) as advance:
        for row in fit_dynamics(model, training, updates, seed):
            rows.append(row)
            advance(row["update"], f"loss {row['loss']:.3g}")
    folder.write_metrics("dynamics", rows)
    save_module(folder, "dynamics", model)
    return dynamics_errors(model, held_out)
