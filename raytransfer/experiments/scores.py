"""Episodes on fresh seeds, and their entries in a summary."""

from typing import Any

from torch import nn

from raytransfer.agents.evaluation import Evaluation
from raytransfer.analysis.statistics import Returns, mean_interval, return_text
from raytransfer.config.schema import Experiment
from raytransfer.experiments.jobs import Job
from raytransfer.progress import Progress
from raytransfer.tasks.environments import Task
from raytransfer.tasks.seeds import derive_seed


def begin_scoring(
    task: Task, policy: nn.Module | None, config: Experiment, job: Job, purpose: str = "evaluation"
) -> Evaluation:
    """For one `purpose`, every policy meets the same starts, which nothing was trained on."""
    return Evaluation(task, policy, config.evaluation, derive_seed(config.seed, purpose), job.begin)


def await_returns(name: str, evaluation: Evaluation, progress: Progress) -> list[float]:
    returns: list[float] = []
    with progress.stage(f"Measuring {name}", evaluation.episodes) as advance:
        for episode_return in evaluation:
            returns.append(episode_return)
            advance(len(returns), return_text(sum(returns) / len(returns)))
    return returns


def score_entries(name: str, returns: Returns) -> dict[str, Any]:
    mean, low, high = mean_interval(returns)
    return {name: mean, f"{name}_interval": [low, high], f"{name}_returns": list(returns)}
