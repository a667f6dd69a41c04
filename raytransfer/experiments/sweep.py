"""A sweep: make once what its trials share, run them on Tune, and score the best afresh."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from threading import Event
from typing import Any

import cloudpickle

from raytransfer.analysis.statistics import recovery
from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.games import Games
from raytransfer.distributed.sweep import run_trials, stored
from raytransfer.errors import TrialsFailedError
from raytransfer.experiments.checkpoints import STOP, pausing_on_signal
from raytransfer.experiments.execution import load_source, prepare
from raytransfer.experiments.groundwork import (
    Piece,
    baselines,
    digest,
    source_digest,
    target_memory,
)
from raytransfer.experiments.jobs import Job, Row
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.replay import acting_network, networks
from raytransfer.experiments.results import Run
from raytransfer.experiments.scores import score
from raytransfer.experiments.sweep_plan import SweepPlan, TrialPlan
from raytransfer.experiments.sweep_table import SweepTable
from raytransfer.experiments.transfer import record
from raytransfer.experiments.trial import Trials
from raytransfer.progress import Advance
from raytransfer.runs.folder import trial_name
from raytransfer.sweeps import Needs
from raytransfer.tasks.seeds import derive_seed

SECONDS_TO_SAVE = 20


def run_sweep(plan: SweepPlan, job: Job) -> None:
    folder, table = job.folder, SweepTable(plan, job.folder)
    table.save()
    prepared = _share(plan, job)
    _forget_tune_records(table, job)
    trials = Trials(folder, [cloudpickle.dumps(_light(each)) for each in plan.trials], prepared)
    needs = [_needs(each) for each in plan.trials]
    try:
        with (
            job.progress.stage("Running trials", len(needs)) as advance,
            pausing_on_signal(folder) as pausing,
        ):
            observer = _Observer(table, needs, job, advance, pausing)
            run_trials(trials, plan.points, needs, plan.tune, folder.path, observer)
    finally:
        table.save()
    if table.best is not None:
        label = table.rows[table.best]["label"]
        folder.update_summary(_score_best(plan, table, job) | {"best_label": label})
    if failures := table.failures():
        raise TrialsFailedError(
            f"{len(failures)} of {len(needs)} trials did not end well, and the others are saved:\n"
            + "\n".join(failures[:10])
        )


def _share(plan: SweepPlan, job: Job) -> list[Callable[[], Any]]:
    """Sources and libraries, then the memories and baselines that several trials would make."""
    made: dict[str, Any] = {}
    keys, pieces = [], []
    for trial in plan.trials:
        if isinstance(trial, SourcePlan):
            made[key := ""] = None
        elif isinstance(trial, TransferPlan):
            if (key := source_digest(trial)) not in made:
                made[key] = load_source(trial, job, f"shared/source-{key}")
            pieces += baselines(trial, made[key]) + [target_memory(trial)] * trial.maps
        elif (key := digest(*trial.library_depends_on)) not in made:
            made[key] = prepare(trial, job.within(f"shared/library-{key}", trial.config))
        keys.append(key)
    _make_shared(pieces, job)
    getters = {key: stored(value) for key, value in made.items()}
    return [getters[key] for key in keys]


def _make_shared(pieces: list[Piece], job: Job) -> None:
    named = [(piece.shared_name, piece) for piece in pieces]
    users, saved = Counter(name for name, _ in named), set(job.folder.names("shared"))
    missing = [
        (name, piece)
        for name, piece in dict(named).items()
        if users[name] > 1 and f"{name.removeprefix('shared/')}.npz" not in saved
    ]
    if not missing:
        return
    # A few at a time, since memories are large.
    at_once = 4 * int(min(capacity("CPU"), 16))
    with job.progress.stage("Making what trials share"):
        for first in range(0, len(missing), at_once):
            for name, wait in [(n, piece.begin()) for n, piece in missing[first : first + at_once]]:
                try:
                    arrays = wait()
                except Exception:
                    # Each trial that needs it meets the same fault, and records it.
                    continue
                job.folder.write_arrays(name, arrays)


def _forget_tune_records(table: SweepTable, job: Job) -> None:
    """Tune adds these files where it replaces its others."""
    folder = job.folder
    names = folder.names(".")
    stale = [name for name in names if name.endswith(".json") and "state-" in name]
    for name in {trial_name(row["trial"]) for row in table.rows} & set(names):
        stale += [
            f"{name}/{f}" for f in folder.names(name) if f.startswith(("events.out", "error."))
        ]
    for name in stale:
        folder.remove(name)


def _light(plan: TrialPlan) -> TrialPlan:
    """Without the sources that its library was built from."""
    if isinstance(plan, SourcePlan | TransferPlan):
        return plan
    return replace(plan, imported=[], to_train={})


def _needs(plan: TrialPlan) -> Needs:
    """Small networks would queue for a few GPUs, so `auto` takes one only at the paper's size."""
    needs = plan.as_trial
    if isinstance(plan, TransferPlan) and plan.maps and not needs.train_workers:
        settings = plan.config.correspondence
        if (settings.size, settings.device) == ("paper", "auto") and capacity("GPU"):
            return needs._replace(gpus=1)
    return needs


