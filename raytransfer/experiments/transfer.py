"""`experiment: transfer`: learn how a target maps onto a source, and play it with Q_S."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from raytransfer.agents.saved import load_module, save_agent
from raytransfer.analysis.statistics import recovery_of
from raytransfer.correspondence.pair import Correspondence
from raytransfer.distributed.games import Games
from raytransfer.experiments.choice import choose_source
from raytransfer.experiments.groundwork import baselines, lazy_memory
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.mapping import Mapping
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.recording import record_episode
from raytransfer.experiments.replay import acting_network, networks
from raytransfer.experiments.scores import evaluation_games, score, score_entries
from raytransfer.runs.folder import RunFolder
from raytransfer.sources.library import PackedSource, Source
from raytransfer.tasks.seeds import derive_seed


def run_transfer(plan: TransferPlan, source: Source | dict[str, PackedSource], job: Job) -> None:
    memory = lazy_memory(plan, job)
    if not isinstance(source, Source):
        source = choose_source(plan, source, job, memory)
    with measured(plan, source, job) as games:
        Mapping(plan, source, job, memory).learn()
        is_warp = plan.config.correspondence.generator == "warp"
        if is_warp and job.folder.summary["kept"] == "trained":
            start = load_module(job.folder, "start", Correspondence).target_q(source.q)
            games["start_score"] = evaluation_games(plan.target, start, plan.config)


@contextmanager
def measured(plan: TransferPlan, source: Source, job: Job) -> Iterator[dict[str, Games]]:
    """Around the making of a policy: score it, the baselines, and any games added meanwhile."""
    folder = job.folder
    _keep_source(source, folder)
    folder.update_summary({"observations": asdict(plan.target.layout)})
    # The baselines depend on nothing that is learned, so workers play them meanwhile.
    pieces = baselines(plan, source) if plan.target.live else []
    waits = {piece.name: piece.obtain(job) for piece in pieces}
    games: dict[str, Games] = {}
    yield games
    if plan.target.live:
        policy = acting_network(*networks(folder))
        games["score"] = evaluation_games(plan.target, policy, plan.config)
        if folder is job.root:
            record(plan, folder, job)
        with job.progress.stage("Measuring the baselines"):
            for name, wait in waits.items():
                folder.update_summary(score_entries(name, list(map(float, wait()["returns"]))))
    for name, episodes in games.items():
        folder.update_summary(score(name, episodes, job.progress))
    folder.update_summary(recovery_of(folder.summary))


def record(plan: TransferPlan, player: RunFolder, job: Job) -> None:
    """An episode of `player`'s policy, for the report."""
    if not plan.target.layout.pixels:
        return
    with job.progress.stage("Recording an episode"):
        seed = derive_seed(plan.config.seed, "recording")
        episode = record_episode(plan.target, *networks(player), plan.config.evaluation, seed)
        job.folder.write_arrays("episode", episode)


def _keep_source(source: Source, folder: RunFolder) -> None:
    """Copy Q_S, so that the run plays without its source's folder."""
    source.refuse_if_changed(folder, "q")
    if not folder.has("q.safetensors"):
        save_agent(folder, "q", source.q)
    scores = ("score", "score_interval", "score_returns")
    inherited = {f"source_{key}": source.summary[key] for key in scores}
    folder.update_summary({"env_steps": source.summary["env_steps"], **inherited})
