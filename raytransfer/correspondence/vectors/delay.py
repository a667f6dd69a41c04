"""A target whose sensors or actuators lag. Both look alike: an action shows some steps late."""

import numpy as np

from raytransfer.correspondence.problem import RandomPlay
from raytransfer.correspondence.vectors.moments import spreads, whitening
from raytransfer.correspondence.vectors.settings import DelaySettings
from raytransfer.correspondence.vectors.transitions import action_codes
from raytransfer.tasks.memory import Memory

# Chance alone gives each lag a strength near 1.
LEAST_STRENGTH = 4


def find_delay(random: RandomPlay, settings: DelaySettings) -> int:
    """By how many more steps an action's first effect lags in the target than in the source."""
    if not settings.most:
        return 0
    own, seen = (
        _first_effect(memory, actions, settings)
        for memory, actions in zip(random[:2], random.action_counts, strict=True)
    )
    return 0 if own is None or seen is None else max(seen - own, 0)


def _first_effect(memory: Memory, actions: int, settings: DelaySettings) -> int | None:
    """Random actions are independent, so a change is correlated only with those that caused it."""
    before, after = (memory.frames[each[:, 0]] for each in (memory.states, memory.next_states))
    changes = (after - before).astype(float)
    if not np.ptp(changes, axis=0).any():
        return None
    # Squashed, or a few collisions would outweigh what the actions do.
    changes = np.tanh(whitening(changes)(changes) / 2)
    changes = (changes - changes.mean(axis=0)) / spreads(changes)
    correlations = recent_actions(memory, actions, settings.most + 1).mT @ changes / len(changes)
    strengths = np.square(correlations).mean(axis=(1, 2)) * len(changes)
    is_clear = strengths >= max(settings.clear_share * strengths.max(), LEAST_STRENGTH)
    return int(is_clear.argmax()) if is_clear.any() else None


def recent_actions(memory: Memory, actions: int, lags: int) -> np.ndarray:
    """(lags, rows, actions): standardised actions so many steps ago, zero before an episode."""
    codes, ages = action_codes(memory, actions).astype(float), memory.ages()
    codes = (codes - codes.mean(axis=0)) / spreads(codes)
    return np.stack([np.roll(codes, lag, axis=0) * (ages >= lag)[:, None] for lag in range(lags)])