def _score_best(plan: SweepPlan, table: SweepTable, job: Job) -> dict[str, Any]:
    """Its own score chose it, and so flatters it."""
    best, folder = plan.trials[table.best], job.folder.trial(table.best)
    summary = folder.summary
    results = {key: summary[key] for key in summary if "_score" in key or key == "env_steps"}
    if not isinstance(best, SourcePlan | TransferPlan):
        seed = derive_seed(best.config.seed, "best")
        return {"score": Run(folder.path).evaluate(seed=seed).mean}
    task = best.task if isinstance(best, SourcePlan) else best.target
    seed = derive_seed(best.config.seed, "best")
    games = Games(task, acting_network(*networks(folder)), best.config.evaluation, seed)
    if isinstance(best, TransferPlan):
        record(best, folder, job)
    results |= score("score", games, job.progress)
    if isinstance(best, TransferPlan):
        returns = (results[f"{name}_returns"] for name in ("score", "source_score", "random_score"))
        results |= recovery(*returns) | {"target_steps": _steps_to_choose(plan, table, best)}
    return results


def _steps_to_choose(plan: SweepPlan, table: SweepTable, best: TransferPlan) -> int:
    """All that trials on the best one's target spent, their scoring too, and each memory once."""
    total, memories = 0, set()
    for trial, row in zip(plan.trials, table.rows, strict=True):
        if isinstance(trial, TransferPlan) and trial.config.target == best.config.target:
            total += row.get("target_steps", 0) + row.get("score_steps", 0)
            if trial.maps and "target_steps" in row:
                name = target_memory(trial).shared_name
                total -= trial.config.correspondence.memory_steps * (name in memories)
                memories.add(name)
    return total


class _Observer:
    def __init__(
        self, table: SweepTable, needs: list[Needs], job: Job, advance: Advance, pausing: Event
    ) -> None:
        self._table, self._needs, self._folder = table, needs, job.folder
        self._advance, self._pausing = advance, pausing
        self._ended: set[int] = set()
        self._leave_by = float("inf")

    def heard(self, number: int, row: Row) -> None:
        if "status" in row:
            self._table.update(number, row)
            if row["status"] not in ("running", "pending"):
                self._ended.add(number)
        self._advance(len(self._ended), f"{len(self._ended):,} of {len(self._needs):,} trials")

    def lags(self, number: int) -> None:
        with suppress(OSError):
            self._folder.write(f"{trial_name(number)}/{STOP}", "")

    def died(self, number: int, error: str | None) -> None:
        if self._needs[number].train_workers:
            from raytransfer.distributed.train import release_workers
            from raytransfer.experiments.mapping import TRAIN_RECORDS

            release_workers(self._folder.path / trial_name(number) / TRAIN_RECORDS)
        if error:
            self.heard(number, {"status": "failed", "error": error})

    def should_leave(self) -> bool:
        if not self._pausing.is_set():
            return False
        self._leave_by = min(self._leave_by, time.monotonic() + SECONDS_TO_SAVE)
        return not self._table.counts["running"] or time.monotonic() > self._leave_by
