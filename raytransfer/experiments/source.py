"""`experiment: source`: train an agent, then keep what transfer needs of it: Q_S, M_S and F."""

from collections.abc import Callable
from typing import Any

from raytransfer.agents.agent import Agent
from raytransfer.agents.saved import load_agent, load_memory, save_agent, save_module
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan
from raytransfer.experiments.scores import await_returns, begin_scoring, score_entries
from raytransfer.sources.entry import ENTRY, Entry
from raytransfer.sources.model import fit_model
from raytransfer.sources.source import agent_memory, check_agent, random_memory
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.stored import save_spaces


def run_source(plan: SourcePlan, job: Job) -> None:
    config, task, folder = plan.config, plan.task, job.folder
    save_spaces(folder, task.spaces)
    # Workers do what needs no agent while it trains, and score it while F is fitted here.
    evaluations = {"random_score": begin_scoring(task, None, config, job)}
    has_memories = "memories" in folder.summary["stages"]
    random_play = None if has_memories else job.begin(random_memory, task, config)
    folder.stage("dqn", lambda: _make_agent(plan, job))
    agent = load_agent(folder)
    evaluations["score"] = begin_scoring(task, agent, config, job)
    if random_play:
        folder.stage("memories", lambda: _save_memories(plan, agent, random_play, job))
    folder.stage("dynamics", lambda: _save_model(plan, agent, job))
    for name, evaluation in reversed(evaluations.items()):
        entries = score_entries(name, await_returns(name, evaluation, job.progress))
        folder.update_summary(entries | {f"{name}_steps": evaluation.steps})
    folder.write_json(ENTRY, vars(Entry.compute(folder)))


def _make_agent(plan: SourcePlan, job: Job) -> dict[str, Any]:
    if plan.agent:
        save_agent(job.folder, "q", plan.agent)
        return {"env_steps": None}
    # RLlib takes seconds to import.
    from raytransfer.experiments.dqn_training import DQNTraining

    return DQNTraining(plan.task, plan.config.dqn, plan.config, job, "q").run()


def _save_memories(
    plan: SourcePlan, agent: Agent, random_play: Callable[[], Memory], job: Job
) -> dict[str, Any]:
    with job.progress.stage("Gathering memories"):
        own, random = agent_memory(plan.task, agent, plan.config), random_play()
    check_agent(plan.task, plan.agent or agent, own, random, plan.config)
    job.folder.write_arrays("memory", own.arrays())
    job.folder.write_arrays("random_memory", random.arrays())
    return {}


def _save_model(plan: SourcePlan, agent: Agent, job: Job) -> dict[str, Any]:
    random, own = (load_memory(job.folder, name) for name in ("random_memory", "memory"))
    fitted = fit_model(plan.task, agent, random, own, plan.config, job.progress)
    job.folder.write_json("settings", {"dynamics": fitted.settings})
    job.folder.write_metrics("dynamics", fitted.history)
    save_module(job.folder, "dynamics", fitted.model)
    return fitted.errors
