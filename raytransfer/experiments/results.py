"""A saved run, with its policy. Needs no Ray."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from raytransfer.errors import InputError
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import Place, place

if TYPE_CHECKING:
    import pandas as pd

    from raytransfer.analysis.overview import Overview
    from raytransfer.analysis.statistics import Estimate


class Run(RunFolder):
    """Its methods import torch only when called, so that reading results stays quick."""

    def policy(self) -> Callable[[Any], np.ndarray]:
        """A function from a batch of raw observations to action values, (batch, actions)."""
        return self._replay().raw_policy(self.best())

    def evaluate(
        self, episodes: int | None = None, seed: int = 0, gif: str | Path | None = None
    ) -> "Estimate":
        """Play the saved policy on fresh seeds; with `gif`, record one more episode there."""
        run = self.best()
        episodes = run.config["evaluation"]["episodes"] if episodes is None else episodes
        if episodes < 2 or seed < 0:
            raise InputError("evaluation needs at least 2 episodes, and a seed of 0 or more")
        return self._replay().evaluate(run, episodes, seed, gif)

    def best(self) -> "Run":
        """A sweep's trial with the highest score so far. Any other run is its own best."""
        if not self.is_sweep:
            return self
        if "best_trial" not in self.summary:
            raise InputError(f"{self.path} has not saved a policy yet")
        return self.trial(self.summary["best_trial"])

    def result_grid(self) -> Any:
        """A sweep as Tune's `ResultGrid`. Tune's records are pickles: open only runs you trust."""
        if not self.is_sweep:
            raise InputError(f"{self.path} is not a sweep")
        from raytransfer.distributed.sweep import result_grid

        return result_grid(self.path)

    def report(self) -> Place:
        """Write figures, tables and one HTML page, and give the page's path."""
        return report([self])

    def default_report_folder(self) -> Place:
        if self.path in bundled_sources().values():
            raise InputError("a bundled source's report needs a folder of its own: give --out")
        return self.path / "report"

    def _replay(self) -> ModuleType:
        name = "match.replay" if self.config["experiment"] == "match" else "replay"
        return import_module(f"raytransfer.experiments.{name}")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def load_run(path: str | Path) -> Run:
    """Open a run folder, finished or not, or a bundled source by its name."""
    if not (place(path) / "run.json").exists():
        path = bundled_sources().get(str(path), path)
    return Run(path)


def compare(runs: Sequence[Run | str | Path]) -> dict[str, "pd.DataFrame"]:
    """The report's tables: `trials`, and if there are any, `aggregates` and `transfer_metrics`."""
    return _overview(runs).tables()


def report(runs: Sequence[Run | str | Path], out: str | Path | None = None) -> Place:
    """Write one page on all of `runs`, by default in the first one's folder, and give its path."""
    from raytransfer.analysis.report import write_report

    overview = _overview(runs)
    return write_report(
        overview, place(out) if out else cast(Run, overview.runs[0]).default_report_folder()
    )


def _overview(runs: Sequence[Run | str | Path]) -> "Overview":
    from raytransfer.analysis.overview import Overview

    if isinstance(runs, Run | str | Path) or not runs:
        raise InputError("give a list of one or more runs")
    return Overview([run if isinstance(run, Run) else load_run(run) for run in runs])
