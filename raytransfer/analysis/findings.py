"""What a run found, in words and rows, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from raytransfer.analysis.statistics import Estimate

SCORES = {
    "source": {"score": "Trained agent", "random_score": "Random play"},
    "transfer": {
        "score": "With transfer",
        "start_score": "Before training the map",
        "no_transfer_score": "Same agent, no transfer",
        "random_score": "Random play",
        "source_score": "Agent on its own task",
    },
}


def scores(summary: Mapping[str, Any]) -> dict[str, Estimate]:
    """Each score measured so far, by its label."""
    if summary["experiment"] == "match":
        return {_label(row): Estimate(*row["mean_return"]) for row in summary.get("methods", [])}
    return {
        label: Estimate(summary[key], *summary[f"{key}_interval"])
        for key, label in SCORES[summary["experiment"]].items()
        if key in summary
    }


def verdict(summary: Mapping[str, Any]) -> list[str]:
    """The answer first, then what qualifies it."""
    if not summary["finished"]:
        done = ", ".join(summary["stages"]) or "none"
        return [f"Unfinished. Stages done: {done}. The same run command carries on from there."]
    if summary["experiment"] == "match":
        return _match_verdict(summary)
    if summary["experiment"] == "source":
        return [
            f"The agent scores {summary['score']:+.1f} after {summary['env_steps']:,} steps.",
            f"Its environment model's mean error is {summary['dynamics_error']:.3g}, against "
            f"{summary['copy_last_frame_error']:.3g} for copying the last frame.",
        ]
    if summary["recovered"] is None:
        return [
            "No match is claimed: the source's own score is not clearly above random play here."
        ]
    low, high = summary["recovered_interval"]
    opening = "Transfer" if summary["matched"] else "No correspondence was found. The best map"
    kept = {
        "start": "The starting map was kept: no trained one played clearly better.",
        "trained": "The trained map was kept: it played clearly better than its start.",
    }
    return [
        f"{opening} recovered {summary['recovered']:.0%} [{low:.0%}, {high:.0%}] of the source's "
        f"gain over random play, from {summary['target_steps']:,} target steps.",
        kept[summary["kept"]],
    ]


def _label(row: Mapping[str, Any]) -> str:
    return f"{row['target']}: {row['method']} at {row['explore_prob']:g}"


def _match_verdict(summary: Mapping[str, Any]) -> list[str]:
    """The first transfer method listed speaks for each group: the best would flatter it."""
    lines: dict[str, str] = {}
    for row in summary["methods"]:
        if "gain" in row:
            gain = f"{Estimate(*row['gain'])} in mean return over {row['baseline']}"
            line = f"{_label(row)} gains {gain}, the best learner without transfer."
            lines.setdefault(row["target"], line)
    return [*lines.values(), f"The library has {summary['sources']:,} sources."]
