"""Running a transfer: learn how a target maps onto a source, score it, and save it."""

from torch import nn

from raytransfer.agents.saved import save_agent
from raytransfer.correspondence.candidates import Selection
from raytransfer.correspondence.episode import record_episode
from raytransfer.correspondence.pair import Correspondence
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.transfer.scoring import Score, Scoring
from raytransfer.experiments.transfer.stages import SavedPipeline, save_selection
from raytransfer.runs.folder import RunFolder
from raytransfer.sources.source import Source
from raytransfer.tasks.seeds import derive_seed
from raytransfer.tasks.stored import save_spaces


def run_transfer(plan: TransferPlan, source: Source, job: Job) -> Selection:
    describe_source(plan, source, job.folder)
    if not plan.is_scored:
        job.folder.update_summary(
            {
                f"{name}{end}": None
                for name in ("recovered", "gain_ratio")
                for end in ("", "_interval")
            }
        )
        return SavedPipeline(plan, source, job).run()
    scoring = Scoring(plan, source, job)
    selection, score = confirmed_map(plan, source, job, scoring)
    if job.folder is job.root:
        save_episode(plan, source.agent, selection.pair, job)
    job.folder.update_summary(scoring.results(score, selection.reward_scale))
    return selection


def confirmed_map(
    plan: TransferPlan, source: Source, job: Job, scoring: Scoring
) -> tuple[Selection, Score]:
    selection, score = scoring.confirm(SavedPipeline(plan, source, job).run())
    if score.withdrawn:
        save_selection(job.folder, selection, plan.target)
    return selection, score


def describe_source(plan: TransferPlan, source: Source, folder: RunFolder) -> None:
    save_spaces(folder, plan.target.spaces, source.spaces)
    folder.update_summary({"env_steps": source.env_steps})


def keep_agent(source: Source, folder: RunFolder) -> None:
    """Copy the agent, so that the run plays without its source's folder."""
    if not folder.has("q.safetensors"):
        save_agent(folder, "q", source.agent)


def save_episode(plan: TransferPlan, agent: nn.Module, pair: Correspondence, job: Job) -> None:
    """For the report's GIF."""
    if not plan.target.layout.pixels:
        return
    with job.progress.stage("Recording an episode"):
        seed = derive_seed(plan.config.seed, "recording")
        episode = record_episode(plan.target, agent, pair, plan.config.evaluation, seed)
        job.folder.write_arrays("episode", episode)
