"""`experiment: source`: train an agent, then keep what transfer needs of it: Q_S, M_S and F."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch

from raytransfer.agents.networks import QNetwork, as_policy
from raytransfer.config import DQNConfig
from raytransfer.correspondence.dynamics import (
    Dynamics,
    dynamics_errors,
    fit_dynamics,
    split_held_out,
)
from raytransfer.distributed.dqn import RETURN_WINDOW, FlatDQN, build_dqn
from raytransfer.distributed.games import Games, collect_remotely
from raytransfer.experiments.plans import SourcePlan
from raytransfer.experiments.saved import load_memory, load_module, save_module
from raytransfer.experiments.scores import evaluation_games, score
from raytransfer.progress import Progress
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.seeds import derive_seed

CALIBRATION_STEPS = 1_000
SNAPSHOTS = 25
SELECTION_EPISODES = 5


class Snapshot(NamedTuple):
    running_return: float
    env_steps: int
    network: QNetwork


def run_source(plan: SourcePlan, folder: RunFolder, progress: Progress) -> None:
    config, task = plan.config, plan.task
    folder.update_summary({"observations": asdict(task.layout)})
    folder.stage("dqn", lambda: _train(plan, folder, progress))
    q = load_module(folder, "q", QNetwork)
    folder.stage("memories", lambda: _gather_memories(plan, q, folder, progress))
    # The games go on in workers while F is fitted here.
    games = {
        "score": evaluation_games(task, q, config),
        "random_score": evaluation_games(task, None, config),
    }
    folder.stage("dynamics", lambda: _fit_dynamics(plan, folder, progress))
    for name, episodes in games.items():
        folder.update_summary(score(name, episodes, progress))


def _train(plan: SourcePlan, folder: RunFolder, progress: Progress) -> dict[str, Any]:
    config, settings = plan.config, plan.config.dqn
    with progress.stage("Starting RLlib"):
        seed = derive_seed(config.seed, "calibration")
        calibration = collect(plan.task, None, CALIBRATION_STEPS, seed)
        algorithm = build_dqn(plan.task, settings, calibration, config.seed)
    rows: list[dict[str, float]] = []
    best: Snapshot | None = None
    due = interval = settings.steps / SNAPSHOTS
    try:
        with progress.stage("Training DQN", settings.steps) as advance:
            for row in _iterations(algorithm, settings):
                rows.append(row)
                running, steps = row["running_return"], algorithm.env_steps
                note = "no episode has ended" if np.isnan(running) else f"return {running:+.1f}"
                advance(steps, f"{steps:,} steps, {note}")
                if steps >= due:
                    due = steps + interval
                    if best is None or not running < best.running_return:
                        best = Snapshot(running, steps, algorithm.snapshot())
                        save_module(folder, "q", best.network)
                    folder.write_metrics("dqn", rows)
        last = Snapshot(running, steps, algorithm.snapshot())
    finally:
        algorithm.stop()
    folder.write_metrics("dqn", rows)
    chosen = last
    if best and best.running_return > last.running_return:
        chosen = _select(plan, [last, best], progress)
    save_module(folder, "q", chosen.network)
    return {"env_steps": last.env_steps, "chosen_at_step": chosen.env_steps}


def _iterations(algorithm: FlatDQN, settings: DQNConfig) -> Iterator[dict[str, float]]:
    started = time.monotonic()
    while algorithm.env_steps < settings.steps:
        algorithm.train()
        returns = algorithm.latest_returns
        running = float(np.mean(returns)) if returns else np.nan
        seconds = time.monotonic() - started
        yield {"env_steps": algorithm.env_steps, "seconds": seconds, "running_return": running}
        goal = settings.stop_score
        if goal is not None and len(returns) == RETURN_WINDOW and running >= goal:
            return


def _select(plan: SourcePlan, finalists: list[Snapshot], progress: Progress) -> Snapshot:
    """The running return mixes many policies, so the finalists play for their place."""
    settings = plan.config.evaluation.model_copy(update={"episodes": SELECTION_EPISODES})
    seed = derive_seed(plan.config.seed, "selection")
    with progress.stage("Choosing a snapshot"):
        games = [Games(plan.task, snapshot.network, settings, seed) for snapshot in finalists]
        totals = [sum(episodes) for episodes in games]
        return finalists[int(np.argmax(totals))]


def _gather_memories(
    plan: SourcePlan, q: QNetwork, folder: RunFolder, progress: Progress
) -> dict[str, Any]:
    config = plan.config
    steps, explore_prob = config.dynamics.memory_steps, config.evaluation.explore_prob
    with progress.stage("Gathering memories"):
        pending = {
            name: collect_remotely(
                plan.task, policy, steps, derive_seed(config.seed, name), explore_prob
            )
            for name, policy in (("random_memory", None), ("memory", as_policy(q)))
        }
        for name, memory in pending.items():
            folder.write_arrays(name, memory.result().arrays())
    return {}


def _fit_dynamics(plan: SourcePlan, folder: RunFolder, progress: Progress) -> dict[str, Any]:
    memories = [load_memory(folder, name) for name in ("random_memory", "memory")]
    if plan.task.layout.pixels:
        memories = [memory.without_flashes() for memory in memories]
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
