"""Training DQN to the end, with checkpoints, and choosing the network to keep."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.imported import Trainable
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.evaluation import Evaluation
from raytransfer.agents.saved import save_agent
from raytransfer.analysis.statistics import gain_in_errors, return_text
from raytransfer.config.schema import DQNConfig, Experiment
from raytransfer.distributed.dqn import FlatDQN, build_dqn
from raytransfer.experiments.jobs import Job
from raytransfer.runs.checkpoints import Order, pausing_on_signal
from raytransfer.runs.folder import Row
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.seeds import derive_seed

CALIBRATION_STEPS = 1_000
RETURN_WINDOW = 16
SNAPSHOTS = 25
SELECTION_EPISODES = 5
FINETUNE_EPISODES = 10
# In standard errors. The final scores must then confirm it.
FINETUNE_GAIN = 1.0


class Snapshot(NamedTuple):
    running_return: float
    env_steps: int
    weights: dict[str, Any]


@dataclass
class DQNTraining:
    task: Task
    settings: DQNConfig
    config: Experiment
    job: Job
    name: str
    """Of the network's file."""
    start: Trainable | None = None
    calibrates: bool = True
    """Whether the network, which must then be a QNetwork, takes its background from this task."""
    measure: Callable[[FlatDQN, list[Row]], Row] = lambda algorithm, rows: {}
    """More columns for the next row of metrics."""
    history: list[Row] = field(default_factory=list)
    """Those rows, once it has run."""
    adviser: Callable[[FlatDQN], Agent | None] = lambda algorithm: None
    """Gives the agent whose actions the next iteration explores by; with None they are random."""

    def run(self) -> dict[str, Any]:
        """Save the best network. `other_steps` went on calibrating and choosing it."""
        seed, calibration = self.config.seed, None
        with self.job.progress.stage("Starting RLlib"):
            if self.calibrates:
                calibration_seed = derive_seed(seed, "calibration")
                calibration = collect(self.task, None, CALIBRATION_STEPS, calibration_seed)
            algorithm = build_dqn(self.task, self.settings, calibration, seed, self.start)
        try:
            with pausing_on_signal(self.job.root):
                last, best, order = self._train(algorithm)
        finally:
            algorithm.stop()
        finalists = [last, best] if best and best.running_return > last.running_return else [last]
        chosen, selection_steps = self._select(finalists)
        save_agent(self.job.folder, self.name, self._network(chosen))
        return {
            "env_steps": last.env_steps,
            "other_steps": selection_steps + len(calibration or ()),
            "chosen_at_step": chosen.env_steps,
            "runner_nodes": sorted(algorithm.runner_nodes),
            **({"stopped_early": True} if order is Order.STOP else {}),
        }

    def _train(self, algorithm: FlatDQN) -> tuple[Snapshot, Snapshot | None, Order]:
        job, settings = self.job, self.settings
        checkpoints = job.checkpoints("dqn", self.config)
        best: Snapshot | None = None
        due = interval = settings.steps / SNAPSHOTS
        if saved := checkpoints.load():
            algorithm.restore_state(saved["algorithm"])
            best, due = saved["best"] and Snapshot(*saved["best"]), saved["due"]
        rows, algorithm.episodes = checkpoints.rows("dqn"), checkpoints.rows("games")
        for row in rows:
            job.report("dqn", row)

        def state() -> dict[str, Any]:
            return {"algorithm": algorithm.state(), "best": best and tuple(best), "due": due}

        def snapshot() -> Snapshot:
            weights = algorithm.snapshot().state_dict()
            return Snapshot(rows[-1]["running_return"], algorithm.env_steps, weights)

        started, order = time.monotonic() - (rows[-1]["seconds"] if rows else 0), Order.CARRY_ON
        with job.progress.stage("Training DQN", settings.steps) as advance:
            while not (order or self._is_done(algorithm)):
                algorithm.adviser = self.adviser(algorithm)
                algorithm.train()
                steps, running = algorithm.env_steps, _running_return(algorithm)
                row = {"env_steps": steps, "seconds": time.monotonic() - started}
                rows.append(row | {"running_return": running} | self.measure(algorithm, rows))
                note = (
                    "no episode has ended"
                    if np.isnan(running)
                    else f"return {return_text(running)}"
                )
                advance(steps, f"{steps:,} steps, {note}")
                if steps >= due:
                    due = steps + interval
                    if best is None or not running < best.running_return:
                        best = snapshot()
                        # Until a snapshot has beaten `start`, an unfinished run plays that.
                        if not self.start:
                            save_agent(job.folder, self.name, algorithm.snapshot())
                job.report("dqn", rows[-1])
                order = checkpoints.after_step(state)
            if order is Order.PAUSE:
                raise KeyboardInterrupt
        checkpoints.write_metrics()
        self.history = rows
        return snapshot(), best, order

    def _is_done(self, algorithm: FlatDQN) -> bool:
        goal, full = self.settings.stop_score, len(algorithm.episodes) >= RETURN_WINDOW
        reached = goal is not None and full and _running_return(algorithm) >= goal
        return reached or algorithm.env_steps >= self.settings.steps

    def _select(self, finalists: list[Snapshot]) -> tuple[Snapshot, int]:
        """The running return mixes many policies, so the finalists are evaluated.

        A network that training started from has the first claim.
        """
        start = [Snapshot(np.nan, 0, self.start.state_dict())] if self.start else []
        if len(finalists) + len(start) == 1:
            return finalists[0], 0
        episodes = FINETUNE_EPISODES if start else SELECTION_EPISODES
        settings = self.config.evaluation.model_copy(update={"episodes": episodes})
        seed = derive_seed(self.config.seed, "selection")
        with self.job.progress.stage("Choosing a snapshot"):
            evaluations = [
                Evaluation(self.task, self._network(each), settings, seed, self.job.begin)
                for each in finalists + start
            ]
            returns = list(map(list, evaluations))
        best = int(np.argmax(np.sum(returns[: len(finalists)], axis=1)))
        is_gain = not start or gain_in_errors(returns[best], returns[-1], 0) > FINETUNE_GAIN
        return finalists[best] if is_gain else start[0], sum(each.steps for each in evaluations)

    def _network(self, snapshot: Snapshot) -> Trainable:
        network = deepcopy(self.start) or QNetwork(self.task.state_shape, self.task.actions)
        network.load_state_dict(snapshot.weights)
        return network


def _running_return(algorithm: FlatDQN) -> float:
    returns = [each["return"] for each in algorithm.episodes[-RETURN_WINDOW:]]
    return float(np.mean(returns)) if returns else np.nan
