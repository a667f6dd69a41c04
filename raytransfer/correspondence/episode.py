"""The frames of one episode, for a GIF."""

from collections import deque
from contextlib import closing

import numpy as np
from torch import nn

from raytransfer.agents.modules import as_policy
from raytransfer.config.schema import EvaluationConfig
from raytransfer.correspondence.pair import Correspondence
from raytransfer.errors import InputError
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import Rollout

LAST_STEPS = 200


def record_episode(
    task: Task, agent: nn.Module, pair: Correspondence, settings: EvaluationConfig, seed: int
) -> dict[str, np.ndarray]:
    """The episode's last steps: `frames`, `returns` so far and, with a map, `mapped` frames."""
    if not task.layout.pixels:
        raise InputError(f"{task} gives vectors, so it has no frames to record")
    policy = as_policy(pair.adapted(agent))
    steps: deque[tuple[np.ndarray, float]] = deque(maxlen=LAST_STEPS)
    total = 0.0
    with closing(Rollout(task, 1, seed)) as rollout:
        for _ in range(settings.max_steps):
            _, step = rollout.step(policy, settings.explore_prob)
            total += step.rewards[0]
            steps.append((step.next_states[0], total))
            if step.ended[0]:
                break
    states, returns = (np.stack(column) for column in zip(*steps, strict=True))
    episode = {"frames": _newest_in_grey(states, task.layout.colours), "returns": returns}
    if pair.maps_states:
        to_source = as_policy(pair.to_source)
        mapped = np.concatenate([to_source(state[None]) for state in states])
        episode["mapped"] = _newest_in_grey(mapped, task.layout.colours)
    return episode


def _newest_in_grey(states: np.ndarray, colours: int) -> np.ndarray:
    return states[:, -colours:].mean(axis=1).round().clip(0, 255).astype(np.uint8)
