"""The correspondence function: a generator each way."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import asdict
from typing import Any

from torch import nn

from raytransfer.catalogue import GENERATORS, OTHER_GENERATORS, find
from raytransfer.correspondence.actions.map import ActionMap, MappedPreferences
from raytransfer.correspondence.generators import Acting, Generator, Identity
from raytransfer.errors import InputError
from raytransfer.tasks.memory import Memory


def find_generator(name: str, size: str) -> type[Generator]:
    """By its `name` in the catalogue at this `size`, or as `module:Class`."""
    table = OTHER_GENERATORS if name in OTHER_GENERATORS else GENERATORS[size]
    kind = find(f"{size}-size generator", name, table)
    if not (isinstance(kind, type) and issubclass(kind, Generator)):
        raise InputError(f"{name} is not a subclass of Generator")
    return kind


class Correspondence(nn.Module):
    """The pair of generators of eq. 3, and the action map.

    Args:
        source_shape: The shape of a source state.
        target_shape: The shape of a target state.
        generator: A name from the catalogue, or `module:Class`.
        size: `fast` or `paper`.
        stacked: Whether a state's planes are its last few frames, and not colours.
        action_map: The fields of an `ActionMap`, if actions do not keep their numbers.
    """

    def __init__(
        self,
        source_shape: Sequence[int],
        target_shape: Sequence[int],
        generator: str,
        size: str = "fast",
        stacked: bool = False,
        action_map: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        shapes = {"source_shape": list(source_shape), "target_shape": list(target_shape)}
        self._arguments = shapes | {"generator": generator, "size": size, "stacked": stacked}
        self.action_map = ActionMap(**action_map) if action_map else None
        """Without one, actions keep their numbers."""
        kind = find_generator(generator, size)
        self.to_source, self.to_target = kind.both_ways(source_shape, target_shape, stacked)

    @property
    def arguments(self) -> dict[str, Any]:
        """Plain data that, with its weights, builds it again."""
        return self._arguments | {"action_map": self.action_map and asdict(self.action_map)}

    @property
    def maps_states(self) -> bool:
        return not isinstance(self.to_source, Identity)

    @classmethod
    def unchanged(cls, state_shape: Sequence[int]) -> "Correspondence":
        return cls(state_shape, state_shape, "identity").eval()

    @classmethod
    def between(
        cls, source: Memory, target: Memory, generator: str, size: str = "fast"
    ) -> "Correspondence":
        """An untrained pair, calibrated to the backgrounds of two tasks' random play."""
        shapes = source.background.shape, target.background.shape
        pair = cls(*shapes, generator, size, source.stacked)
        pair.to_source.calibrate(target, source)
        pair.to_target.calibrate(source, target)
        return pair

    def for_play(self, source: Memory, target: Memory) -> "Correspondence":
        """A copy on the CPU to act with, its background corrected on the two tasks' random play."""
        pair = deepcopy(self).cpu().eval()
        pair.to_source.settle_background(target, source)
        return pair

    def for_export(self) -> "Correspondence":
        """A frozen copy on the CPU, whose `adapted` goes through `torch.export` and to ONNX."""
        return deepcopy(self).cpu().eval().requires_grad_(False)

    def with_actions(self, action_map: ActionMap | None) -> "Correspondence":
        """The same generators, with another map of actions."""
        pair = copy(self)
        pair.action_map = action_map
        return pair

    def adapted(self, agent: nn.Module) -> nn.Module:
        """Eq. 9: a module from target states to `agent`'s preferences for the target's actions."""
        actions = [MappedPreferences(self.action_map)] if self.action_map else []
        return nn.Sequential(Acting(self.to_source), agent, *actions)
