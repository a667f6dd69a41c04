"""A recording's actions: their space where there is no env, and Box actions as they were taken."""

import gymnasium as gym
import numpy as np

from raytransfer.errors import InputError
from raytransfer.tasks.actions import ActionSpace, Actuators
from raytransfer.tasks.recordings.columns import Columns

# Random play in a range from -1 to 1 comes at least this near to both ends.
NEARLY_ONE = 0.9


def recorded_action_space(columns: Columns) -> ActionSpace:
    """The smallest that holds every action."""
    actions = columns.actions
    if columns.continuous:
        # A replay buffer's unfilled rows are zeros.
        filled = actions[actions.any(axis=1)].astype(np.float32)
        return gym.spaces.Box(filled.min(axis=0), filled.max(axis=0))
    first = min(int(actions.min()), 0)
    count = int(actions.max()) + 1 - first
    if count > columns.rows:
        raise missing_actions(columns.file, first, count)
    return gym.spaces.Discrete(count, start=first)


def missing_actions(file: str, first: int, count: int) -> InputError:
    return InputError(f"{file} should hold each action from {first} to {first + count - 1}")


def as_taken(
    actions: np.ndarray, space: gym.spaces.Box, file: str, may_be_scaled: bool
) -> np.ndarray:
    """In the task's units and clipped, since libraries record actions before clipping them.

    Stable-Baselines3's replay buffers hold actions scaled to between -1 and 1. A buffer that was
    filled by hand may not, so those that `may_be_scaled` are judged by their extremes.
    """
    actuators = Actuators(space)
    if (actions == actions[0]).all():
        raise InputError(f"the actions in {file} never change; record random play")
    extremes = np.r_[-actions.min(axis=0), actions.max(axis=0)]
    if may_be_scaled and ((extremes > NEARLY_ONE) & (extremes <= 1)).all():
        actions = actuators.middle + actuators.half_range * actions
    taken = actuators.clipped(actions)
    is_far_outside = np.abs(actions - taken) > 2 * actuators.half_range
    if (is_far_outside.mean(axis=0) > 0.5).any():
        raise InputError(
            f"most actions in {file} are far outside the environment's {space}; "
            "save them in its units"
        )
    return taken
