"""A transfer's verdict in words: what was gained, what changed, and what to try after a failure."""

from collections.abc import Mapping
from typing import Any

from raytransfer.analysis.statistics import Estimate, return_text
from raytransfer.analysis.verdict import RESEMBLES_FROM, SURELY_RESEMBLES_FROM, Baselines

Summary = Mapping[str, Any]


def transfer_findings(summary: Summary) -> list[str]:
    """The answer first, then what qualifies it."""
    summary = _with_verdict(summary)
    lines = [_answer(summary)]
    if summary["verdict"] == "failed":
        lines.append(_failure(summary))
    elif summary.get("changes") and summary["verdict"] == "helped":
        lines.append(f"What changed: {'; '.join(summary['changes'])}.")
    if summary.get("gain_ratio") is not None and summary["gain"]:
        ratio = Estimate(summary["gain_ratio"], *summary["gain_ratio_interval"])
        lines.append(f"Its gain over random play is {ratio:.2f} times the unchanged agent's.")
    if summary.get("recovered") is not None:
        recovered = Estimate(summary["recovered"], *summary["recovered_interval"])
        lines.append(
            f"The policy recovers {recovered:.0%} of the source's gain over random play, after "
            f"{summary['target_steps']:,} target steps."
        )
    if "score" in summary and (scale := summary.get("reward_scale", 1)) != 1:
        lines.append(
            f"The target's rewards are {scale:g} times the source's, which is allowed for."
            if scale
            else "The target's rewards are unlike the source's, so their scores are not compared."
        )
    if "withdrawn_score" in summary:
        lines.append(
            f"The policy that was chosen first scored {return_text(summary['withdrawn_score'])}, "
            "which is no clear gain, so it was withdrawn."
        )
    if summary.get("diverged"):
        lines.append("Training the map diverged; lower correspondence.learning_rate.")
    return lines


def _with_verdict(summary: Summary) -> Summary:
    """A format 1 run has none, and always applied its map."""
    if "verdict" in summary:
        return summary
    if "score" not in summary:
        return {**summary, "verdict": "helped" if summary["matched"] else "failed"}
    return Baselines.from_summary(dict(summary)).results(summary["score_returns"]) | {
        key: value for key, value in summary.items() if key != "matched"
    }


def _answer(summary: Summary) -> str:
    verdict = summary["verdict"]
    if verdict == "failed":
        return "Transfer failed. No correspondence was found: do not rely on the policy."
    if "score" not in summary:
        return _unscored_answer(summary)
    score, gain = (
        return_text(summary["score"]),
        Estimate(summary["gain"], *summary["gain_interval"]),
    )
    if verdict == "helped":
        subject = "Training" if summary["experiment"] == "finetune" else "Transfer"
        baseline = "the unchanged agent" if "no_transfer_score" in summary else "random play"
        return f"{subject} helped: it gains {gain} over {baseline}, and scores {score}."
    if summary["score_returns"] == summary["no_transfer_score_returns"]:
        return (
            f"No map does better than the unchanged agent, so none is applied. It scores {score}."
        )
    return f"Use the unchanged agent: this run's policy gains {gain} over it, and scores {score}."


def _unscored_answer(summary: Summary) -> str:
    is_mapped = summary["verdict"] == "helped"
    if summary.get("selection_returns"):
        answer = (
            "Transfer helped: the map did best in selection."
            if is_mapped
            else "No map does better than the unchanged agent, so none is applied."
        )
        return f"{answer} No final scores were taken."
    answer = (
        f"A correspondence was found from {summary['target_steps']:,} steps"
        if is_mapped
        else "The target looks like the source as it is, so no map is applied"
    )
    resemblance = f" (resemblance {summary['resemblance']:.2f})" if "resemblance" in summary else ""
    return f"{answer}{resemblance}. It was not played, and has no score."


def _failure(summary: Summary) -> str:
    """The earliest stage that went wrong."""
    was_played = "score" in summary or bool(summary.get("selection_returns"))
    needed = RESEMBLES_FROM if was_played else SURELY_RESEMBLES_FROM
    if summary.get("resemblance", 1) < needed:
        which = "any" if "ranking" in summary else "the"
        return (
            f"Alignment failed: the target does not look like {which} source (resemblance "
            f"{summary['resemblance']:.2f}, below {needed}). Check that they are the same task "
            "underneath, or gather more steps with correspondence.memory_steps."
        )
    if "score" in summary and summary["recovered"] is None and summary.get("reward_scale", 1):
        return (
            f"The source is at fault: on its own task the agent scores "
            f"{return_text(summary['source_score'])}, which is not clearly above random play here. "
            "Check that its environment has the wrappers it was trained with, or train it longer."
        )
    constant = summary.get("constant_score", float("-inf"))
    if constant > summary.get("random_score", 0) and constant >= summary["score"]:
        return (
            f"Selection failed: repeating one action scores {return_text(constant)}, which no "
            "candidate beat. Try another source, or experiment: finetune."
        )
    if "resemblance" not in summary and summary["experiment"] == "transfer":
        return (
            "Training failed: no map that it gave plays well. Try more correspondence.updates, "
            "another seed, or the layered generator."
        )
    return (
        "Selection failed: the observations were aligned, but no candidate plays well. The "
        "dynamics or the rewards may have changed too: try experiment: finetune, or more "
        "correspondence.selection_steps."
    )
