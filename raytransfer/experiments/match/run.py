"""`experiment: match`: every method on every target and seed, with one library between them."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from raytransfer.analysis.comparison import compare_methods
from raytransfer.distributed.batches import tune_batches
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.match.dqn_library import DQNLibrary, case_folder
from raytransfer.experiments.match.plan import MatchPlan
from raytransfer.matching.auto_settings import AUTO, AUTO_DQN
from raytransfer.matching.cases import best_row, run_cases
from raytransfer.matching.final_policy import FINAL_POLICY
from raytransfer.matching.library import Library
from raytransfer.matching.planning import PLANNING
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.stored import save_spaces

PARTS = "trial_parts"
MOST_TARGETS_DRAWN = 100
MOST_SOURCES_DRAWN = 5_000


def run_match(plan: MatchPlan, prepared: RunFolder | DQNLibrary, job: Job) -> None:
    """`prepared` is DQN's library, or the folder that holds one of linear weights."""
    job.stage("trials", lambda: _run_trials(plan, prepared, job))
    job.folder.remove(PARTS)


def _run_trials(plan: MatchPlan, prepared: RunFolder | DQNLibrary, job: Job) -> dict[str, Any]:
    folder, progress, drawn = job.folder, job.progress, _cases_to_draw(plan)
    work: Callable[..., Any]
    shared: tuple[Any, ...]
    settings: dict[str, Any]
    if isinstance(prepared, DQNLibrary):
        # RLlib takes seconds to import.
        from raytransfer.experiments.match.dqn_cases import run_dqn_cases

        library, work, settings = prepared.values, run_dqn_cases, {"auto": AUTO_DQN}
        shared = (plan.config, prepared, plan.targets, set(drawn), folder, job.root)
    else:
        library, work = Library.from_arrays(prepared.read_arrays("library")), run_cases
        settings = {"auto": AUTO, "planning": PLANNING, "final_policy": FINAL_POLICY}
        shared = (plan.config, library, plan.targets, set(drawn))
    folder.write_json("settings", {name: asdict(each) for name, each in settings.items()})
    # Trials saved by an earlier version lack this column, and are run again.
    parts = [part for part in folder.read_parts(PARTS) if "selection_steps" in part]
    done = {number for part in parts for number in part["number"].tolist()}
    jobs = [(number, case) for number, case in enumerate(plan.cases) if number not in done]
    with progress.stage("Learning the targets", len(plan.cases)) as advance:

        def receive(part: dict[str, np.ndarray], node: str) -> None:
            part["node"] = np.full(len(part["number"]), node)
            folder.add_part(PARTS, part)
            parts.append(part)
            done.update(part["number"].tolist())
            advance(len(done), f"{len(done):,} trials")

        if jobs:
            tune_batches(work, shared, jobs, receive, folder.path / "tune")

    merged = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    weights = dict(zip(merged.pop("weights_of").tolist(), merged.pop("weights"), strict=True))
    _, order = np.unique(merged.pop("number"), return_index=True)
    folder.write_arrays(
        "curves", {"returns": merged.pop("curve")[order], "steps": merged.pop("curve_steps")[order]}
    )
    trials = _describe(plan).join(pd.DataFrame(merged).iloc[order].reset_index(drop=True))
    trials["source"] = np.r_[library.names, [""]][trials["source"]]
    folder.write_table("trials", trials)

    best = best_row([case.method for case in plan.cases], trials["mean_return"].to_numpy())
    if isinstance(prepared, DQNLibrary):
        save_spaces(folder, plan.targets[plan.cases[best].target].spaces)
        network = folder.read(f"{case_folder(best)}/q.safetensors", lambda file: file.read())
        folder.write("q.safetensors", network)
    else:
        policy = Library(weights[best][None], np.array([trials["task"][best]]), library.basis)
        folder.write_arrays("policy", policy.arrays())
    with progress.stage("Embedding sources and targets"):
        _save_structure(plan, library, np.stack([weights[number] for number in drawn]), folder)
    return {
        "sources": len(library),
        "best_trial": best,
        "best_task": plan.targets[plan.cases[best].target].config.model_dump(mode="json"),
        "score": float(trials["score"][best]),
        "target_steps": int(trials["target_steps"][best]),
        **compare_methods(trials),
    }


def _describe(plan: MatchPlan) -> pd.DataFrame:
    table = pd.DataFrame(map(asdict, plan.cases)).rename(columns={"target": "target_index"})
    names = np.array([str(task) for task in plan.targets])
    table.insert(0, "task", names[table["target_index"]])
    table.insert(0, "target", np.array(plan.groups)[table["target_index"]])
    return table


def _cases_to_draw(plan: MatchPlan) -> list[int]:
    """A trial for each of the first targets, without transfer if there is one."""
    chosen: dict[int, int] = {}
    for number, case in enumerate(plan.cases):
        if case.target < MOST_TARGETS_DRAWN and (
            case.target not in chosen or case.method == "greedy"
        ):
            chosen[case.target] = number
    return list(chosen.values())


def _save_structure(
    plan: MatchPlan, library: Library, targets: np.ndarray, folder: RunFolder
) -> None:
    settings = plan.config.matching
    embedding = library.matcher(settings.n_components, settings.mu).embed(
        targets.reshape(len(targets), -1)
    )
    shown = np.unique(np.linspace(0, len(library) - 1, MOST_SOURCES_DRAWN).astype(int))
    structure = {
        "sources": embedding.sources[shown],
        "targets": embedding.targets,
        "proximity": np.stack([(1 + library.cosines(weights)[shown]) / 2 for weights in targets]),
        "source_names": library.names[shown],
    }
    folder.write_arrays("structure", structure)
