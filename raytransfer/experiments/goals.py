"""Measuring the steps that DQN takes to reach a score."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from raytransfer.agents.modules import as_policy
from raytransfer.config.schema import Experiment
from raytransfer.distributed.dqn import FlatDQN
from raytransfer.runs.folder import Row
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import play
from raytransfer.tasks.seeds import derive_seed


@dataclass(frozen=True)
class Goal:
    """Exploration lowers training returns, so it is checked as `score` is, on other seeds."""

    task: Task
    config: Experiment
    score: float
    every: int
    """Steps between checks."""

    def check(self, network: nn.Module) -> float:
        # Here, since the runners may hold every CPU.
        policy, seed = as_policy(network), derive_seed(self.config.seed, "checks")
        return float(np.mean(play(self.task, policy, self.config.evaluation, seed).returns))

    def measure(self, algorithm: FlatDQN, rows: list[Row]) -> Row:
        """For the next row of metrics: a check, if one is due and none has met the goal."""
        before = rows[-1]["env_steps"] if rows else 0
        is_due = algorithm.env_steps // self.every > before // self.every
        if not is_due or steps_to(self.score, rows) is not None:
            return {}
        return {"check_score": self.check(algorithm.snapshot())}


def steps_to(score: float, rows: list[Row]) -> int | None:
    """At the first check that met `score`."""
    return next((row["env_steps"] for row in rows if row.get("check_score", np.nan) >= score), None)
