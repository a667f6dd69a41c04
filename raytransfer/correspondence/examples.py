"""Frames that show a map at work."""

import numpy as np
import torch
from torch import Tensor

from raytransfer.correspondence.batches import gather
from raytransfer.correspondence.pair import Correspondence
from raytransfer.correspondence.problem import RandomPlay
from raytransfer.tasks.memory import Memory

SEARCHED_STATES = 400


def telling_state(memory: Memory) -> Tensor:
    """A batch of one state, in which something moves where little does, such as a ball."""
    states, _, next_states = gather(memory, np.linspace(0, len(memory) - 1, 20).astype(int))
    moves = (states != next_states)[:, -1].flatten(1).float()
    rarity = (moves / moves.sum(dim=0).clamp(min=1) ** 4).sum(dim=1)
    return states[rarity.argsort()[10]][None]


@torch.no_grad()
def example_frames(pair: Correspondence, random: RandomPlay) -> dict[str, np.ndarray]:
    """A `target` state, the same `mapped`, and the `source` state that is nearest to that."""
    target = telling_state(random.target)
    mapped = pair.to_source(target)[0].clamp(0, 255)
    rows = np.linspace(0, len(random.source) - 1, SEARCHED_STATES).astype(int)
    known = random.source.frames[random.source.states[rows]]
    nearest = np.argmin([np.square(state - mapped.numpy()).sum() for state in known])
    return {
        "target": target[0].byte().numpy(),
        "mapped": mapped.round().byte().numpy(),
        "source": known[nearest],
    }
