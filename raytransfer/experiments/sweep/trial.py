"""One trial of a sweep, on its worker: an ordinary run in a folder of the sweep's."""

import math
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from raytransfer.errors import DivergedError
from raytransfer.experiments.execution import learn
from raytransfer.experiments.jobs import Job
from raytransfer.experiments.plans import SourcePlan, TransferPlan
from raytransfer.experiments.sweep.plan import TrialPlan
from raytransfer.hardware import keep_freed_memory
from raytransfer.progress import Progress
from raytransfer.runs.checkpoints import PAUSE
from raytransfer.runs.folder import Row, RunFolder, scalars, trial_name

REPORTS_PER_LOOP = 20
# Each loop's table, with the columns of its step and of its score.
LOOPS = {"correspondence": ("update", "selection_score"), "dqn": ("env_steps", "running_return")}


@dataclass(frozen=True)
class Trials:
    root: RunFolder
    plans: list[bytes]
    """Pickled, so that a worker rebuilds only the one that it needs."""
    prepared: list[Callable[[], Any]]
    """Gives what each trial starts from."""

    def __call__(self, number: int, report: Callable[[Row], None]) -> None:
        if self.root.has(PAUSE):
            return
        keep_freed_memory()
        plan = pickle.loads(self.plans[number])
        sweep = Job(self.root, self.root, Progress(quiet=True), _History(plan, report).add).on_ray()
        job = sweep.within(trial_name(number), plan.config)
        folder = job.folder
        try:
            for table in LOOPS:
                for row in folder.metrics(table).to_dict("records"):
                    job.report(table, row)
            if not folder.summary["finished"]:
                report({"status": "running"})
                with job.attempt():
                    learn(plan, self.prepared[number](), job)
        except KeyboardInterrupt:
            report({"status": "pending"})
        except Exception as error:
            status = "diverged" if isinstance(error, DivergedError) else "failed"
            results = {}
            with suppress(OSError):
                results = scalars(folder.summary)
            report(results | {"status": status, "error": f"{type(error).__name__}: {error}"})
            raise
        else:
            report(_last_report(folder.summary))


def _last_report(summary: dict[str, Any]) -> Row:
    results = scalars(summary)
    for name in ("score", "gain", "gain_ratio"):
        interval = summary.get(f"{name}_interval") or ()
        results |= dict(zip((f"{name}_low", f"{name}_high"), interval, strict=False))
    status = "stopped" if summary.get("stopped_early") else "finished"
    return results | {"status": "diverged" if summary.get("diverged") else status}


class _History:
    """Thins a trial's rows for Tune, the same way each time, and passes each on once."""

    def __init__(self, plan: TrialPlan, report: Callable[[Row], None]) -> None:
        self._report = report
        self._lengths: dict[str, int] = {}
        if isinstance(plan, SourcePlan):
            self._lengths["dqn"] = plan.config.dqn.steps
        elif isinstance(plan, TransferPlan):
            self._lengths["correspondence"] = plan.config.correspondence.updates
            if plan.finetune:
                self._lengths["dqn"] = plan.finetune.steps
        self._steps = dict.fromkeys(self._lengths, 0)

    def add(self, table: str, row: Row) -> None:
        step_name, score_name = LOOPS[table]
        row = {name: value for name, value in row.items() if math.isfinite(value)}
        step, before, length = row[step_name], self._steps[table], self._lengths[table]
        is_due = step * REPORTS_PER_LOOP // length > before * REPORTS_PER_LOOP // length
        if step <= before or not (is_due or "selection_score" in row):
            return
        self._steps[table] = step
        # ASHA judges the last loop alone.
        if score_name in row and table == list(self._lengths)[-1]:
            row |= {"training_score": row[score_name], "progress": min(step / length, 1)}
        self._report(row | {"timesteps_total": int(step)})
