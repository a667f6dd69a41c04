"""The figures of a sweep."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from raytransfer.analysis.paper_figures import frame_figures, training_figures
from raytransfer.analysis.statistics import return_text
from raytransfer.analysis.style import PALETTE, Drawn, new_figure, plain_numbers, wrapped
from raytransfer.runs.folder import RunFolder

MOST_PANELS = 18
MOST_SEEDS = 5
MOST_CELLS_A_SIDE = 24


def sweep_figures(sweep: RunFolder) -> Iterator[Drawn]:
    trials = pd.DataFrame(sweep.read_json("trials") if sweep.has("trials.json") else [])
    if "score" not in trials:
        return
    trials = trials.dropna(subset="score")
    keys = (["case"] if sweep.config["cases"] else []) + list(sweep.config["sweep"])
    # The paper's baselines, then the best.
    ranked = trials.groupby("label")["score"].mean().sort_values(ascending=False).index.tolist()
    baselines = [label for label in trials["label"].unique() if label.endswith("GAN)")][:3]
    shown = list(dict.fromkeys([*baselines, *ranked]))[:MOST_PANELS]
    groups = {
        label: [sweep.trial(number) for number in group["trial"][:MOST_SEEDS]]
        for label, group in trials[trials["label"].isin(shown)].groupby("label", sort=False)
    }
    yield from training_figures(groups)
    if (keys := [key for key in keys if key != "seed"]) not in ([], ["case"]):
        yield "grid", "Score at each point, averaged over seeds.", _overview(trials, keys)
    yield from frame_figures({label: groups[label][0] for label in shown[: len(baselines) + 2]})


def _overview(trials: pd.DataFrame, keys: list[str]) -> Figure:
    """A heat map if the points form a small grid; otherwise score against each key."""
    names = trials[keys].map(lambda value: f"{value:g}" if isinstance(value, float) else str(value))
    across = names[keys[1:]].agg(", ".join, axis=1) if keys[1:] else pd.Series("", names.index)
    cells = trials.assign(down=names[keys[0]], across=across)
    table = cells.pivot_table("score", "down", "across", sort=False)
    if max(table.shape) > MOST_CELLS_A_SIDE or table.count().sum() < table.size / 2:
        return _scatters(trials, names)
    notes = cells.groupby(["down", "across"])["label"].first().str.extract(r"\((\w*GAN)\)$")[0]
    figure = new_figure(1.4 + 0.55 * len(table))
    axes = figure.subplots()
    lowest = trials["random_score"].min() if "random_score" in trials else None
    image = axes.imshow(table, cmap="viridis", aspect="auto", vmin=lowest)
    for (row, column), value in np.ndenumerate(table):
        if not np.isnan(value):
            note = notes.fillna("").get((table.index[row], table.columns[column]))
            colour = "black" if value > np.mean(image.get_clim()) else "white"
            text = f"{return_text(value)}\n{note}".strip()
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    for axis, labels, title in (
        (axes.xaxis, table.columns, keys[1:]),
        (axes.yaxis, table.index, keys[:1]),
    ):
        axis.set_ticks(range(len(labels)), [wrapped(x, 30) for x in labels])
        axis.set_label_text(", ".join(title))
    if sum(map(len, table.columns)) > 70:
        axes.tick_params("x", labelrotation=90)
    figure.colorbar(image, label="score")
    return figure


def _scatters(trials: pd.DataFrame, names: pd.DataFrame) -> Figure:
    figure = new_figure(0.5 + 2.2 * names.shape[1])
    for key, axes in zip(names, figure.subplots(names.shape[1], squeeze=False).flat, strict=True):
        is_number = pd.api.types.is_numeric_dtype(trials[key])
        values = trials[key] if is_number else names[key]
        axes.scatter(values, trials["score"], s=12, color=PALETTE(0))
        if is_number and values.max() > 30 * values.min() > 0:
            axes.set_xscale("log")
            plain_numbers(axes.xaxis)
        axes.set_xlabel(key)
        axes.set_ylabel("score")
    return figure
