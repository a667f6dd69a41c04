"""Choosing among several sources: rank them all cheaply, map the best few, and let those play."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from raytransfer.agents.networks import as_policy
from raytransfer.analysis.statistics import RESEMBLES_FROM
from raytransfer.correspondence.selection import choose_by_play
from raytransfer.correspondence.starts import resemblance
from raytransfer.distributed.batches import map_batches, tune_batches
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.library import PackedSource, Source
from raytransfer.experiments.mapping import Mapping
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.replay import acting_network, networks
from raytransfer.experiments.saved import load_memory, load_q, save_module
from raytransfer.hardware import keep_freed_memory
from raytransfer.progress import Progress
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed

# A source this far below the best in resemblance is not worth a correspondence.
NEAR_BEST = 0.15
MAPPING_FILES = (
    "start.safetensors",
    "trained.safetensors",
    "correspondence.safetensors",
    "gallery.npz",
    "metrics/correspondence.csv",
)
OWN_RESULTS = ("experiment", "finished", "stages", "seconds", "node")


def choose_source(
    plan: TransferPlan, sources: dict[str, PackedSource], job: Job, recorded: Callable[[], Memory]
) -> Source:
    """The winner. If it had rivals, its correspondence is now this run's."""
    folder = job.folder
    folder.stage("ranking", lambda: _rank(plan, sources, recorded(), job.progress))
    if "chosen_source" not in folder.summary:
        folder.update_summary(_compete(plan, sources, recorded(), job))
    return Source.load(sources[folder.summary["chosen_source"]])


def _rank(
    plan: TransferPlan, sources: dict[str, PackedSource], memory: Memory, progress: Progress
) -> dict[str, Any]:
    rows: list[Row] = []
    shared = memory.without_flashes(), plan.target.actions, plan.config.seed
    with progress.stage("Ranking the sources", len(sources)) as advance:
        for part in map_batches(_measure, shared, list(sources.items())):
            rows += part
            advance(len(rows), f"{len(rows):,} sources")
    # Agents of one task differ in resemblance only by chance, so the better one goes first.
    tasks = {name: str(source.config["source"] | {"q": None}) for name, source in sources.items()}
    best = {tasks[row["source"]]: row["resemblance"] for row in sorted(rows, key=_resemblance)}
    rows.sort(key=lambda row: (-best[tasks[row["source"]]], -row["source_score"], row["source"]))
    bar = max(max(best.values()) - NEAR_BEST, RESEMBLES_FROM)
    shortlist = [row for row in rows if row["resemblance"] >= bar] or rows[:1]
    shortlist = shortlist[: plan.config.correspondence.shortlist]
    ranking = [row | {"shortlisted": row in shortlist} for row in rows]
    ranking.sort(key=lambda row: not row["shortlisted"])
    ranking += [{"source": name, "unfit": reason} for name, reason in plan.unfit.items()]
    alone = {"chosen_source": shortlist[0]["source"]} if len(shortlist) == 1 else {}
    return {"ranking": ranking, **alone}


def _resemblance(row: Row) -> float:
    return row["resemblance"]


def _measure(
    shared: tuple[Memory, int, int], batch: Sequence[tuple[str, PackedSource]]
) -> list[Row]:
    keep_freed_memory()
    (target, actions, seed), rows = shared, []
    for name, source in batch:
        torch.manual_seed(derive_seed(seed, "generators"))
        memory = load_memory(source, "random_memory").without_flashes()
        alike = resemblance(memory, target, (load_q(source).actions, actions))
        rows.append({"source": name, "resemblance": alike, "source_score": source.summary["score"]})
    return rows


@dataclass(frozen=True)
class _Contest:
    plan: TransferPlan
    folder: RunFolder
    root: RunFolder
    memory: Memory

    def job(self, place: int) -> Job:
        parent = Job(self.folder, self.root, Progress(quiet=True))
        return parent.within(f"candidates/{place}", self.plan.config)

    def learn(self, batch: Sequence[tuple[int, PackedSource]]) -> tuple[dict[str, float], int]:
        keep_freed_memory()
        for place, packed in batch:
            if not (job := self.job(place)).folder.summary["finished"]:
                with job.attempt():
                    save_module(job.folder, "q", (source := Source.load(packed)).q)
                    Mapping(self.plan, source, job, lambda: self.memory).learn()
        return {"resemblance": job.folder.summary["resemblance"]}, len(batch)


def _compete(
    plan: TransferPlan, sources: dict[str, PackedSource], memory: Memory, job: Job
) -> dict[str, Any]:
    folder, ranking, config = job.folder, job.folder.summary["ranking"], plan.config
    rivals = [row for row in ranking if row.get("shortlisted")]
    # A worker each, since they learn side by side.
    single = config.correspondence.model_copy(update={"workers": 1})
    each = replace(plan, config=config.model_copy(update={"correspondence": single}), sources={})
    contest = _Contest(each, folder, job.root, memory)
    with job.progress.stage(f"Learning {len(rivals)} correspondences"):
        jobs = [(place, sources[row["source"]]) for place, row in enumerate(rivals)]
        tune_batches(_Contest.learn, contest, jobs, lambda *_: None, folder.path / "tune")
    runs = [contest.job(place).folder for place in range(len(rivals))]
    with job.progress.stage("Choosing the source"):
        policies = [as_policy(acting_network(*networks(run))) for run in runs]
        seed = derive_seed(config.seed, "sources")
        choice = choose_by_play(plan.target, policies, plan.selection_steps, seed)
    for row, earned in zip(rivals, choice.rewards, strict=False):
        row["earned"] = earned
    winner = runs[choice.winner]
    for name in filter(winner.has, MAPPING_FILES):
        folder.write(name, winner.read(name, lambda file: file.read()))
    played = sum(run.summary["target_steps"] - len(memory) for run in runs)
    return {key: value for key, value in winner.summary.items() if key not in OWN_RESULTS} | {
        "stages": folder.summary["stages"] + winner.summary["stages"],
        "target_steps": len(memory) + played + choice.steps,
        "ranking": [ranking.pop(choice.winner), *ranking],
        "chosen_source": rivals[choice.winner]["source"],
    }
