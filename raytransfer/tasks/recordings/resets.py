"""Finding the rows of a recording that are resets of the environment, and not steps in it.

A vector environment resets itself, so its recording runs on from each episode to the next. In
Gymnasium's default mode the reset is a row of its own, after the episode's last. In the same-step
mode it takes the place of the last row's next observation.
"""

import numpy as np

from raytransfer.errors import InputError
from raytransfer.tasks.recordings.steps import Steps

SAMPLE_VALUES = 1 << 22
# With no ends marked, a change this many times the 90th percentile is taken for a reset.
JUMP = 4
LEAST_JUMPS = 3


def resets_are_rows(steps: Steps, ends: np.ndarray, following: np.ndarray) -> bool:
    """Whether the resets are the rows `following` the episodes' `ends`, and not those ends."""
    if steps.ended[following].any():
        return False
    before, after = steps.states
    pairs = before * (steps.states.max() + 1) + after
    has_rewards = steps.rewards[following].any()
    is_ordinary = np.isin(pairs, np.delete(pairs, np.r_[ends, following]))
    if is_ordinary[following].mean() > 0.5:
        if is_ordinary[ends].mean() <= 0.5:
            return False
        # Other steps make both kinds of move, so go by which leads to fewer states.
        return not has_rewards and len(set(after[following])) < len(set(after[ends]))
    sample = _spread(steps, len(ends))
    changes = _changes(steps, np.r_[ends[sample], following[sample]])
    at_end, after_end = changes.reshape(2, -1).mean(axis=1)
    # Gymnasium gives a reset no reward, though a wrapper may.
    return bool(after_end > 2 * at_end if has_rewards else after_end >= at_end)


def refuse_unmarked_resets(steps: Steps, file: str) -> None:
    """For vectors that run on without a break, in a file that marks no episode's end."""
    changes = _changes(steps, _spread(steps, len(steps)))
    moved = changes[changes > 0]
    if len(moved) and np.count_nonzero(moved > JUMP * np.quantile(moved, 0.9)) >= LEAST_JUMPS:
        raise InputError(
            f"the observations in {file} jump as if at resets, and nothing says where episodes "
            "end; save terminated and truncated too"
        )


def _spread(steps: Steps, count: int) -> np.ndarray:
    """As many of the numbers below `count` as there is room to unpack states for."""
    most = max(SAMPLE_VALUES // steps.planes[steps.before[0]].size, 8)
    return np.arange(0, count, 1 + count // most)


def _changes(steps: Steps, rows: np.ndarray) -> np.ndarray:
    """How far each of these steps moves, with each feature's range as 1."""
    both = steps.planes[np.stack([steps.before[rows], steps.after[rows]])]
    both = both.reshape(2, len(rows), -1).astype(np.float32)
    ranges = np.ptp(both, axis=(0, 1))
    return (np.abs(both[1] - both[0]) / np.where(ranges > 0, ranges, 1)).sum(axis=1)
