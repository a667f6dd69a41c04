"""Whether transfer helped across some runs: by how much, and how surely."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from raytransfer.analysis.aggregates import interquartile_mean, probability_of_improvement
from raytransfer.analysis.metrics import transfer_metrics
from raytransfer.analysis.outcomes import RECOVERED, Result, gather
from raytransfer.analysis.statistics import Estimate, mean_interval, return_text
from raytransfer.runs.folder import RunFolder

MOST_METHODS = 30
MOST_LINES = 3
EXCEPTIONS = {"failed": "Transfer failed on", "unchanged": "No map beat the unchanged agent on"}
GAINS = ("jumpstart", "asymptotic_gain", "area_gain")
STEPS = ("steps_to_threshold", "steps_with_source", "steps_without")


class Overview:
    def __init__(self, runs: Sequence[RunFolder]) -> None:
        self.runs, names = runs, [run.path.name for run in runs]
        self.names = names if len(set(names)) == len(names) else [str(run.path) for run in runs]
        self._trials = [run.trials() for run in runs]
        self.outcomes = gather(runs, self._trials, self.names)
        self.results = pd.DataFrame(self.outcomes.results, columns=Result._fields)

    def tables(self) -> dict[str, pd.DataFrame]:
        named = zip(self._trials, self.names, strict=True)
        tables = {
            "trials": pd.concat([table.assign(run=name) for table, name in named]),
            "aggregates": self.aggregates,
            "transfer_metrics": self.metrics,
        }
        return {name: table for name, table in tables.items() if not table.empty}

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each run with transfer."""
        rows = [
            {"method": pair.method, "task": pair.task} | transfer_metrics(*pair[2:])
            for pair in self.outcomes.pairs
        ]
        return pd.DataFrame(rows + self.outcomes.jumpstarts)

    @cached_property
    def aggregates(self) -> pd.DataFrame:
        """A row for each method, in the order given. Of very many, the best."""
        rows = []
        for measure, results in self.results.groupby("measure", sort=False):
            best = results.groupby("method")["value"].mean().nlargest(MOST_METHODS).index
            for method, own in results[results["method"].isin(best)].groupby("method", sort=False):
                values, baselines = strata(own, "value"), strata(own, "baseline")
                estimates = {
                    "iqm": interquartile_mean(values),
                    "iqm_without": interquartile_mean(baselines),
                    "improvement": probability_of_improvement(values, baselines),
                }
                row = {"measure": measure, "method": method, "tasks": len(values), "runs": len(own)}
                for name, (mean, low, high) in estimates.items():
                    row |= {name: mean, f"{name}_low": low, f"{name}_high": high}
                rows.append(row | {"worst_task": min(map(np.mean, values))})
        return pd.DataFrame(rows)

    def answer(self) -> list[str]:
        """Across targets or runs. A run's own verdict speaks for it on a single target."""
        rows = [row for row in self.aggregates.to_dict("records") if row["measure"] == RECOVERED]
        lines = [_recovered(row) for row in rows if row["tasks"] > 1 or len(self.runs) > 1]
        if self.outcomes.pairs and rows:
            paired = self.metrics.dropna(subset="threshold").groupby("method", sort=False)
            method, own = min(paired, key=lambda item: _median(item[1][STEPS[0]]))
            steps, _, without = _median_steps(own)
            line = f"Target steps to a return of {return_text(own['threshold'].median())}: {steps}"
            return [*lines[:MOST_LINES], f"{line} with {method}, and {without} from scratch."]
        return lines[:MOST_LINES]

    def exceptions(self) -> list[str]:
        """Each target on which a run failed or left the agent unchanged. A mean would hide them."""
        if len(self.runs) == 1 and not self.runs[0].is_sweep:
            return []
        lines = []
        for verdict, opening in EXCEPTIONS.items():
            names = [
                f"{task} ({found.count(verdict)} of {len(found)} runs)" if found[1:] else task
                for task, found in self.outcomes.verdicts.items()
                if verdict in found
            ]
            if names:
                lines.append(f"{opening}: {'; '.join(names)}.")
        broken = [
            label
            for trials in self._trials
            if "status" in trials
            for label in trials["label"][trials["status"].isin(["failed", "diverged"])].unique()
        ]
        return [*lines, f"Ended in an error: {'; '.join(broken)}."] if broken else lines

    def readable_tables(self) -> dict[str, pd.DataFrame]:
        """By their captions, as text."""
        tables: dict[str, list[dict[str, str]]] = {}
        for row in self.aggregates.to_dict("records"):
            style = ".2f" if row["measure"] == RECOVERED else ""
            cells = {
                "Method": row["method"],
                "Runs": f"{row['runs']:,}",
                "Interquartile mean": _shown(row, "iqm", style),
                "Without transfer": _shown(row, "iqm_without", style),
                "Chance of improving": _shown(row, "improvement", ".2f"),
            }
            if row["runs"] > 1:
                tables.setdefault(row["measure"], []).append(cells)
        if not self.metrics.empty:
            gains = self.metrics.groupby("method", sort=False)
            best = gains["jumpstart"].mean().nlargest(MOST_METHODS).index
            rows = [_gains(method, own) for method, own in gains if method in best]
            tables["Gains from transfer, and median steps to the threshold"] = rows
        return {caption: pd.DataFrame(rows).fillna("") for caption, rows in tables.items()}


def strata(results: pd.DataFrame, column: str) -> list[np.ndarray]:
    values = results[column].to_numpy()
    return [values[rows] for rows in results.groupby("task", sort=False).indices.values()]


def _shown(row: dict, name: str, style: str) -> str:
    return format(Estimate(row[name], row[f"{name}_low"], row[f"{name}_high"]), style)


def _gains(method: object, metrics: pd.DataFrame) -> dict[str, str]:
    cells = {"Method": str(method)}
    for name in GAINS:
        if name in metrics and len(values := metrics[name].dropna()):
            style = "+.2f" if name == "area_gain" else ""
            cells[name.replace("_", " ").capitalize()] = format(
                mean_interval(values.tolist()), style
            )
    if "threshold" in metrics and metrics["threshold"].notna().any():
        steps = _median_steps(metrics.dropna(subset="threshold"))
        cells |= dict(zip(("Steps", "With the source's", "Without transfer"), steps, strict=True))
    return cells


def _median(steps: pd.Series) -> float:
    return float(np.median(steps.fillna(np.inf)))


def _median_steps(metrics: pd.DataFrame) -> list[str]:
    medians = [_median(metrics[name]) for name in STEPS]
    texts = [f"{each:,.0f}" if np.isfinite(each) else "not reached" for each in medians]
    if np.isfinite(medians[0]) and not np.isfinite(medians[1]):
        texts[1] = "unknown"
    return texts


def _recovered(row: dict) -> str:
    name = "Transfer" if row["method"] == "transfer" else row["method"]
    line = (
        f"{name} recovered {_shown(row, 'iqm', '.0%')} of the source's gain over random play, "
        f"against {row['iqm_without']:.0%} without transfer"
    )
    if row["runs"] > 1:
        line += f": the interquartile mean of {row['runs']:,} runs"
    if row["tasks"] > 1:
        line += f" on {row['tasks']:,} targets. The worst target had {row['worst_task']:.0%}"
    return f"{line}."
