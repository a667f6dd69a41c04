"""Whether a transfer helped, from returns alone wherever it was played."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from raytransfer.analysis.statistics import (
    Returns,
    gain_in_errors,
    gain_ratio,
    paired_gain,
    recovered,
)

RESEMBLES_FROM = 0.45
# With no play to confirm it. Different games with a ball and a paddle come near this.
SURELY_RESEMBLES_FROM = 0.65


@dataclass(frozen=True)
class VerdictSettings:
    """Shares are of the source's gain over random play."""

    useful_share: float = 0.25
    """A useful policy closes this share of the gap from each trivial baseline to the source."""
    above_random: float = 2.0
    """Standard errors by which it beats random play."""
    confirming_gain: float = 1.0
    """Standard errors by which it beats a constant action, and a chosen map the unchanged agent."""
    least_gain: float = 0.03
    """The smallest share that is worth a map."""
    expected_spread: float = 0.15
    """The spread of returns that is assumed before any is seen, as a share."""


@dataclass(frozen=True)
class Baselines:
    """The returns that a policy's are set against."""

    random: Returns
    unchanged: Returns | None = None
    """None if the agent cannot play the target as it is."""
    source: Returns | None = None
    """The agent's on its own task, in the target's units. None if the rewards are unrelated."""
    constant: Returns | None = None
    """Of the best constant action. None if it was not tried, or is all that the agent does."""
    settings: VerdictSettings = VerdictSettings()

    def gap(self, own: Returns) -> float:
        """The source's gain over random play; if it has none, the size of that of `own`."""
        gap = float(np.mean(self.source) - np.mean(self.random)) if self.source else 0.0
        return gap if gap > 0 else abs(float(np.mean(own) - np.mean(self.random)))

    def is_better(self, own: Returns, other: Returns) -> bool:
        """Whether these episodes confirm a choice of `own` over `other`, made on other ones."""
        settings, gap = self.settings, self.gap(own)
        errors = gain_in_errors(own, other, settings.expected_spread * gap)
        is_worth_it = np.mean(own) - np.mean(other) > settings.least_gain * gap
        return bool(is_worth_it and errors > settings.confirming_gain)

    def is_useful(self, own: Returns) -> bool:
        settings = self.settings
        spread = settings.expected_spread * self.gap(own)
        bars = (self.random, settings.above_random), (self.constant, settings.confirming_gain)
        for baseline, errors in bars:
            if baseline is None:
                continue
            floor = np.mean(baseline)
            room = np.mean(self.source) - floor if self.source else 0
            is_enough = np.mean(own) - floor >= settings.useful_share * room
            if not (is_enough and gain_in_errors(own, baseline, spread) > errors):
                return False
        return True

    def verdict(self, own: Returns) -> dict[str, Any]:
        """`verdict`, and `matched`: whether the policy that earned `own` is of use."""
        matched, unchanged = self.is_useful(own), self.unchanged
        if matched and (unchanged is None or self.is_better(own, unchanged)):
            verdict = "helped"
        elif unchanged is not None and (matched or self.is_useful(unchanged)):
            verdict = "unchanged"
        else:
            verdict = "failed"
        return {"verdict": verdict, "matched": matched}

    def results(self, own: Returns) -> dict[str, Any]:
        """The verdict and the estimates of gain, for episodes from the baselines' starts."""
        unchanged, source, random = self.unchanged, self.source, self.random
        estimates = {
            "gain": paired_gain(own, unchanged or random),
            "gain_ratio": gain_ratio(own, unchanged, random) if unchanged else None,
            "recovered": recovered(own, source, random) if source else None,
        }
        results = self.verdict(own)
        for name, estimate in estimates.items():
            results[name] = estimate and estimate.mean
            results[f"{name}_interval"] = estimate and [estimate.low, estimate.high]
        return results

    @classmethod
    def from_summary(cls, summary: dict[str, Any]) -> Baselines:
        source = summary.get("reference_score_returns", summary["source_score_returns"])
        return cls(
            summary["random_score_returns"],
            summary.get("no_transfer_score_returns"),
            source if summary.get("reward_scale", 1) else None,
            summary.get("constant_score_returns"),
        )


def unplayed_verdict(resemblance: float | None, is_unchanged: bool) -> dict[str, Any]:
    """With nothing but a recording, resemblance is all the evidence there is."""
    if is_unchanged:
        return {"verdict": "unchanged", "matched": True}
    matched = (resemblance or 0) >= SURELY_RESEMBLES_FROM
    return {"verdict": "helped" if matched else "failed", "matched": matched}
