"""Evaluation episodes on fresh seeds, and their entries in a summary."""

from typing import Any

from torch import nn

from raytransfer.analysis.statistics import mean_interval, return_text
from raytransfer.config.schema import Experiment
from raytransfer.distributed.games import Games
from raytransfer.progress import Progress
from raytransfer.tasks.environments import Task
from raytransfer.tasks.seeds import derive_seed


def evaluation_games(task: Task, q: nn.Module | None, config: Experiment) -> Games:
    """Every policy of a run meets the same starts, which nothing is trained or chosen on."""
    return Games(task, q, config.evaluation, derive_seed(config.seed, "evaluation"))


def score(name: str, games: Games, progress: Progress) -> dict[str, Any]:
    """Wait for `games`, and give `name` with its `_interval`, `_returns` and `_steps`."""
    returns: list[float] = []
    with progress.stage(f"Measuring {name}", games.episodes) as advance:
        for episode_return in games:
            returns.append(episode_return)
            advance(len(returns), return_text(sum(returns) / len(returns)))
    return score_entries(name, returns) | {f"{name}_steps": games.steps}


def score_entries(name: str, returns: list[float]) -> dict[str, Any]:
    mean, low, high = mean_interval(returns)
    return {name: mean, f"{name}_interval": [low, high], f"{name}_returns": returns}
