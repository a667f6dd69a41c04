"""Choosing among several sources: rank them all cheaply, map the best few, and let those play."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import load_agent, load_memory, save_agent
from raytransfer.analysis.statistics import RESEMBLES_FROM
from raytransfer.config.schema import TaskConfig
from raytransfer.correspondence.selection import choose_by_play
from raytransfer.correspondence.starts import resemblance
from raytransfer.distributed.batches import map_batches, tune_batches
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.mapping import Mapping
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.replay import acting_network, networks
from raytransfer.hardware import keep_freed_memory
from raytransfer.progress import Progress
from raytransfer.runs.folder import Row, RunFolder
from raytransfer.sources.library import PackedSource, Source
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
    tasks = {name: _task_of(source) for name, source in sources.items()}
    # Random play is the same for all agents of a task, so the longest memory speaks for them.
    by_length = sorted(sources, key=lambda name: (_memory_steps(sources[name]), name))
    speakers = {tasks[name]: sources[name] for name in by_length}
    alike: dict[str, float] = {}
    shared = memory.without_flashes(), plan.target.actions, plan.config.seed
    with progress.stage("Ranking the sources", len(speakers)) as advance:
        for part in map_batches(_measure, shared, list(speakers.items())):
            alike |= part
            advance(len(alike), f"{len(alike):,} tasks")
    rows: list[Row] = [
        {"source": name, "resemblance": alike[tasks[name]], "source_score": source.summary["score"]}
        for name, source in sources.items()
    ]
    rows.sort(key=lambda row: (-row["resemblance"], -row["source_score"], row["source"]))
    bar = max(rows[0]["resemblance"] - NEAR_BEST, RESEMBLES_FROM)
    near = sum(row["resemblance"] >= bar for row in rows)
    count = min(max(near, 1), plan.config.correspondence.shortlist)
    ranking = [row | {"shortlisted": place < count} for place, row in enumerate(rows)]
    ranking += [{"source": name, "unfit": reason} for name, reason in plan.unfit.items()]
    return {"ranking": ranking} | ({"chosen_source": rows[0]["source"]} if count == 1 else {})


def _task_of(source: PackedSource) -> str:
    """With its observations, since one id may have meant other things in other runs."""
    task = [source.config["source"][key] for key in TaskConfig.model_fields]
    return json.dumps([task, source.summary["observations"]], sort_keys=True)


def _memory_steps(source: PackedSource) -> int:
    return source.config["dynamics"]["memory_steps"]


def _measure(
    shared: tuple[Memory, int, int], batch: Sequence[tuple[str, PackedSource]]
) -> dict[str, float]:
    keep_freed_memory()
    (target, actions, seed), alike = shared, {}
    for task, source in batch:
        torch.manual_seed(derive_seed(seed, "generators"))
        memory = load_memory(source, "random_memory").without_flashes()
        alike[task] = resemblance(memory, target, (load_agent(source).actions, actions))
    return alike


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
                    save_agent(job.folder, "q", (source := Source.load(packed)).q)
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
