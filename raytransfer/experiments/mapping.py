"""The stages that find a correspondence: its start, its training, and the choice between them."""

from dataclasses import asdict
from functools import cache
from typing import Any

import torch

from raytransfer.agents.networks import as_policy
from raytransfer.correspondence.alignment import IDENTITY, MOST_CANDIDATES, align
from raytransfer.correspondence.learner import Problem, Worker
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.selection import choose_by_play
from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.runtime import has_gpu, in_worker
from raytransfer.errors import DivergedError
from raytransfer.experiments.checkpoints import CHECKPOINTS, pausing_on_signal
from raytransfer.experiments.groundwork import target_memory
from raytransfer.experiments.jobs import Job, Row
from raytransfer.experiments.library import Source
from raytransfer.experiments.mapping_loop import MappingLoop
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.saved import load_module, save_module
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.seeds import derive_seed

# Of the selection budget, for each alignment that nearly ties.
HEAT_SHARE = 0.4 / MOST_CANDIDATES
TRAIN_RECORDS = f"{CHECKPOINTS}/train"


def learn_mapping(plan: TransferPlan, source: Source, job: Job) -> None:
    """Save the one to keep as `correspondence`."""

    @cache
    def memory() -> tuple[Memory, int]:
        with job.progress.stage("Playing the target at random"):
            recorded = Memory(**target_memory(plan).obtain(job)())
        return recorded.without_flashes(), len(recorded)

    job.folder.stage("start", lambda: _find_start(plan, source, *memory(), job))
    job.folder.stage("training", lambda: _train(plan, source, memory()[0], job))
    job.folder.stage("selection", lambda: _select(plan, source, job))


def _find_start(
    plan: TransferPlan, source: Source, memory: Memory, steps: int, job: Job
) -> dict[str, Any]:
    settings, seed = plan.config.correspondence, plan.config.seed
    torch.manual_seed(derive_seed(seed, "generators"))
    if settings.generator != "warp":
        pair = Correspondence.between(
            source.random_memory, memory, settings.generator, settings.size
        )
        save_module(job.folder, "start", pair)
        return {"target_steps": steps}
    with job.progress.stage("Aligning"):
        alignments = align(source.random_memory, memory) if settings.align else [IDENTITY]
        pairs = [Correspondence.starting_at(a, source.random_memory, memory) for a in alignments]
        policies = [as_policy(pair.target_q(source.q)) for pair in pairs]
        budget = int(HEAT_SHARE * settings.selection_steps) * len(pairs)
        choice = choose_by_play(plan.target, policies, budget, derive_seed(seed, "heats"))
    save_module(job.folder, "start", pairs[choice.winner])
    save_module(job.folder, "correspondence", pairs[choice.winner])
    chosen = alignments[choice.winner]
    return {
        "target_steps": steps + choice.steps,
        "alignment": asdict(chosen) | {"theta": chosen.theta.tolist()},
    }


def _train(plan: TransferPlan, source: Source, memory: Memory, job: Job) -> dict[str, Any]:
    config, settings = plan.config, plan.config.correspondence
    if not settings.updates:
        return {}
    problem = Problem(source.q, source.dynamics, source.memory, source.random_memory, memory)
    start = load_module(job.folder, "start", Correspondence)
    loop = MappingLoop(
        start, problem, config, plan.target, job.checkpoints("correspondence", config)
    )
    with (
        job.progress.stage("Learning the correspondence", settings.updates) as advance,
        pausing_on_signal(job.root),
    ):

        def receive(row: Row) -> None:
            advance(row["update"], f"loss {row['total']:.3f}")
            job.report("correspondence", row)

        if in_worker() and settings.workers == 1:
            outcome = loop(Worker(device=torch.device("cuda" if has_gpu() else "cpu")), receive)
        else:
            from raytransfer.distributed.train import train_on_workers

            use_gpu = settings.device != "cpu" and capacity("GPU") >= settings.workers
            storage = job.folder.path / TRAIN_RECORDS
            results = train_on_workers(loop, settings.workers, use_gpu, receive, storage)
            outcome = results[0][1] | {"train_nodes": [node for node, _ in results]}
        if outcome.pop("paused"):
            raise KeyboardInterrupt
    return outcome


def _select(plan: TransferPlan, source: Source, job: Job) -> dict[str, Any]:
    """A lower loss need not play better, so training must clearly beat a start that can play."""
    settings, folder, summary = plan.config.correspondence, job.folder, job.folder.summary
    names = ["start"] if settings.generator == "warp" else []
    names += ["trained"] if folder.has("trained.safetensors") else []
    if not names:
        raise DivergedError("the correspondence diverged; lower correspondence.learning_rate")
    pairs = [load_module(folder, name, Correspondence) for name in names]
    with job.progress.stage("Choosing the map to keep"):
        policies = [as_policy(pair.target_q(source.q)) for pair in pairs]
        left = settings.memory_steps + settings.selection_steps - summary["target_steps"]
        seed = derive_seed(plan.config.seed, "selection")
        choice = choose_by_play(plan.target, policies, min(settings.selection_steps, left), seed)
    save_module(folder, "correspondence", pairs[choice.winner])
    return {
        "target_steps": summary["target_steps"] + summary.get("play_steps", 0) + choice.steps,
        "kept": names[choice.winner],
        "selection_rewards": dict(zip(names, choice.rewards, strict=False)),
    }
