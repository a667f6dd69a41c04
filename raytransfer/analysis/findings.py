"""What a run found, in words and rows, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from raytransfer.analysis.statistics import Estimate, resemblance_needed, return_text

SCORES = {
    "source": {"score": "Trained agent", "random_score": "Random play"},
    "transfer": {
        "score": "With transfer",
        "start_score": "Before training the map",
        "no_transfer_score": "Same agent, no transfer",
        "random_score": "Random play",
        "source_score": "Agent on its own task",
    },
    "finetune": {
        "score": "After training",
        "start_score": "Transferred, before training",
        "no_transfer_score": "Source agent, no transfer",
        "random_score": "Random play",
        "source_score": "Source agent on its own task",
    },
}


def scores(summary: Mapping[str, Any]) -> dict[str, Estimate]:
    """Each score measured so far, by its label."""
    if "points" in summary:
        return {point["label"]: Estimate(*point["score"]) for point in summary["points"]}
    if summary["experiment"] == "match":
        return {_label(row): Estimate(*row["mean_return"]) for row in summary.get("methods", [])}
    return {
        label: Estimate(summary[key], *summary[f"{key}_interval"])
        for key, label in SCORES[summary["experiment"]].items()
        if key in summary
    }


def verdict(summary: Mapping[str, Any]) -> list[str]:
    """The answer first, then what qualifies it."""
    if "points" in summary:
        return _sweep_verdict(summary)
    if not summary["finished"]:
        done = ", ".join(summary["stages"]) or "none"
        return [f"Unfinished. Stages done: {done}. The same run command carries on from there."]
    if summary["experiment"] == "match":
        return _match_verdict(summary)
    if summary["experiment"] == "source":
        steps = f" after {summary['env_steps']:,} steps" if summary["env_steps"] else ""
        return [
            f"The agent scores {return_text(summary['score'])}{steps}.",
            f"Its environment model's mean error is {summary['dynamics_error']:.3g}, against "
            f"{summary['copy_last_frame_error']:.3g} for copying the last frame.",
        ]
    lines = [_recovery(summary), *_choice(summary)]
    if summary.get("diverged"):
        lines.append("Training the map diverged; lower correspondence.learning_rate.")
    if summary.get("kept") == "start":
        lines.append("The starting map was kept: no trained one did clearly better.")
    if (actions := summary.get("action_map", [])) != list(range(len(actions))):
        lines.append(f"In order, the target's actions are the source's {actions}.")
    if "goal" in summary:
        lines.append(f"Target steps to {summary['goal']:+g}: {_steps(summary['steps_to_goal'])}.")
    return lines


def _recovery(summary: Mapping[str, Any]) -> str:
    needed = resemblance_needed(summary)
    if summary.get("resemblance", 1) < needed and summary["experiment"] == "transfer":
        return (
            "No correspondence was found: the target does not look like "
            f"{'any' if 'ranking' in summary else 'the'} source (resemblance "
            f"{summary['resemblance']:.2f}, below {needed}). Do not rely on the policy."
        )
    if "score" not in summary:
        return (
            f"A correspondence was found from {summary['target_steps']:,} recorded steps "
            f"(resemblance {summary['resemblance']:.2f}). Without an env it has no score."
        )
    if summary["recovered"] is None:
        return "No match is claimed: the source's own score is not clearly above random play here."
    recovered = Estimate(summary["recovered"], *summary["recovered_interval"])
    opening = "Transfer" if summary["matched"] else "No correspondence was found. The best map"
    opening = "The trained agent" if summary["experiment"] == "finetune" else opening
    return (
        f"{opening} recovered {recovered:.0%} of the source's gain over random play, from "
        f"{summary['target_steps']:,} target steps."
    )


def _choice(summary: Mapping[str, Any]) -> list[str]:
    if "ranking" not in summary:
        return []
    role = "chosen" if summary["matched"] else "nearest"
    return [f"The {role} source of {len(summary['ranking']):,} is {summary['chosen_source']}."]


def _steps(steps: int | None) -> str:
    return "not reached" if steps is None else f"{steps:,}"


def _sweep_verdict(summary: Mapping[str, Any]) -> list[str]:
    lines = []
    # The best of several targets says little: `Overview` speaks for them all.
    has_best = "score" in summary and summary.get("targets", 1) <= 1
    if has_best:
        estimate = Estimate(summary["score"], *summary.get("score_interval", (None, None)))
        lines.append(
            f"The best trial, number {summary['best_trial']} ({summary['best_label']}), scores "
            f"{estimate} on seeds that had no part in choosing it."
        )
    if has_best and "recovered" in summary:
        lines.append(f"{_recovery(summary)} Those are the steps of all trials on its target.")
    lines += [
        f"Target steps to {point['goal']:+g} for {point['label']}: "
        f"{'; '.join(map(_steps, point['steps_to_goal']))}."
        for point in summary["points"]
        if "goal" in point
    ]
    counts = ", ".join(f"{count:,} {status}" for status, count in summary["trials"].items())
    resume = "" if summary["finished"] else " Unfinished: the same run command carries on."
    return [*lines, f"Trials: {counts}.{resume}"]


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
