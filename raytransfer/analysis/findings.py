"""What a run found, in words and rows, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from raytransfer.analysis.diagnosis import transfer_findings
from raytransfer.analysis.statistics import Estimate, return_text
from raytransfer.config.schema import describe_task

SCORES = {
    "source": {"score": "Trained agent", "random_score": "Random play"},
    "transfer": {
        "score": "With transfer",
        "start_score": "Before training the map",
        "no_transfer_score": "Unchanged agent",
        "random_score": "Random play",
        "constant_score": "Best constant action",
        "source_score": "Agent on its own task",
        "reference_score": "The same, in the target's units",
    },
    "finetune": {
        "score": "After training",
        "start_score": "Transferred, before training",
        "no_transfer_score": "Unchanged agent",
        "random_score": "Random play",
        "constant_score": "Best constant action",
        "source_score": "Source agent on its own task",
        "reference_score": "The same, in the target's units",
    },
}
GAIN_COLUMNS = {"gain": ("Gain over the unchanged agent", ""), "gain_ratio": ("Gain ratio", ".2f")}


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


def score_table(summary: Mapping[str, Any]) -> dict[str, list[str]]:
    """Columns of text: `scores`, and each sweep point's gains over the unchanged agent."""
    estimates, points = scores(summary), summary.get("points", [])
    columns = {"Policy": list(estimates), "Mean return": list(map(str, estimates.values()))}
    for key, (heading, style) in GAIN_COLUMNS.items():
        if any(key in point for point in points):
            columns[heading] = [
                format(Estimate(*point[key]), style) if key in point else "" for point in points
            ]
    return columns


def title(config: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    """A run's tasks."""
    if config["experiment"] == "source":
        return f"An agent for {_task_name(config.get('source', ''))}"
    source = summary.get("chosen_source") or _task_name(config.get("source", ""))
    targets = summary.get("targets", 1)
    target = f"{targets:,} targets" if targets > 1 else _task_name(config.get("target", ""))
    return f"From {source or 'the source'} to {target or 'the target'}"


def _task_name(task: Any) -> str:
    if isinstance(task, list):
        names = list(dict.fromkeys(map(_task_name, task)))
        return ", ".join(names) if len(names) <= 3 else f"{len(task):,} tasks"
    if not isinstance(task, Mapping):
        return str(task)
    name = task.get("name") or task.get("env") or task.get("transitions", "")
    return describe_task(name, task.get("env_kwargs", {}), task.get("variants", []))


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
    lines = [*transfer_findings(summary), *_choice(summary)]
    if "goal" in summary:
        lines.append(f"Target steps to {summary['goal']:+g}: {_steps(summary['steps_to_goal'])}.")
    return lines


def _choice(summary: Mapping[str, Any]) -> list[str]:
    if "ranking" not in summary:
        return []
    role = "chosen" if summary["matched"] else "nearest"
    count = summary.get("ranked_sources", len(summary["ranking"]))
    return [f"The {role} source of {count:,} is {summary['chosen_source']}."]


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
        lines += transfer_findings(summary)
        lines.append("Target steps are those of all trials on its target.")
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
