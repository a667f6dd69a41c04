"""The figures of Ruman and Guy, for one run or for a sweep's trials."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from raytransfer.analysis.style import PALETTE, Drawn, new_figure, wrapped
from raytransfer.runs.folder import RunFolder

MOST_LINES = 10
GAMES_AVERAGED = 20
Groups = Mapping[str, Sequence[RunFolder]]
"""Runs by the label of their point: one for each seed."""


def training_figures(groups: Groups) -> Iterator[Drawn]:
    if rounds := _tables(groups, "correspondence", "selection_score"):
        caption = "Mean return in rounds of target episodes, by seed; random play is dotted"
        yield "rounds", f"{caption} (the paper's figures 3 and 5).", _rounds(rounds)
    if games := _tables(dict(list(groups.items())[:MOST_LINES]), "games", "return"):
        caption = (
            f"Mean return of the last {GAMES_AVERAGED} training episodes; a line for each seed"
        )
        yield "games", f"{caption} (the paper's figures 4 and 7).", _games(games)


def frame_figures(runs: Mapping[str, RunFolder]) -> Iterator[Drawn]:
    saved = {label: run for label, run in runs.items() if run.has("gallery.npz")}
    if galleries := {label: run.read_arrays("gallery") for label, run in saved.items()}:
        caption = "One target frame, as it was mapped during training (the paper's figure 6)."
        yield "gallery", caption, _gallery(galleries)


def _tables(groups: Groups, name: str, column: str) -> dict[str, list[pd.DataFrame]]:
    found: dict[str, list[pd.DataFrame]] = {}
    for label, runs in groups.items():
        for run in runs:
            if column in (table := run.metrics(name)):
                table = table.dropna(subset=column)
                table.attrs = {
                    key: run.summary.get(key) for key in ("mapping_steps", "random_score")
                }
                found.setdefault(label, []).append(table)
    return found


def _rounds(rounds: dict[str, list[pd.DataFrame]]) -> Figure:
    columns = min(len(rounds), 3)
    rows = -(-len(rounds) // columns)
    figure = new_figure(1 + 1.4 * rows)
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flatten()
    for axes, (label, tables) in zip(grid, rounds.items(), strict=False):
        for table in tables:
            axes.plot(table["update"], table["selection_score"], ".-", color=PALETTE(0), alpha=0.7)
        if (floor := tables[0].attrs["random_score"]) is not None:
            axes.axhline(floor, color="grey", linestyle=":")
        axes.set_title(wrapped(label, 38), fontsize=8)
    for axes in grid[len(rounds) :]:
        axes.set_visible(False)
    figure.supxlabel("updates", fontsize=10)
    figure.supylabel("return", fontsize=10)
    return figure


def _gallery(galleries: dict[str, dict[str, np.ndarray]]) -> Figure:
    columns = 1 + max(len(gallery["updates"]) for gallery in galleries.values())
    figure = new_figure(1.75 * len(galleries))
    grid = figure.subplots(
        len(galleries), columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for row, (label, gallery) in zip(grid, galleries.items(), strict=True):
        titles = ["target", *(f"{update:,} updates" for update in gallery["updates"])]
        for axes, title, frame in zip(
            row, titles, [gallery["frame"], *gallery["mapped"]], strict=False
        ):
            axes.imshow(frame, cmap="gray", vmin=0, vmax=255)
            axes.set_title(title, fontsize=8)
        for axes in row[len(titles) :]:
            axes.set_visible(False)
        row[0].set_ylabel(wrapped(label, 22), fontsize=8)
    return figure


def _games(games: dict[str, list[pd.DataFrame]]) -> Figure:
    figure = new_figure(3.8)
    by_game, by_step = figure.subplots(1, 2, sharey=True)
    lines = {}
    for number, (label, tables) in enumerate(games.items()):
        for table in tables:
            means = table["return"].rolling(GAMES_AVERAGED, min_periods=1).mean()
            style = {"color": PALETTE(number), "linewidth": 1.2}
            (lines[label],) = by_game.plot(np.arange(len(table)) + 1, means, **style)
            steps = (table.attrs["mapping_steps"] or 0) + table["env_steps"]
            by_step.plot(steps / 1000, means, **style)
    by_game.set(xlabel="episodes", ylabel="return")
    by_step.set(xlabel="thousand steps on this task")
    if len(lines) > 1:
        names = [wrapped(label, 45) for label in lines]
        figure.legend(lines.values(), names, loc="outside lower center", ncols=2)
    return figure
