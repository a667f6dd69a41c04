"""The figures of Ruman and Guy, for one run or for a sweep's trials, and a sweep's heat map."""

from collections.abc import Iterator, Mapping, Sequence
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from raytransfer.runs.folder import RunFolder

MOST_PANELS = 18
MOST_LINES = 10
MOST_SEEDS = 5
MOST_CELLS_A_SIDE = 24
GAMES_AVERAGED = 20
PALETTE = colormaps["tab10"]
Groups = Mapping[str, Sequence[RunFolder]]
"""Runs by the label of their point: one for each seed."""


def sweep_figures(sweep: RunFolder) -> Iterator[tuple[str, str, Figure]]:
    trials = pd.DataFrame(sweep.read_json("trials") if sweep.has("trials.json") else [])
    if "score" not in trials:
        return
    trials = trials.dropna(subset="score")
    keys = [*["case"] * bool(sweep.config["cases"]), *sweep.config["sweep"]]
    if keys := [key for key in keys if key != "seed"]:
        yield "grid", "Score at each point, averaged over seeds.", _overview(trials, keys)
    # The paper's baselines, then the best.
    ranked = trials.groupby("label")["score"].mean().sort_values(ascending=False).index.tolist()
    baselines = [label for label in trials["label"].unique() if label.endswith("GAN)")][:3]
    shown = list(dict.fromkeys([*baselines, *ranked]))[:MOST_PANELS]
    groups = {
        label: [sweep.trial(number) for number in group["trial"][:MOST_SEEDS]]
        for label, group in trials[trials["label"].isin(shown)].groupby("label", sort=False)
    }
    yield from paper_figures(groups, shown[: len(baselines) + 2])


def paper_figures(groups: Groups, pictured: Sequence[str]) -> Iterator[tuple[str, str, Figure]]:
    if rounds := _tables(groups, "correspondence", "selection_score"):
        caption = "Mean return in rounds of target games, by seed; random play is dotted"
        yield "rounds", f"{caption} (the paper's figures 3 and 5).", _rounds(rounds)
    firsts = {label: groups[label][0] for label in pictured}
    if galleries := {
        k: run.read_arrays("gallery") for k, run in firsts.items() if run.has("gallery.npz")
    }:
        caption = "One target frame, as it was mapped during training (the paper's figure 6)."
        yield "gallery", caption, _gallery(galleries)
    if games := _tables(dict(list(groups.items())[:MOST_LINES]), "games", "return"):
        caption = f"Mean return of the last {GAMES_AVERAGED} training games; a line for each seed"
        yield "games", f"{caption} (the paper's figures 4 and 7).", _games(games)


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


def _short(label: str, width: int) -> str:
    return fill(label.replace("loss.", ""), width, max_lines=3)


def _overview(trials: pd.DataFrame, keys: list[str]) -> Figure:
    """A heat map if the points form a small grid; otherwise score against each key."""
    names = trials[keys].map(lambda value: f"{value:g}" if isinstance(value, float) else str(value))
    across = names[keys[1:]].agg(", ".join, axis=1) if keys[1:] else pd.Series("", names.index)
    cells = trials.assign(down=names[keys[0]], across=across)
    table = cells.pivot_table("score", "down", "across", sort=False)
    if max(table.shape) > MOST_CELLS_A_SIDE or table.count().sum() < table.size / 2:
        return _scatters(trials, names)
    notes = cells.groupby(["down", "across"])["label"].first().str.extract(r"\((\w*GAN)\)$")[0]
    figure = Figure(figsize=(8, 1.4 + 0.55 * len(table)), layout="constrained")
    axes = figure.subplots()
    lowest = trials["random_score"].min() if "random_score" in trials else None
    image = axes.imshow(table, cmap="viridis", aspect="auto", vmin=lowest)
    for (row, column), value in np.ndenumerate(table):
        if not np.isnan(value):
            note = notes.fillna("").get((table.index[row], table.columns[column]))
            colour = "black" if value > np.mean(image.get_clim()) else "white"
            text = f"{value:+.1f}\n{note}".strip()
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    for axis, labels, title in (
        (axes.xaxis, table.columns, keys[1:]),
        (axes.yaxis, table.index, keys[:1]),
    ):
        axis.set_ticks(range(len(labels)), [_short(x, 30) for x in labels], parse_math=False)
        axis.set_label_text(", ".join(title), parse_math=False)
    if sum(map(len, table.columns)) > 70:
        axes.tick_params("x", labelrotation=90)
    figure.colorbar(image, label="score")
    return figure


def _scatters(trials: pd.DataFrame, names: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 0.5 + 2.2 * names.shape[1]), layout="constrained")
    for key, axes in zip(names, figure.subplots(names.shape[1], squeeze=False).flat, strict=True):
        is_number = pd.api.types.is_numeric_dtype(trials[key])
        values = trials[key] if is_number else names[key].str.replace("$", r"\$")
        axes.scatter(values, trials["score"], s=12, color=PALETTE(0))
        if is_number and values.max() > 30 * values.min() > 0:
            axes.set_xscale("log")
        axes.set_xlabel(key, parse_math=False)
        axes.set_ylabel("score")
    return figure


def _rounds(rounds: dict[str, list[pd.DataFrame]]) -> Figure:
    columns = min(len(rounds), 3)
    rows = -(-len(rounds) // columns)
    figure = Figure(figsize=(8, 1 + 1.4 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flatten()
    for axes, (label, tables) in zip(grid, rounds.items(), strict=False):
        for table in tables:
            axes.plot(table["update"], table["selection_score"], ".-", color=PALETTE(0), alpha=0.7)
        if (floor := tables[0].attrs["random_score"]) is not None:
            axes.axhline(floor, color="grey", linestyle=":")
        axes.set_title(_short(label, 38), fontsize=8, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid[len(rounds) :]:
        axes.set_visible(False)
    figure.supxlabel("updates", fontsize=10)
    figure.supylabel("return", fontsize=10)
    return figure


def _gallery(galleries: dict[str, dict[str, np.ndarray]]) -> Figure:
    columns = 1 + max(len(gallery["updates"]) for gallery in galleries.values())
    figure = Figure(figsize=(8, 1.75 * len(galleries)), layout="constrained")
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
        row[0].set_ylabel(_short(label, 22), fontsize=8, parse_math=False)
    return figure


def _games(games: dict[str, list[pd.DataFrame]]) -> Figure:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    by_game, by_step = figure.subplots(1, 2, sharey=True)
    lines = {}
    for number, (label, tables) in enumerate(games.items()):
        for table in tables:
            means = table["return"].rolling(GAMES_AVERAGED, min_periods=1).mean()
            style = {"color": PALETTE(number), "linewidth": 1.2}
            (lines[label],) = by_game.plot(np.arange(len(table)) + 1, means, **style)
            steps = (table.attrs["mapping_steps"] or 0) + table["env_steps"]
            by_step.plot(steps / 1000, means, **style)
    by_game.set(xlabel="games", ylabel="return")
    by_step.set(xlabel="thousand steps on this task")
    for axes in (by_game, by_step):
        axes.spines[["top", "right"]].set_visible(False)
    if len(lines) > 1:
        names = [_short(label, 45).replace("$", r"\$") for label in lines]
        figure.legend(lines.values(), names, loc="outside lower center", ncols=2, frameon=False)
    return figure
