"""The results of a sweep's best trial."""

from dataclasses import replace
from typing import Any

from raytransfer.analysis.verdict import Baselines
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.replay import Replay
from raytransfer.experiments.results import Run
from raytransfer.experiments.scores import await_returns, begin_scoring, score_entries
from raytransfer.experiments.sweep.plan import SweepPlan
from raytransfer.experiments.sweep.table import SweepTable
from raytransfer.experiments.transfer.artifacts import target_memory
from raytransfer.experiments.transfer.run import save_episode
from raytransfer.tasks.seeds import derive_seed

INHERITED = (
    "env_steps",
    "resemblance",
    "chosen_source",
    "action_map",
    "reward_scale",
    "kept",
    "changes",
)


def score_best(plan: SweepPlan, table: SweepTable, job: Job) -> dict[str, Any]:
    """Its own score chose it, and so flatters it."""
    best, folder = plan.trials[table.best], job.folder.trial(table.best)
    summary = folder.summary
    results = {key: summary[key] for key in summary if "_score" in key or key in INHERITED}
    results["best_label"] = table.rows[table.best]["label"]
    if not isinstance(best, SourcePlan | TransferPlan):
        seed = derive_seed(best.config.seed, "best")
        return results | {"score": Run(folder.path, trust=folder.trust).evaluate(seed=seed).mean}
    task = best.task if isinstance(best, SourcePlan) else best.target
    adapted = Replay(folder).adapted
    evaluation = begin_scoring(task, adapted.pair.adapted(adapted.agent), best.config, job, "best")
    if isinstance(best, TransferPlan):
        save_episode(best, adapted.agent, adapted.pair, job)
    returns = await_returns("score", evaluation, job.progress)
    results |= score_entries("score", returns)
    if isinstance(best, SourcePlan):
        return results
    if summary.get("score_returns") == summary.get("no_transfer_score_returns"):
        # It is the unchanged agent, and must not seem to beat itself.
        results |= score_entries("no_transfer_score", returns)
    results |= replace(
        Baselines.from_summary(results), settings=best.method.settings.verdict
    ).results(returns)
    return results | {"target_steps": _steps_to_choose(plan, table, best)}


def _steps_to_choose(plan: SweepPlan, table: SweepTable, best: TransferPlan) -> int:
    """All that trials on the best one's target spent, their scoring too, and each memory once."""
    total, memories = 0, set()
    for trial, row in zip(plan.trials, table.rows, strict=True):
        if isinstance(trial, TransferPlan) and trial.config.target == best.config.target:
            total += row.get("target_steps", 0) + row.get("score_steps", 0)
            if trial.maps and "target_steps" in row:
                name = target_memory(trial).shared_name
                steps = row.get("memory_steps", trial.config.correspondence.memory_steps)
                if name in memories:
                    total -= steps
                memories.add(name)
    return total
