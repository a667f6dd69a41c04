"""Each trial of some runs beside the matching one without transfer, whatever its experiment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from raytransfer.analysis.comparison import SETTING, WITHOUT_TRANSFER, independent_unit
from raytransfer.analysis.metrics import Curve
from raytransfer.config.schema import describe_task
from raytransfer.runs.folder import Row, RunFolder

NO_TRANSFER = "no transfer"
RECOVERED = "Share of the source's gain recovered"
# These differ between the trials of one method.
NOT_A_METHOD = ("target", "source", "evaluation", "seed")
LAST_SHARE = 0.1


class Result(NamedTuple):
    measure: str
    method: str
    task: str
    value: float
    baseline: float
    """On the same task and seed, without transfer."""


class Pair(NamedTuple):
    method: str
    task: str
    own: Curve
    plain: Curve
    source_steps: float
    threshold: float | None = None


@dataclass
class Outcomes:
    results: list[Result] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    jumpstarts: list[Row] = field(default_factory=list)
    """Of transfers that have no run from scratch to pair with."""
    verdicts: dict[str, list[str]] = field(default_factory=dict)
    """Of each target's runs."""


@dataclass
class _Trial:
    run: RunFolder
    row: Row
    method: str
    task_name: str

    @cached_property
    def task(self) -> str:
        return _task(self.row)

    @property
    def from_scratch(self) -> bool:
        is_given = "source.q" in self.row or "source.policy" in self.row
        is_trained = self.row["experiment"] == "source" and not is_given
        return is_trained or self.row.get("finetune.start") == "scratch"

    @property
    def untrained(self) -> float:
        """The best that is had for nothing: random play, or the source agent as it is."""
        return max(self.row["random_score"], self.row.get("no_transfer_score", -np.inf))

    @property
    def start(self) -> float:
        if self.row["experiment"] == "transfer":
            return self.row["score"]
        if self.row.get("finetune.start") == "source_q":
            return self.untrained
        return self.row["start_score" if "start_score" in self.row else "random_score"]

    @cached_property
    def curve(self) -> Curve:
        """Random play while the map is learned, then DQN's running return if it goes on."""
        row = self.row
        spent = row.get("mapping_steps", row.get("target_steps", 0))
        steps, returns = [spent, spent], [row["random_score"], self.start]
        if row["experiment"] != "transfer":
            folder = self.run.trial(int(row["trial"])) if self.run.is_sweep else self.run
            history = folder.metrics("dqn").dropna(subset="running_return")
            steps += (spent + history["env_steps"]).tolist()
            returns += history["running_return"].tolist()
        return Curve(np.array(steps), np.array(returns), self.start, row["score"])


def gather(
    runs: Sequence[RunFolder], tables: Sequence[pd.DataFrame], names: Sequence[str]
) -> Outcomes:
    """`tables` are the runs' trials."""
    found = Outcomes()
    trials: list[_Trial] = []
    for run, table, name in zip(runs, tables, names, strict=True):
        prefix = name if len(runs) > 1 else ""
        if run.config["experiment"] != "match":
            trials += _trials(run, table, prefix)
        elif "methods" in run.summary or "best_trial" in run.summary:
            best = run.trial(run.summary["best_trial"]) if run.is_sweep else run
            _add_match(found, best, prefix)
    scratch: dict[str, list[_Trial]] = defaultdict(list)
    for trial in trials:
        if trial.from_scratch:
            scratch[trial.task].append(trial)
    task_names: dict[str, str] = {}
    for trial in trials:
        if trial.row["experiment"] != "source":
            task = task_names.setdefault(trial.task, trial.task_name)
            _add_trial(found, trial, task, scratch[trial.task])
    return found


def _add_trial(found: Outcomes, trial: _Trial, task: str, scratch: list[_Trial]) -> None:
    row = trial.row
    # A format 1 run says only whether it matched.
    verdict = row.get("verdict", "helped" if row.get("matched") else "failed")
    found.verdicts.setdefault(task, []).append(verdict)
    if "recovered" in row:
        gap = row.get("reference_score", row["source_score"]) - row["random_score"]
        baseline = (trial.untrained - row["random_score"]) / gap
        found.results.append(Result(RECOVERED, trial.method, task, row["recovered"], baseline))
    if trial.from_scratch:
        return
    if not scratch:
        gain = trial.start - trial.untrained
        found.jumpstarts.append({"method": trial.method, "task": task, "jumpstart": gain})
        return
    same_seed = (each for each in scratch if each.row["seed"] == row["seed"])
    plain = next(same_seed, scratch[int(row["seed"]) % len(scratch)]).curve
    plain = plain._replace(start=trial.untrained)
    cost = row.get("env_steps", np.nan)
    found.pairs.append(Pair(trial.method, task, trial.curve, plain, cost, row.get("goal")))


