"""The variant that rewires a task's actions."""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

from raytransfer.tasks.variants.parts import Change, Spaces, shuffled


def actions(
    spaces: Spaces, performs: NonNegativeInt | Annotated[list[NonNegativeInt], Field(min_length=1)]
) -> Change:
    """A list may leave actions out, or repeat them."""
    if isinstance(performs, int):
        return Change(actions=shuffled(spaces.actions, performs))
    if max(performs) >= spaces.actions:
        raise ValueError(f"the task's actions are 0 to {spaces.actions - 1}")
    return Change(actions=np.array(performs))
