"""Side by side: the methods of a match run, and the points of a sweep."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from raytransfer.analysis.statistics import mean_interval

WITHOUT_TRANSFER = ("greedy", "epsilon_greedy", "planning")
# These run once, listed at an `explore_prob` of 0.
WITHOUT_EXPLORE_PROB = ("greedy", "planning")
MOST_POINTS = 30
GAINS = ("gain", "gain_ratio")
SETTING = ["method", "explore_prob"]


def independent_unit(trials: pd.DataFrame) -> str:
    """Intervals are over targets or over seeds, whichever are more, after averaging the other."""
    return (
        "seed" if trials["seed"].nunique() >= trials["target_index"].nunique() else "target_index"
    )


def compare_methods(trials: pd.DataFrame) -> dict[str, Any]:
    """`methods`: mean return for each group of targets and setting, and its paired gain."""
    rows = []
    for target, group in trials.groupby("target", sort=False):
        returns = group.pivot_table("mean_return", independent_unit(group), SETTING, sort=False)
        plain = [setting for setting in returns if setting[0] in WITHOUT_TRANSFER]
        baseline = returns[plain].mean().idxmax() if plain else None
        for setting in returns:
            row = {"target": target, **dict(zip(SETTING, setting, strict=True))}
            row["mean_return"] = _estimate(returns[setting])
            if baseline and setting not in plain:
                row["baseline"] = (
                    f"{baseline[0]} at {baseline[1]:g}" if baseline[1] else baseline[0]
                )
                row["gain"] = _estimate(returns[setting] - returns[baseline])
            rows.append(row)
    return {"methods": rows}


def compare_points(trials: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The best points of a sweep first. Intervals are over seeds, or with one over its episodes."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial["label"]].append(trial)
    ranked = sorted(groups.items(), key=lambda item: -fmean(trial["score"] for trial in item[1]))
    points = []
    for label, group in ranked[:MOST_POINTS]:
        first = group[0]
        points.append({"label": label, "seeds": len(group), "score": _over_seeds(group, "score")})
        # Without an unchanged agent, a trial's gain is over random play.
        for name in GAINS if "no_transfer_score" in first else ():
            if all(trial.get(name) is not None for trial in group):
                points[-1][name] = _over_seeds(group, name)
        if "goal" in first:
            points[-1] |= {
                "goal": first["goal"],
                "steps_to_goal": [t.get("steps_to_goal") for t in group],
            }
    return points


def _over_seeds(trials: Sequence[Mapping[str, Any]], name: str) -> list[float | None]:
    if len(trials) > 1:
        return list(mean_interval([trial[name] for trial in trials]))
    return [trials[0][name], trials[0].get(f"{name}_low"), trials[0].get(f"{name}_high")]


def _estimate(values: pd.Series) -> list[float | None]:
    return list(mean_interval(values.tolist()))
