"""A sweep's rows, one for each trial, kept on storage while the trials run."""

import time
from collections import Counter
from typing import Any

from raytransfer.analysis.comparison import compare_points
from raytransfer.experiments.sweep.plan import SweepPlan
from raytransfer.runs.folder import RunFolder, dotted

SCORED = ("finished", "stopped")
# Saving takes at most about this share of the driver's time.
SAVING_SHARE = 0.02


class SweepTable:
    def __init__(self, plan: SweepPlan, folder: RunFolder) -> None:
        self._folder = folder
        self._configs = [
            {"trial": number, "label": label, **dotted(trial.config.model_dump(mode="json"))}
            | point
            for number, (label, point, trial) in enumerate(
                zip(plan.labels, plan.points, plan.trials, strict=True)
            )
        ]
        pending = {"status": "pending", "node": None}
        self.rows: list[dict[str, Any]] = [config | pending for config in self._configs]
        for row in folder.read_json("trials") if folder.has("trials.json") else ():
            if row["status"] in SCORED:
                self.rows[row["trial"]] = row
        self._save_at = 0.0

    @property
    def counts(self) -> Counter[str]:
        return Counter(row["status"] for row in self.rows)

    @property
    def best(self) -> Any:
        """The number of the trial with the highest score, or None."""
        scores = {row["trial"]: row["score"] for row in self.rows if row["status"] in SCORED}
        return max(scores, key=scores.__getitem__, default=None)

    def failures(self) -> list[str]:
        return [
            f"  trial {row['trial']} ({row['label']}): {row.get('error', row['status'])}"
            for row in self.rows
            if row["status"] not in SCORED
        ]

    def update(self, number: int, results: dict[str, Any]) -> None:
        self.rows[number] = self._configs[number] | {"node": None} | results
        if time.monotonic() >= self._save_at:
            self.save()

    def save(self) -> None:
        started = time.monotonic()
        self._folder.write_json("trials", self.rows)
        scored = [row for row in self.rows if row["status"] in SCORED]
        results = {"trials": dict(self.counts), "points": compare_points(scored)}
        self._folder.update_summary(results | ({"best_trial": self.best} if scored else {}))
        self._save_at = started + (time.monotonic() - started) / SAVING_SHARE
