"""`experiment: transfer`: learn how a target maps onto a source, and play it with Q_S."""

from dataclasses import asdict
from typing import Any

import torch

from raytransfer.agents.networks import QNetwork, as_policy
from raytransfer.analysis.statistics import recovery
from raytransfer.correspondence.alignment import IDENTITY, MOST_CANDIDATES, align
from raytransfer.correspondence.generators import Correspondence
from raytransfer.correspondence.learner import Problem
from raytransfer.correspondence.selection import choose_by_play
from raytransfer.distributed.train import train_correspondence
from raytransfer.errors import InputError
from raytransfer.experiments.library import Source
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.recording import record_episode
from raytransfer.experiments.saved import load_memory, load_module, save_module
from raytransfer.experiments.scores import evaluation_games, score
from raytransfer.progress import Progress
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.seeds import derive_seed

# Of the selection budget, for each alignment that nearly ties.
HEAT_SHARE = 0.4 / MOST_CANDIDATES


def run_transfer(plan: TransferPlan, source: Source, folder: RunFolder, progress: Progress) -> None:
    config, target = plan.config, plan.target
    # The baselines depend on nothing that is learned, so workers play them meanwhile.
    games = {"random_score": evaluation_games(target, None, config)}
    if target.layout.state_shape == source.q.state_shape:
        games["no_transfer_score"] = evaluation_games(target, source.q, config)

    _keep_source(source, folder)
    folder.update_summary({"observations": asdict(target.layout)})
    folder.stage("start", lambda: _find_start(plan, source, folder, progress))
    folder.stage("training", lambda: _train(plan, source, folder, progress))
    folder.stage("selection", lambda: _select(plan, source, folder, progress))

    pair = load_module(folder, "correspondence", Correspondence)
    games["score"] = evaluation_games(target, pair.target_q(source.q), config)
    if folder.summary["kept"] == "trained":
        start = load_module(folder, "start", Correspondence)
        games["start_score"] = evaluation_games(target, start.target_q(source.q), config)
    with progress.stage("Recording an episode"):
        seed = derive_seed(config.seed, "recording")
        episode = record_episode(target, source.q, pair, config.evaluation, seed)
        folder.write_arrays("episode", episode)
    for name, episodes in games.items():
        folder.update_summary(score(name, episodes, progress))
    summary = folder.summary
    returns = (summary[f"{name}_returns"] for name in ("score", "source_score", "random_score"))
    folder.update_summary(recovery(*returns))


def _keep_source(source: Source, folder: RunFolder) -> None:
    """Copy Q_S, so that the run plays without its source's folder."""
    if folder.has("q.safetensors"):
        saved = load_module(folder, "q", QNetwork).state_dict()
        if not all(torch.equal(saved[key], w) for key, w in source.q.state_dict().items()):
            raise InputError(f"the source has changed since {folder.path} began; use a new folder")
    save_module(folder, "q", source.q)
    scores = ("score", "score_interval", "score_returns")
    inherited = {f"source_{key}": source.summary[key] for key in scores}
    folder.update_summary({"env_steps": source.summary["env_steps"], **inherited})


def _find_start(
    plan: TransferPlan, source: Source, folder: RunFolder, progress: Progress
) -> dict[str, Any]:
    settings, seed = plan.config.correspondence, plan.config.seed
    with progress.stage("Playing the target at random"):
        recorded = collect(plan.target, None, settings.memory_steps, derive_seed(seed, "target"))
        folder.write_arrays("target_memory", recorded.arrays())
    with progress.stage("Aligning"):
        memory = recorded.without_flashes()
        alignments = align(source.random_memory, memory) if settings.align else [IDENTITY]
        torch.manual_seed(derive_seed(seed, "generators"))
        pairs = [Correspondence.starting_at(a, source.random_memory, memory) for a in alignments]
        policies = [as_policy(pair.target_q(source.q)) for pair in pairs]
        budget = int(HEAT_SHARE * settings.selection_steps) * len(pairs)
        choice = choose_by_play(plan.target, policies, budget, derive_seed(seed, "heats"))
    save_module(folder, "start", pairs[choice.winner])
    save_module(folder, "correspondence", pairs[choice.winner])
    chosen = alignments[choice.winner]
    return {
        "target_steps": len(recorded) + choice.steps,
        "alignment": asdict(chosen) | {"theta": chosen.theta.tolist()},
    }


def _train(
    plan: TransferPlan, source: Source, folder: RunFolder, progress: Progress
) -> dict[str, Any]:
    config, settings = plan.config, plan.config.correspondence
    if not settings.updates:
        return {}
    memory = load_memory(folder, "target_memory").without_flashes()
    problem = Problem(source.q, source.dynamics, source.memory, source.random_memory, memory)
    start = load_module(folder, "start", Correspondence)
    rows = []
    with progress.stage("Learning the correspondence", settings.updates) as advance:

        def note(row: dict[str, float]) -> None:
            rows.append(row)
            folder.write_metrics("correspondence", rows)
            advance(row["update"], f"loss {row['total']:.3f}")

        seed = derive_seed(config.seed, "correspondence")
        trained = train_correspondence(start, problem, config.loss, settings, seed, note)
    folder.write_weights("trained", trained.weights, start.arguments)
    return {}


def _select(
    plan: TransferPlan, source: Source, folder: RunFolder, progress: Progress
) -> dict[str, Any]:
    """A lower loss need not play better, so training is kept only if it clearly does."""
    settings, spent = plan.config.correspondence, folder.summary["target_steps"]
    names = ["start", "trained"] if settings.updates else ["start"]
    pairs = {name: load_module(folder, name, Correspondence) for name in names}
    # Training that diverged has nothing to play with.
    names = [name for name in names if all(p.isfinite().all() for p in pairs[name].parameters())]
    with progress.stage("Playing the trained map against its start"):
        policies = [as_policy(pairs[name].target_q(source.q)) for name in names]
        budget = min(
            settings.selection_steps, settings.memory_steps + settings.selection_steps - spent
        )
        seed = derive_seed(plan.config.seed, "selection")
        choice = choose_by_play(plan.target, policies, budget, seed)
    kept = names[choice.winner]
    save_module(folder, "correspondence", pairs[kept])
    return {
        "target_steps": spent + choice.steps,
        "kept": kept,
        "selection_rewards": dict(zip(names, choice.rewards, strict=False)),
    }
