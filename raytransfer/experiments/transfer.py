"""`experiment: transfer`: learn how a target maps onto a source, and play it with Q_S."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import torch

from raytransfer.agents.networks import QNetwork
from raytransfer.analysis.statistics import recovery
from raytransfer.correspondence.pair import Correspondence
from raytransfer.distributed.games import Games
from raytransfer.errors import InputError
from raytransfer.experiments.groundwork import baselines
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.library import Source
from raytransfer.experiments.mapping import learn_mapping
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.recording import record_episode
from raytransfer.experiments.replay import acting_network, networks
from raytransfer.experiments.saved import load_module, save_module
from raytransfer.experiments.scores import evaluation_games, score, score_entries
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.seeds import derive_seed


def run_transfer(plan: TransferPlan, source: Source, job: Job) -> None:
    with measured(plan, source, job) as games:
        learn_mapping(plan, source, job)
        if (
            job.folder.summary["kept"] == "trained"
            and plan.config.correspondence.generator == "warp"
        ):
            start = load_module(job.folder, "start", Correspondence).target_q(source.q)
            games["start_score"] = evaluation_games(plan.target, start, plan.config)


@contextmanager
def measured(plan: TransferPlan, source: Source, job: Job) -> Iterator[dict[str, Games]]:
    """Around the making of a policy: score it, the baselines, and any games added meanwhile."""
    folder = job.folder
    _keep_source(source, folder)
    folder.update_summary({"observations": asdict(plan.target.layout)})
    # The baselines depend on nothing that is learned, so workers play them meanwhile.
    waits = {piece.name: piece.obtain(job) for piece in baselines(plan, source)}
    games: dict[str, Games] = {}
    yield games
    games["score"] = evaluation_games(plan.target, acting_network(*networks(folder)), plan.config)
    if folder is job.root:
        record(plan, folder, job)
    with job.progress.stage("Measuring the baselines"):
        for name, wait in waits.items():
            folder.update_summary(score_entries(name, list(map(float, wait()["returns"]))))
    for name, episodes in games.items():
        folder.update_summary(score(name, episodes, job.progress))
    summary = folder.summary
    returns = (summary[f"{name}_returns"] for name in ("score", "source_score", "random_score"))
    folder.update_summary(recovery(*returns))


def record(plan: TransferPlan, player: RunFolder, job: Job) -> None:
    """An episode of `player`'s policy, for the report."""
    with job.progress.stage("Recording an episode"):
        seed = derive_seed(plan.config.seed, "recording")
        episode = record_episode(plan.target, *networks(player), plan.config.evaluation, seed)
        job.folder.write_arrays("episode", episode)


def _keep_source(source: Source, folder: RunFolder) -> None:
    """Copy Q_S, so that the run plays without its source's folder."""
    if folder.has("q.safetensors"):
        saved = load_module(folder, "q", QNetwork).state_dict()
        if not all(torch.equal(saved[key], w) for key, w in source.q.state_dict().items()):
            raise InputError(f"the source has changed since {folder.path} began; use a new folder")
    else:
        save_module(folder, "q", source.q)
    scores = ("score", "score_interval", "score_returns")
    inherited = {f"source_{key}": source.summary[key] for key in scores}
    folder.update_summary({"env_steps": source.summary["env_steps"], **inherited})