def _trials(run: RunFolder, table: pd.DataFrame, prefix: str) -> Iterator[_Trial]:
    if "score" not in table or "random_score" not in table:
        return
    table = table.dropna(subset=["score", "random_score"])
    rows = [
        {key: value for key, value in row.items() if value is not None and value == value}
        for row in table.to_dict("records")
    ]
    cases, swept = run.config.get("cases", {}), list(run.config.get("sweep", ()))
    case_keys = {key for changes in cases.values() for key in changes}
    method_keys = [key for key in swept if not key.startswith(NOT_A_METHOD)]
    if any(not key.startswith(NOT_A_METHOD) for key in case_keys):
        method_keys.append("case")
    task_keys = [key for key in swept if key.startswith("target")]
    if any(key.startswith("target") for key in case_keys):
        task_keys.append("case")
    if len({_task(row) for row in rows}) == 1:
        # On one task, sources are rivals.
        method_keys = (["case"] if cases else []) + [key for key in swept if key != "seed"]
    for row in rows:
        parts = [prefix, *(_named(row, key) for key in method_keys)]
        method = ", ".join(filter(None, parts)) or row["experiment"]
        task = ", ".join(_named(row, key) for key in task_keys) or _target_name(row)
        yield _Trial(run, row, method, task)


def _target_name(row: Row) -> str:
    prefix = "target.env_kwargs."
    kwargs = {key.removeprefix(prefix): row[key] for key in row if key.startswith(prefix)}
    return describe_task(row.get("target.env", ""), kwargs, row.get("target.variants", []))


def _named(row: Row, key: str) -> str:
    return str(row[key]) if key in ("case", "target.env") else f"{key} {row.get(key)}"


def _task(row: Row) -> str:
    side = "source" if row["experiment"] == "source" else "target"
    own = {key.removeprefix(side): value for key, value in row.items() if key.startswith(side)}
    kwargs = sorted((key, str(value)) for key, value in own.items() if ".env_kwargs." in key)
    return str((own[".env"], own[".variants"], kwargs))


def _add_match(found: Outcomes, run: RunFolder, prefix: str) -> None:
    """Against the best setting without transfer. Curves are averaged as the intervals are."""
    trials, arrays, summary = run.read_table("trials"), run.read_arrays("curves"), run.summary
    returns = arrays["returns"]
    # Runs of earlier versions have only each trial's total.
    even = np.linspace(0, 1, returns.shape[1] + 1)[1:] * trials["target_steps"].to_numpy()[:, None]
    steps = arrays.get("steps", even)
    is_known = summary.get("sources_trained") == summary["sources"] and not run.has("sources")
    cost = summary["sources"] * run.config["source_training"]["steps"] if is_known else np.nan
    for target, group in trials.groupby("target", sort=False):
        settings = dict(iter(group.groupby(SETTING, sort=False)))
        plain = [rows for key, rows in settings.items() if key[0] in WITHOUT_TRANSFER]
        if not plain:
            continue
        best, unit = (
            max(plain, key=lambda rows: rows["mean_return"].mean()),
            independent_unit(group),
        )
        baselines = list(_mean_curves(best[unit], steps, returns))
        for (name, chance), rows in settings.items():
            if name not in WITHOUT_TRANSFER:
                method = ", ".join(filter(None, [prefix, f"{name} at {chance:g}"]))
                columns = rows["task"], rows["mean_return"], best["mean_return"]
                found.results += [
                    Result(f"Mean return on {target}", method, *each)
                    for each in zip(*columns, strict=True)
                ]
                curves = zip(_mean_curves(rows[unit], steps, returns), baselines, strict=True)
                found.pairs += [Pair(method, str(target), *each, cost) for each in curves]


def _mean_curves(units: pd.Series, steps: np.ndarray, returns: np.ndarray) -> Iterator[Curve]:
    means: list[Any] = [
        pd.DataFrame(each[units.index]).groupby(units.to_numpy()).mean().to_numpy()
        for each in (steps, returns)
    ]
    last = max(1, round(LAST_SHARE * returns.shape[1]))
    for taken, earned in zip(*means, strict=True):
        yield Curve(taken, earned, earned[0], earned[-last:].mean())
