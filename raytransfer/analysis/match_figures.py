"""The figures of a match run: those of Zhou and Yang, the embedding, and the similarity map."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from raytransfer.analysis.comparison import WITHOUT_EXPLORE_PROB, independent_unit
from raytransfer.analysis.statistics import interval_margin
from raytransfer.analysis.style import PALETTE, Drawn, new_figure, plain_numbers
from raytransfer.runs.folder import RunFolder

MOST_GROUPS = 6
MOST_NAMED_SOURCES = 30


def match_figures(run: RunFolder) -> Iterator[Drawn]:
    if "methods" not in run.summary:
        return
    trials, structure = run.read_table("trials"), run.read_arrays("structure")
    colours = {method: PALETTE(n % 10) for n, method in enumerate(trials["method"].unique())}
    caption = "Mean return while learning, with 95% intervals (the paper's figure 4)."
    yield "returns", caption, _bars(pd.DataFrame(run.summary["methods"]), colours)
    curves = run.read_arrays("curves")["returns"]
    caption = "Return while learning, with 95% intervals (the paper's figures 3, 5 and 7)."
    is_dqn = run.config["learner"].get("trainer") == "dqn"
    span = ("step", run.config["dqn"]["steps"]) if is_dqn else ("episode", run.config["episodes"])
    yield "curves", caption, _curves(trials, curves, *span, colours)
    yield "embedding", "Sources and learned targets, aligned jointly by LSM.", _embedding(structure)
    caption = "Proximity, (1 + cosine) / 2, between each source and each learned target."
    yield "similarity", caption, _similarity(structure)


def _panels(table: pd.DataFrame, **share: Any) -> tuple[Figure, list[tuple[Any, pd.DataFrame]]]:
    """A panel for each group of targets and chance of exploring."""
    groups = table["target"].unique()[:MOST_GROUPS]
    in_every_panel = table["method"].isin(WITHOUT_EXPLORE_PROB)
    chances = sorted(table["explore_prob"][~in_every_panel].unique()) or [0]
    figure = new_figure(1.2 + 2.6 * len(groups), width=9)
    grid = figure.subplots(len(groups), len(chances), squeeze=False, **share)
    panels = []
    for (row, column), axes in np.ndenumerate(grid):
        here = (table["explore_prob"] == chances[column]) | in_every_panel
        title = f"{groups[row]}, explore_prob {chances[column]:g}"
        axes.set_title(title, fontsize=9)
        panels.append((axes, table[here & (table["target"] == groups[row])]))
    return figure, panels


def _bars(methods: pd.DataFrame, colours: dict[str, Any]) -> Figure:
    figure, panels = _panels(methods, sharey=True)
    for axes, rows in panels:
        mean, low, _ = np.array(rows["mean_return"].tolist(), float).T
        axes.barh(rows["method"], mean, xerr=mean - low, color=rows["method"].map(colours).tolist())
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="mean return")
    return figure


def _curves(
    trials: pd.DataFrame, curves: np.ndarray, unit: str, length: int, colours: dict[str, Any]
) -> Figure:
    figure, panels = _panels(trials, sharey="row")
    across = (np.arange(curves.shape[1]) + 0.5) * length / curves.shape[1]
    for axes, rows in panels:
        for method, runs in rows.groupby("method", sort=False):
            units = runs[independent_unit(runs)].to_numpy()
            samples = pd.DataFrame(curves[runs.index]).groupby(units).mean().to_numpy()
            mean, colour = samples.mean(axis=0), colours[str(method)]
            axes.plot(across, mean, color=colour, label=method, linewidth=1.2)
            if len(samples) > 1:
                margin = interval_margin(samples)
                axes.fill_between(across, mean - margin, mean + margin, color=colour, alpha=0.15)
        if np.abs(curves).max() > 1000:
            axes.set_yscale("symlog", linthresh=100)
            plain_numbers(axes.yaxis)
        axes.set(xlabel=unit, ylabel="return")
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure


def _embedding(structure: dict[str, np.ndarray]) -> Figure:
    figure = new_figure(4.5)
    axes = figure.subplots()
    sources, targets = (
        np.pad(structure[key], [(0, 0), (0, 1)]).T for key in ("sources", "targets")
    )
    nearness = structure["proximity"].mean(axis=0)
    dots = axes.scatter(
        sources[0], sources[1], c=nearness, s=24 if len(nearness) < 200 else 6, label="sources"
    )
    axes.scatter(targets[0], targets[1], color="crimson", marker="*", s=110, label="targets")
    axes.set(xlabel="first dimension", ylabel="second dimension")
    axes.legend()
    figure.colorbar(dots, label="mean proximity to the targets")
    return figure


def _similarity(structure: dict[str, np.ndarray]) -> Figure:
    order = np.argsort(-structure["proximity"].mean(axis=0))
    figure = new_figure(5, width=9)
    axes = figure.subplots()
    image = axes.imshow(structure["proximity"][:, order].T, aspect="auto", interpolation="nearest")
    axes.set(xlabel="target", ylabel="source, nearest first")
    axes.locator_params(integer=True, min_n_ticks=1)
    if len(order) <= MOST_NAMED_SOURCES:
        names = [name.rpartition(":")[2][-80:] for name in structure["source_names"][order]]
        axes.set_yticks(range(len(order)), names, fontsize=7)
    figure.colorbar(image, label="proximity")
    return figure
