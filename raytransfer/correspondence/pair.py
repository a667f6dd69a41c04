"""The correspondence function: a generator each way."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import nn

from raytransfer.catalogue import GENERATORS, find
from raytransfer.correspondence.actions.effects import Rewired, Wiring
from raytransfer.correspondence.frames.alignment import Alignment, invert
from raytransfer.correspondence.gan.rotation import STARTS, Rotation
from raytransfer.correspondence.generators import Acting, Generator
from raytransfer.tasks.memory import Memory


def find_generator(name: str, size: str) -> type[Generator]:
    return find(f"{size}-size generator", name, GENERATORS[size])


class Correspondence(nn.Module):
    """The pair of generators of eq. 3, and the map of actions."""

    def __init__(
        self,
        source_shape: Sequence[int],
        target_shape: Sequence[int],
        generator: str = "warp",
        size: str = "fast",
        stacked: bool = False,
        wiring: Sequence[list[int]] | None = None,
    ) -> None:
        super().__init__()
        shapes = {"source_shape": list(source_shape), "target_shape": list(target_shape)}
        self._arguments = shapes | {"generator": generator, "size": size, "stacked": stacked}
        self.wiring = Wiring(*wiring) if wiring else None
        """Without one, actions keep their numbers."""
        kind = find_generator(generator, size)
        self.to_source, self.to_target = kind.both_ways(source_shape, target_shape, stacked)
        for there, back in zip(_rotations(self.to_source), _rotations(self.to_target), strict=True):
            back.undo(there)

    @property
    def arguments(self) -> dict[str, Any]:
        return self._arguments | {"wiring": self.wiring}

    @classmethod
    def between(cls, source: Memory, target: Memory, generator: str, size: str) -> "Correspondence":
        shapes = source.background.shape, target.background.shape
        pair = cls(*shapes, generator, size, source.stacked)
        pair.to_source.calibrate(target, source)
        pair.to_target.calibrate(source, target)
        return pair

    @classmethod
    def starting_at(cls, alignment: Alignment, source: Memory, target: Memory) -> "Correspondence":
        pair = cls.between(source, target, "warp", "fast")
        theta, contrast = alignment.theta, torch.tensor(alignment.contrast)
        there, back = (theta, contrast), (invert(theta), 1 / contrast)
        for generator, values in ((pair.to_source, there), (pair.to_target, back)):
            weights = dict(zip(("theta", "contrast"), values, strict=True))
            generator.load_state_dict(weights, strict=False)
        pair.to_target.settle_background(source, target)
        return pair.for_play(source, target)

    def for_play(self, source: Memory, target: Memory) -> "Correspondence":
        """A copy on the CPU, with the background that suits its present map."""
        pair = deepcopy(self).cpu().eval()
        pair.to_source.settle_background(target, source)
        return pair

    @property
    def starts(self) -> int:
        return STARTS if _rotations(self) else 1

    def use_start(self, start: int) -> None:
        for rotation in _rotations(self):
            rotation.in_use.fill_(start)

    def target_q(self, source_q: nn.Module) -> nn.Module:
        """Eq. 9: the target's action values are the source's, at the corresponding pair."""
        rewired = [Rewired(self.wiring)] if self.wiring else []
        return nn.Sequential(Acting(self.to_source), source_q, *rewired)


def _rotations(network: nn.Module) -> list[Rotation]:
    return [layer for layer in network.modules() if isinstance(layer, Rotation)]
