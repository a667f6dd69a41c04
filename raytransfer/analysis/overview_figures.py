"""Figures that compare methods across tasks, seeds and runs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from raytransfer.analysis.aggregates import performance_profile
from raytransfer.analysis.outcomes import NO_TRANSFER, RECOVERED, Pair
from raytransfer.analysis.overview import Overview, strata
from raytransfer.analysis.style import GREY, PALETTE, Drawn, new_figure, wrapped

MOST_METHODS = 6
MOST_TASKS = 40
MOST_MEASURES = 4
MOST_CURVES = 30
LEVELS = 120


def overview_figures(overview: Overview) -> Iterator[Drawn]:
    results = overview.results
    if len(overview.runs) > 1 and (pairs := overview.outcomes.pairs[:MOST_CURVES]):
        yield "learning", "Return on the target, with transfer and without.", _learning(pairs)
    for number, (measure, own) in enumerate(results.groupby("measure", sort=False)):
        best = own.groupby("method")["value"].mean().nlargest(MOST_METHODS).index
        own = own[own["method"].isin(best)]
        if number >= MOST_MEASURES or own["task"].nunique() < 2:
            continue
        if measure == RECOVERED and own["task"].nunique() <= MOST_TASKS:
            yield "targets", f"{measure}, on each target and seed.", _targets(own)
        caption = "The share of runs that reach each level, with 95% bands."
        yield f"profile{number or ''}", caption, _profiles(own, str(measure))


def _series(results: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, object]]:
    """Each method, then each task's baseline, from the first method that met it."""
    for number, (method, own) in enumerate(results.groupby("method", sort=False)):
        yield wrapped(method, 40), own, PALETTE(number)
    first = results[results["method"] == results.groupby("task")["method"].transform("first")]
    yield NO_TRANSFER, first.assign(value=first["baseline"]), GREY


def _targets(results: pd.DataFrame) -> Figure:
    tasks = pd.Index(results["task"].unique())
    figure, series = new_figure(1.3 + 0.3 * len(tasks)), list(_series(results))
    axes = figure.subplots()
    for offset, (name, own, colour) in zip(
        np.linspace(-0.2, 0.2, len(series)), series, strict=True
    ):
        rows = tasks.get_indexer(pd.Index(own["task"])) + offset
        axes.scatter(own["value"], rows, s=20, color=colour, alpha=0.7, linewidths=0, label=name)
    axes.set_yticks(range(len(tasks)), [wrapped(task, 50) for task in tasks], fontsize=8)
    axes.set(xlabel="recovered", ylim=(len(tasks) - 0.5, -0.5))
    axes.axvline(1, color=GREY, linestyle=":", linewidth=1)
    axes.grid(axis="y", alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _profiles(results: pd.DataFrame, measure: str) -> Figure:
    figure = new_figure(3.8)
    axes = figure.subplots()
    values = results[["value", "baseline"]].to_numpy()
    levels = np.linspace(values.min(), values.max() + 0.02 * np.ptp(values), LEVELS)
    for name, own, colour in _series(results):
        shares, low, high = performance_profile(strata(own, "value"), levels)
        axes.plot(levels, shares, color=colour, label=name)
        if low is not None:
            axes.fill_between(levels, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel=wrapped(measure, 90), ylabel="share of runs at or above", ylim=(-0.02, 1.02))
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _learning(pairs: list[Pair]) -> Figure:
    figure = new_figure(3.8)
    axes = figure.subplots()
    methods, lines = list(dict.fromkeys(pair.method for pair in pairs)), {}
    end = max(curve.steps[-1] for pair in pairs for curve in (pair.own, pair.plain))
    for pair in pairs:
        own = pair.own, pair.method, PALETTE(methods.index(pair.method) % PALETTE.N)
        for curve, name, colour in (own, (pair.plain, "without transfer", GREY)):
            steps, returns = np.r_[0, curve.steps], np.r_[curve.returns[0], curve.returns]
            (lines[wrapped(name, 40)],) = axes.plot(steps, returns, color=colour, linewidth=1.2)
            axes.plot([steps[-1], end], [returns[-1]] * 2, color=colour, linestyle=":")
    axes.set(xlabel="steps on the target", ylabel="return")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3)
    return figure
