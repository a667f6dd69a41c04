"""The figures of one run."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from raytransfer.analysis.findings import SCORES
from raytransfer.analysis.match_figures import match_figures
from raytransfer.analysis.paper_figures import frame_figures, training_figures
from raytransfer.analysis.style import BLUE, GREY, Drawn, new_figure
from raytransfer.analysis.sweep_figures import sweep_figures
from raytransfer.runs.folder import RunFolder


def figures(run: RunFolder) -> Iterator[Drawn]:
    """Of whatever the run has so far."""
    if "score_returns" in run.summary:
        caption = "Each episode's return, with the mean and its 95% interval."
        yield "scores", f"The best trial. {caption}" if run.is_sweep else caption, _scores(run)
    if run.is_sweep:
        yield from sweep_figures(run)
        if run.config["experiment"] == "match" and "best_trial" in run.summary:
            for name, caption, figure in match_figures(run.trial(run.summary["best_trial"])):
                yield name, f"The best trial. {caption}", figure
    elif run.config["experiment"] == "match":
        yield from match_figures(run)
    else:
        yield from training_figures({"": [run]})
    if not (run.has("metrics/games.csv") or (dqn := run.metrics("dqn")).empty):
        curve = dqn.rename(columns={"running_return": "return", "env_steps": "environment steps"})
        figure = _curves(curve[["environment steps", "return"]])
        yield "training", "Mean return of the latest training episodes.", figure
    summary = run.summary
    # How a network trained says little if the policy does well without it.
    if summary.get("kept", "trained") != "trained" and summary.get("matched"):
        return
    if not (losses := run.metrics("correspondence")).empty:
        figure = _curves(losses.drop(columns="selection_score", errors="ignore"))
        yield "losses", "The terms of the correspondence loss, before their weights.", figure
    yield from frame_figures({"": run})


def _scores(run: RunFolder) -> Figure:
    summary = run.summary
    labels = {key: label for key, label in SCORES[summary["experiment"]].items() if key in summary}
    figure = new_figure(0.8 + 0.5 * len(labels))
    axes = figure.subplots()
    for row, key in enumerate(labels):
        returns, colour = summary[f"{key}_returns"], BLUE if key == "score" else GREY
        spread = row + np.linspace(-0.25, 0.25, len(returns))
        axes.scatter(returns, spread, s=10, color=colour, alpha=0.5, linewidths=0)
        axes.plot(summary[f"{key}_interval"], [row, row], color="black")
        axes.plot(summary[key], row, "o", color=colour, markeredgecolor="black")
    axes.set_yticks(range(len(labels)), list(labels.values()))
    axes.set(xlabel="return", ylim=(len(labels) - 0.5, -0.5))
    return figure


def _curves(history: pd.DataFrame) -> Figure:
    """A panel for each column, against the first."""
    across, *names = history.columns
    columns = min(len(names), 3)
    rows = -(-len(names) // columns)
    figure = new_figure(1 + 1.8 * rows)
    for index, name in enumerate(names, start=1):
        axes = figure.add_subplot(rows, columns, index)
        axes.plot(history[across], history[name], color=BLUE)
        axes.set(xlabel=across, ylabel=name)
    return figure
