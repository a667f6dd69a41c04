"""A sweep: make once what its trials share, run them on Tune, and score the best afresh."""

import time
from contextlib import suppress
from dataclasses import replace
from threading import Event

import cloudpickle

from raytransfer.config.sweeps import Needs
from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.sweep import run_trials
from raytransfer.errors import TrialsFailedError
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.sweep.best import score_best
from raytransfer.experiments.sweep.plan import SweepPlan, TrialPlan
from raytransfer.experiments.sweep.sharing import share
from raytransfer.experiments.sweep.table import SweepTable
from raytransfer.experiments.sweep.trial import Trials
from raytransfer.progress import Advance
from raytransfer.runs.checkpoints import STOP, pausing_on_signal
from raytransfer.runs.folder import Row, trial_name
from raytransfer.sources.library import save_index

SECONDS_TO_SAVE = 20


def run_sweep(plan: SweepPlan, job: Job) -> None:
    folder, table = job.folder, SweepTable(plan, job.folder)
    table.save()
    folder.update_summary({"targets": plan.targets})
    prepared = share(plan, job)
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
    if isinstance(plan.trials[0], SourcePlan):
        save_index(folder)
    if table.best is not None:
        folder.update_summary(score_best(plan, table, job))
    if failures := table.failures():
        raise TrialsFailedError(
            f"{len(failures)} of {len(needs)} trials did not end well, and the others are saved:\n"
            + "\n".join(failures[:10])
        )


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
    """Without the sources that have been prepared for it."""
    if isinstance(plan, TransferPlan):
        if plan.chooses:
            return replace(plan, sources={})
        # The user's agents have been saved as sources by now.
        lighter = {
            k: replace(s, agent=None) for k, s in plan.sources.items() if isinstance(s, SourcePlan)
        }
        return replace(plan, sources=plan.sources | lighter)
    if isinstance(plan, SourcePlan):
        return plan
    return plan.without_sources()


def _needs(plan: TrialPlan) -> Needs:
    """Small networks would queue for a few GPUs, so `auto` takes one only at the paper's size."""
    needs = plan.as_trial
    if isinstance(plan, TransferPlan) and plan.maps and not needs.train_workers:
        settings = plan.config.correspondence
        if (settings.size, settings.device) == ("paper", "auto") and capacity("GPU"):
            return needs._replace(gpus=1)
    return needs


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
            from raytransfer.distributed.work import TRAIN_RECORDS

            release_workers(self._folder.path / trial_name(number) / TRAIN_RECORDS)
        if error:
            self.heard(number, {"status": "failed", "error": error})

    def should_leave(self) -> bool:
        if not self._pausing.is_set():
            return False
        self._leave_by = min(self._leave_by, time.monotonic() + SECONDS_TO_SAVE)
        return not self._table.counts["running"] or time.monotonic() > self._leave_by
