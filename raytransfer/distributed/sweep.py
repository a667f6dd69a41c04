"""Trials on Ray Tune.

Tune's own restore repeats finished trials and doubles rows, so a resumed sweep is a new Tune run.
Each trial first reports the history saved in its folder, which makes Tune's records complete.

Tune pickles this file's callbacks and functions into the run's folder. Their names must stay.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.logger import JsonLoggerCallback, TBXLoggerCallback
from ray.tune.result import AUTO_RESULT_KEYS
from ray.tune.schedulers import ASHAScheduler

from raytransfer.config.schema import TuneConfig
from raytransfer.config.sweeps import Needs, Point, most_needed
from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.failures import Watch
from raytransfer.distributed.storage import RETRIES, ray_storage
from raytransfer.runs.folder import Row, trial_name
from raytransfer.runs.storage import Place
from raytransfer.tasks.watchdog import EnvironmentFailedError

Work = Callable[[int, Callable[[Row], None]], None]
"""Runs the trial of this number, and passes rows to the function. Some rows give its `status`."""

# Reserved by a trial that takes no CPU, or else all such trials would start on the head.
TRIAL_BYTES = 2**28
SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Only some reports have a score for ASHA.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}
TUNE_KEYS = {
    *AUTO_RESULT_KEYS,
    "done",
    "trial_id",
    "experiment_tag",
    "training_iteration",
    "checkpoint_dir_name",
}


class Observer(Protocol):
    def heard(self, number: int, row: Row) -> None:
        """The trial has reported a row."""

    def lags(self, number: int) -> None:
        """ASHA wants the trial to stop early."""

    def died(self, number: int, error: str | None) -> None:
        """Its worker ended. `error` is given if that is final, and the trial has not said why."""

    def should_leave(self) -> bool:
        """Whether to end all trials now."""


def run_trials(
    work: Work,
    points: Sequence[Point],
    needs: Sequence[Needs],
    settings: TuneConfig,
    storage: Place,
    observer: Observer,
) -> None:
    """Run `work` once for each of `points`, the swept values, with that trial's `needs`.

    `settings` choose the scheduler, Tune keeps its records in `storage`, and `observer` is told
    what happens.
    """
    nested, watch = any(need.train_workers for need in needs), Watch()
    trainable = tune.with_resources(
        tune.with_parameters(_trial, work=work, watch=watch),
        lambda config: _bundles(needs[config["trial"]]),
    )
    space = {"trial": tune.grid_search(list(range(len(points))))}
    space |= {key: tune.sample_from(partial(_value, points, key)) for key in points[0]}
    tuner = tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(
            reuse_actors=not nested,
            max_concurrent_trials=_most_at_once(needs) if nested else None,
            scheduler=_GentleASHA(settings, observer) if settings.asha else None,
            trial_dirname_creator=lambda trial: trial_name(trial.config["trial"]),
        ),
        run_config=tune.RunConfig(
            **ray_storage(storage),
            failure_config=tune.FailureConfig(RETRIES),
            callbacks=[_JsonOnce(), _TensorBoardOnce(), _Watcher(observer, watch)],
            stop=_Leave(observer),
            verbose=0,
        ),
    )
    with patch.dict(os.environ, SETTINGS):
        tuner.fit()


def stored(value: Any) -> Callable[[], Any]:
    """A function that gives `value` in any worker, from one copy in the object store."""
    return partial(ray.get, ray.put(value))


def result_grid(storage: Place) -> tune.ResultGrid:
    where = ray_storage(storage)
    path = f"{where['storage_path']}/{where['name']}"
    filesystem = where.get("storage_filesystem")
    return tune.ResultGrid(tune.ExperimentAnalysis(path, storage_filesystem=filesystem))


def _trial(config: dict[str, Any], work: Work, watch: Watch) -> None:
    watch = watch.part(config["trial"])
    try:
        watch.refuse_retry()
    except EnvironmentFailedError as error:
        tune.report({"status": "failed", "error": _described(error)})
        raise
    with watch.applied():
        work(config["trial"], tune.report)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[-1]


def _value(points: Sequence[Point], key: str, config: dict[str, Any]) -> Any:
    return points[config["trial"]][key]


def _most_at_once(needs: Sequence[Needs]) -> int:
    """Train reserves its own workers, so no more trials may start than can all be served."""
    most = most_needed(needs)
    return max(1, min(int(capacity(name) // count) for name, count in most.items() if count))


def _bundles(needs: Needs) -> tune.PlacementGroupFactory:
    """A trial that has workers leaves the CPUs to them."""
    own = {"memory": TRIAL_BYTES} if needs.runners or needs.train_workers else {"CPU": 1}
    return tune.PlacementGroupFactory([own | {"GPU": needs.gpus}, *[{"CPU": 1}] * needs.runners])


class _Local:
    """Tune pickles its callbacks into the run folder, where these attributes do not belong."""

    observer: Observer

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("observer", "watch")}


class _GentleASHA(_Local, ASHAScheduler):
    """Asks a lagging trial to stop. Tune would kill it unscored, and leak its workers."""

    def __init__(self, settings: TuneConfig, observer: Observer) -> None:
        super().__init__("progress", "training_score", "max", 1, settings.grace, reduction_factor=2)
        self.observer = observer

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: Row) -> str:
        verdict = super().on_trial_result(tune_controller, trial, result)
        if verdict == self.STOP and result["progress"] < 1:
            self.observer.lags(trial.config["trial"])
        return self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: Row) -> None:
        """A trial's last report has no training score for ASHA to compare."""


class _Watcher(_Local, tune.Callback):
    def __init__(self, observer: Observer, watch: Watch) -> None:
        self.observer, self.watch = observer, watch

    def on_trial_result(self, *, trial: Trial, result: Row, **_: Any) -> None:
        if "error" in result:
            # The trial is about to raise this error, and a retry would only repeat it.
            trial.max_failures = 0
        ours = {key: value for key, value in result.items() if key not in TUNE_KEYS}
        self.observer.heard(trial.config["trial"], ours)

    def on_trial_recover(self, *, trial: Trial, **_: Any) -> None:
        self.observer.died(trial.config["trial"], None)

    def on_trial_error(self, *, trial: Trial, **_: Any) -> None:
        number, cause = trial.config["trial"], None
        if trial.max_failures:
            watch, error = self.watch.part(number), trial.get_pickled_error()
            cause = _described(watch.explain(error) if error else watch.why_workers_died())
        self.observer.died(number, cause)


class _Leave(_Local, tune.Stopper):
    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    def __call__(self, trial_id: str, result: Row) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.observer.should_leave()


class _Once:
    """Logs each row once, though a retried trial reports from its first row again."""

    def __init__(self) -> None:
        super().__init__()
        self._logged: dict[str, int] = {}

    def log_trial_result(self, iteration: int, trial: Trial, result: Row) -> None:
        if result["training_iteration"] > self._logged.get(trial.trial_id, 0):
            self._logged[trial.trial_id] = result["training_iteration"]
            super().log_trial_result(iteration, trial, result)  # type: ignore[misc]


class _JsonOnce(_Once, JsonLoggerCallback):
    pass


class _TensorBoardOnce(_Once, TBXLoggerCallback):
    pass
