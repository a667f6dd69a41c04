"""A run, with its policy. Needs no Ray."""

# Or `inspect.signature` would fail on the names that only a type checker imports.
from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from raytransfer.errors import InputError
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.claims import new_manifest
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import Place, place, write_atomically
from raytransfer.runs.trust import Trust

if TYPE_CHECKING:
    import gymnasium as gym
    import pandas as pd

    from raytransfer.analysis.overview import Overview
    from raytransfer.analysis.statistics import Estimate
    from raytransfer.tasks.given import EnvLike


class Run(RunFolder):
    """A run's results and its policy. Methods import torch when called, so reading stays quick."""

    _cached_replay: Any = None
    _target_env: EnvLike | None = None

    def act(self, observations: Any) -> np.ndarray:
        """The actions to take, as the target accepts them.

        Args:
            observations: A batch of the target's raw observations.
        """
        return self._replay().act(observations)

    def policy(self) -> Callable[[Any], np.ndarray]:
        """A function from a batch of raw observations to action values, (batch, actions).

        Only Discrete actions have them; for a Box, use `act`.
        """
        return self._replay().policy()

    def wrap(self, env: EnvLike) -> gym.Env:
        """The target with the source's spaces, so that the agent plays it, or trains on, unchanged.

        Args:
            env: The target: a live environment, a function that makes one, or an id.
        """
        return self._replay().wrap(env)

    def export(self, file: str | Path) -> Place:
        """Write the policy, with all its preprocessing, to run without raytransfer.

        Args:
            file: Its name ends in `.onnx`, or `.pt2` for `torch.export.load`. Either takes a batch
                of raw observations, and gives the actions and then, if they are Discrete, their
                values.
        """
        from raytransfer.correspondence.export import exported

        policy, space = self._replay().exportable()
        write_atomically(path := place(file), exported(policy, space, str(file)))
        return path

    def evaluate(
        self,
        episodes: int | None = None,
        seed: int = 0,
        gif: str | Path | None = None,
        env: EnvLike | None = None,
    ) -> Estimate:
        """The policy's mean return on fresh seeds, with its 95% interval.

        Args:
            episodes: By default, the run's own number.
            seed: Picks the starts; none was used by the run.
            gif: A file to record one more episode to.
            env: The environment to play, in place of the run's own.
        """
        episodes = self.best().config["evaluation"]["episodes"] if episodes is None else episodes
        if episodes < 2 or seed < 0:
            raise InputError("evaluation needs at least 2 episodes, and a seed of 0 or more")
        return self._replay().evaluate(episodes, seed, gif, env or self._target_env)

    def best(self) -> Run:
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

    def report(self, out: str | Path | None = None) -> Place:
        """Write figures, tables and an HTML page, by default in the run, and give its path."""
        return report([self], out)

    def default_report_folder(self) -> Place:
        if self.path in bundled_sources().values():
            raise InputError("a bundled source's report needs a folder of its own: give --out")
        return self.path / "report"

    def keep_live(self, replay: Any, target_env: EnvLike) -> None:
        """Act with the objects that `adapt` was given, which a folder may not be able to hold."""
        self._cached_replay, self._target_env = replay, target_env

    def _replay(self) -> Any:
        if self._cached_replay:
            return self._cached_replay
        is_finished = self.summary["finished"]
        if self.config["experiment"] == "match" and not self.best().has("q.safetensors"):
            from raytransfer.experiments.match.replay import MatchReplay

            replay: Any = MatchReplay(self.best())
        else:
            from raytransfer.experiments.replay import Replay

            replay = Replay(self.best())
        if is_finished:
            self._cached_replay = replay
        return replay

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes without the live target, of which there may be only one."""
        return {name: value for name, value in vars(self).items() if name != "_target_env"}

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


class UnsavedRun(Run):
    """Its files are held in memory."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.path, self.patience, self.trust = Path("adapt"), 0, Trust.of(config)
        self.manifest = new_manifest(config)
        self._files: dict[str, bytes] = {}

    def has(self, name: str) -> bool:
        return name in self._files

    def write(self, name: str, content: str | bytes | memoryview) -> None:
        self._files[name] = content.encode() if isinstance(content, str) else bytes(content)

    def remove(self, name: str) -> None:
        self._files = {k: v for k, v in self._files.items() if not Path(k).is_relative_to(name)}

    def default_report_folder(self) -> Place:
        return Path(mkdtemp(prefix="raytransfer-report-"))

    def _content(self, name: str) -> bytes:
        return self._files[name]

    def __repr__(self) -> str:
        return f"<Run, unsaved: {self.summary.get('verdict')}>"


def load_run(path: str | Path, *, allow_code: bool = False) -> Run:
    """Open a run folder, finished or not, or a bundled source by its name.

    Args:
        path: A folder, an S3 URI or a bundled source's name.
        allow_code: Let the run's policy call functions that the folder names, such as your own
            variants. Set it only for folders that you trust.
    """
    if not (place(path) / "run.json").exists():
        path = bundled_sources().get(str(path), path)
    return Run(path, trust=Trust(allow_code))


def compare(runs: Sequence[Run | str | Path]) -> dict[str, pd.DataFrame]:
    """The report's tables: `trials`, and if there are any, `aggregates` and `transfer_metrics`."""
    return _overview(runs).tables()


def report(runs: Sequence[Run | str | Path], out: str | Path | None = None) -> Place:
    """Write one page on all of `runs`, by default in the first one's folder, and give its path."""
    from raytransfer.analysis.report import write_report

    overview = _overview(runs)
    return write_report(
        overview, place(out) if out else cast(Run, overview.runs[0]).default_report_folder()
    )


def _overview(runs: Sequence[Run | str | Path]) -> Overview:
    from raytransfer.analysis.overview import Overview

    if isinstance(runs, Run | str | Path) or not runs:
        raise InputError("give a list of one or more runs")
    return Overview([run if isinstance(run, Run) else load_run(run) for run in runs])
