"""Figures of what a map does."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from raytransfer.analysis.style import BLUE, Drawn, new_figure
from raytransfer.runs.folder import RunFolder

MOST_LABELLED = 12


def diagnosis_figures(run: RunFolder) -> Iterator[Drawn]:
    if not run.has("diagnosis.npz"):
        return
    arrays = run.read_arrays("diagnosis")
    note = "The best map, which is not applied. " if run.summary["kept"] == "unchanged" else ""
    if "mapped" in arrays:
        caption = "A target frame, the same as the agent is shown it, and the nearest source frame."
        yield "map", note + caption, _frames(arrays)
    if "matrix" in arrays:
        caption = (
            "Each target sensor as a sum of the source's, coloured by each term's share of its "
            "spread; and how well each mapped sensor follows the source's dynamics."
        )
        yield "map", note + caption, _sensors(arrays)


def _frames(arrays: dict[str, np.ndarray]) -> Figure:
    figure = new_figure(3)
    panels = figure.subplots(1, 3, subplot_kw={"xticks": [], "yticks": []})
    for axes, name in zip(panels, ("target", "mapped", "source"), strict=True):
        axes.imshow(np.moveaxis(arrays[name], 0, -1), cmap="gray", vmin=0, vmax=255)
        axes.set_title(name)
    return figure


def _sensors(arrays: dict[str, np.ndarray]) -> Figure:
    matrix, fit = arrays["matrix"], arrays["fit"]
    sizes = np.where(arrays["target_spread"] > 0, arrays["target_spread"], 1)
    shares = matrix * arrays["source_spread"] / sizes[:, None]
    figure = new_figure(3.6)
    grid, bars = figure.subplots(1, 2, width_ratios=[3, 2])
    grid.imshow(shares, cmap="RdBu_r", vmin=-1.5, vmax=1.5, aspect="auto")
    if max(matrix.shape) <= MOST_LABELLED:
        for (row, column), value in np.ndenumerate(matrix):
            if abs(shares[row, column]) >= 0.05:
                grid.text(column, row, f"{value:.3g}", ha="center", va="center", fontsize=8)
    grid.set(xlabel="source sensor", ylabel="target sensor")
    bars.bar(range(len(fit)), fit, color=BLUE)
    bars.set(xlabel="source sensor", ylabel="fit", ylim=(0, 1))
    for axis in (grid.xaxis, grid.yaxis, bars.xaxis):
        axis.get_major_locator().set_params(integer=True)
    return figure
