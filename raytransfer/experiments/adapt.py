"""`adapt`: the default transfer, between live objects and in this process."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from raytransfer.agents.importers.live import as_agent
from raytransfer.analysis.findings import verdict
from raytransfer.config.files import load_config
from raytransfer.config.schema import TransferExperiment
from raytransfer.correspondence.problem import TaskShape
from raytransfer.errors import InputError
from raytransfer.experiments.agent_files import import_agent
from raytransfer.experiments.in_process import budgeted_method, check_steps, in_this_process
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import TransferPlan
from raytransfer.experiments.replay import Replay
from raytransfer.experiments.results import Run, UnsavedRun
from raytransfer.experiments.scores import await_returns, begin_scoring
from raytransfer.experiments.transfer.run import keep_agent, run_transfer
from raytransfer.progress import Progress
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.claims import claim
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import place
from raytransfer.runs.trust import Trust
from raytransfer.sources.library import find_choices, find_source
from raytransfer.sources.model import fit_model
from raytransfer.sources.source import Source, agent_memory, check_agent, random_memory
from raytransfer.tasks.environments import BorrowedTask, Task
from raytransfer.tasks.given import EnvLike, as_task


def adapt(
    agent: Any,
    source_env: EnvLike | None,
    target_env: EnvLike,
    steps: int = 10_000,
    seed: int = 0,
    episodes: int = 20,
    out: str | Path | None = None,
    *,
    quiet: bool = False,
    allow_pickle: bool = False,
    allow_code: bool = False,
    **correspondence: Any,
) -> Run:
    """Learn how `target_env` maps onto `source_env`, so that `agent` can play it. Starts no Ray.

    Args:
        agent: A Stable-Baselines3 model, an RLlib module, a torch module that gives action values,
            logits or Box actions, or a function from a NumPy batch of observations to actions; or
            a saved agent, a folder of the RL Zoo, a source run or a bundled source's name.
        source_env: The task that the agent was trained on: an id, a function that makes an
            environment, or a live one. A source run brings its own, and may have None.
        target_env: The new task, in the same forms. One copy is enough.
        steps: The most target steps, for learning and for choosing a map.
        seed: Of everything random.
        episodes: For each final score; 0 takes none.
        out: A new folder or S3 URI, to save the result as an ordinary run.
        quiet: Show no progress.
        allow_pickle: Let a saved agent be unpickled, which runs any code in it.
        allow_code: Call the functions that a source run names.
        **correspondence: Keys of a config's `correspondence` section, such as `method`.

    Returns:
        What `load_run` gives, with `summary`, `act`, `wrap`, `export` and `report`.

    Raises:
        InputError: The agent, the environments or the settings cannot be used.

    Example:
        >>> result = rt.adapt(model, "CartPole-v1", changed_env)  # doctest: +SKIP
        >>> env = result.wrap(changed_env)  # doctest: +SKIP
    """
    check_steps(steps)
    if episodes < 2 and episodes != 0:
        raise InputError(f"episodes should be at least 2, or 0 for no scores, not {episodes}")
    if out and (place(out) / "run.json").exists():
        # Live objects cannot be checked for changes, so the run could not safely be resumed.
        raise InputError(f"{out} holds a run; choose another folder, or open it with load_run")
    if isinstance(method := correspondence.get("method"), type):
        correspondence["method"] = f"{method.__module__}:{method.__qualname__}"
    progress, saved = Progress(quiet), _source_run(agent, Trust(allow_code))
    with ExitStack() as stack:
        stack.enter_context(in_this_process())
        target = stack.enter_context(as_task(target_env))
        if saved:
            source = Source.load(saved)
            name, player = str(getattr(agent, "path", agent)), source.agent
            named: Any = name
        elif source_env is None:
            raise InputError("source_env is needed, unless the agent is a source run")
        else:
            task = stack.enter_context(as_task(source_env))
            is_file = isinstance(agent, str | Path)
            player = (
                import_agent(str(agent), task, allow_pickle) if is_file else as_agent(agent, task)
            )
            name = str(agent) if is_file else type(agent).__name__
            named = {"env": task.config.env, "policy": name}
        keys = {
            "experiment": "transfer",
            "seed": seed,
            "source": named,
            "target": target.config.env,
            "correspondence": correspondence,
            "evaluation": {"episodes": episodes} if episodes else {},
        }
        plan = _plan(keys, TaskShape.of(player), target, steps, is_scored=episodes > 0)
        written = plan.config.model_dump(mode="json")
        folder = stack.enter_context(claim(out, written)) if out else UnsavedRun(written)
        job = Job(folder, folder, progress)
        with job.attempt():
            if not saved:
                source = _study(player, task, plan, job)
            if out and player.storable:
                keep_agent(source, folder)
            if isinstance(target, BorrowedTask):
                folder.update_summary({"target_was_live": True})
            run_transfer(plan, source, job)
    run = folder if isinstance(folder, UnsavedRun) else Run(folder.path, trust=folder.trust)
    run.keep_live(Replay(run, player), target_env)
    for line in verdict(run.summary):
        progress.say(line)
    return run


def _source_run(agent: Any, trust: Trust) -> RunFolder | None:
    """The finished source that `agent` names, if it names one."""
    if isinstance(agent, RunFolder):
        name, trust = str(agent.path), trust if trust.everything else agent.trust
    elif not isinstance(agent, str | Path) or (
        (name := str(agent)) not in bundled_sources() and not (place(name) / "run.json").exists()
    ):
        return None
    if find_choices(name, trust):
        raise InputError(f"{name} is a library; give one source, such as rank(...).source[0]")
    return find_source(name, trust)


def _plan(
    keys: dict[str, Any], agent: TaskShape, target: Task, steps: int, is_scored: bool
) -> TransferPlan:
    config = load_config(keys)
    assert isinstance(config, TransferExperiment)
    method = budgeted_method(config, target, steps, chooses_source=False)
    if reason := method.why_unfit(agent, TaskShape.of(target)):
        raise InputError(reason)
    if method.config.workers > 1:
        raise InputError("adapt runs in this process; for several workers, use `run`")
    config = config.model_copy(update={"correspondence": method.config})
    return TransferPlan(config, method, {}, target, takes_scores=is_scored)


def _study(agent: Any, task: Task, plan: TransferPlan, job: Job) -> Source:
    """What `experiment: source` makes of an imported agent."""
    config = plan.config
    with job.progress.stage("Playing the source"):
        own, random = agent_memory(task, agent, config), random_memory(task, config)
    check_agent(task, agent, own, random, config)
    model = fit_model(task, agent, random, own, config, job.progress).model
    # The agent's memory is play under the rules of evaluation, and may hold episodes enough.
    returns = own.returns(config.evaluation.max_steps)
    if plan.is_scored and len(returns) < max(config.evaluation.episodes // 2, 3):
        evaluation = begin_scoring(task, agent, config, job)
        returns = await_returns("source_score", evaluation, job.progress)
    memories = own.without_flashes(), random.without_flashes()
    return Source(agent, model, *memories, task.spaces, returns)
