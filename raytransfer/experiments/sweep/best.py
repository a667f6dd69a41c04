"""The results of a sweep's best trial."""

from typing import Any

from raytransfer.analysis.statistics import recovery_of
from raytransfer.distributed.games import Games
from raytransfer.experiments.groundwork import target_memory
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.replay import acting_network, networks
from raytransfer.experiments.results import Run
from raytransfer.experiments.scores import score
from raytransfer.experiments.sweep.plan import SweepPlan
from raytransfer.experiments.sweep.table import SweepTable
from raytransfer.experiments.transfer import record
from raytransfer.tasks.seeds import derive_seed

INHERITED = ("env_steps", "resemblance", "chosen_source", "action_map")


def score_best(plan: SweepPlan, table: SweepTable, job: Job) -> dict[str, Any]:
    """Its own score chose it, and so flatters it."""
    best, folder = plan.trials[table.best], job.folder.trial(table.best)
    summary = folder.summary
    results = {key: summary[key] for key in summary if "_score" in key or key in INHERITED}
    results["best_label"] = table.rows[table.best]["label"]
    seed = derive_seed(best.config.seed, "best")
    if not isinstance(best, SourcePlan | TransferPlan):
        return results | {"score": Run(folder.path).evaluate(seed=seed).mean}
    task = best.task if isinstance(best, SourcePlan) else best.target
    games = Games(task, acting_network(*networks(folder)), best.config.evaluation, seed)
    if isinstance(best, TransferPlan):
        record(best, folder, job)
    results |= score("score", games, job.progress)
    if isinstance(best, TransferPlan):
        results |= recovery_of(results) | {"target_steps": _steps_to_choose(plan, table, best)}
    return results


def _steps_to_choose(plan: SweepPlan, table: SweepTable, best: TransferPlan) -> int:
    """All that trials on the best one's target spent, their scoring too, and each memory once."""
    total, memories = 0, set()
    for trial, row in zip(plan.trials, table.rows, strict=True):
        if isinstance(trial, TransferPlan) and trial.config.target == best.config.target:
            total += row.get("target_steps", 0) + row.get("score_steps", 0)
            if trial.maps and "target_steps" in row:
                name = target_memory(trial).shared_name
                steps = row.get("memory_steps", trial.config.correspondence.memory_steps)
                total -= steps * (name in memories)
                memories.add(name)
    return total
