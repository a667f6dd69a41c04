"""The correspondence function: a generator each way."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import asdict
from typing import Any

from torch import nn

from raytransfer.catalogue import GENERATORS, OTHER_GENERATORS, find
from raytransfer.correspondence.actions.actuators import ActuatorMap
from raytransfer.correspondence.actions.correction import Corrected, Correction
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.delayed import Forecast, WithMemory
from raytransfer.correspondence.generators import Acting, Generator, Identity
from raytransfer.correspondence.vectors.model import VectorModel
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
        action_map: The fields of an `ActionMap` or an `ActuatorMap`, if actions have changed.
        correction: The arguments of a `Correction`, if actions also depend on the state.
        delay: The steps by which the target lags.
        model: With a delay, the arguments of the `VectorModel` that makes up for it.
    """

    def __init__(
        self,
        source_shape: Sequence[int],
        target_shape: Sequence[int],
        generator: str,
        size: str = "fast",
        stacked: bool = False,
        action_map: dict[str, Any] | None = None,
        correction: dict[str, Any] | None = None,
        delay: int = 0,
        model: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        shapes = {"source_shape": list(source_shape), "target_shape": list(target_shape)}
        self._arguments = shapes | {"generator": generator, "size": size, "stacked": stacked}
        self.action_map: ActionMap | ActuatorMap | None = None
        """Without one, actions stay as they are."""
        if action_map:
            self.action_map = (ActuatorMap if "matrix" in action_map else ActionMap)(**action_map)
        self.correction = Correction(**correction) if correction else None
        self.delay, self.model = delay, VectorModel(**model) if model else None
        kind = find_generator(generator, size)
        self.to_source, self.to_target = kind.both_ways(source_shape, target_shape, stacked)

    @property
    def arguments(self) -> dict[str, Any]:
        """Plain data that, with its weights, builds it again."""
        arguments = self._arguments | {"action_map": self.action_map and asdict(self.action_map)}
        if self.correction:
            arguments["correction"] = self.correction.arguments
        if self.model:
            arguments |= {"delay": self.delay, "model": self.model.arguments}
        return arguments

    @property
    def keeps_state(self) -> bool:
        """Whether its action depends on earlier steps too."""
        return self.delay > 0

    @property
    def changes_nothing(self) -> bool:
        return not (self.maps_states or self.action_map or self.correction or self.delay)

    @property
    def maps_states(self) -> bool:
        return not isinstance(self.to_source, Identity)

    @classmethod
    def unchanged(cls, state_shape: Sequence[int]) -> Correspondence:
        return cls(state_shape, state_shape, "identity").eval()

    @classmethod
    def between(
        cls, source: Memory, target: Memory, generator: str, size: str = "fast"
    ) -> Correspondence:
        """An untrained pair, calibrated to the backgrounds of two tasks' random play."""
        shapes = source.background.shape, target.background.shape
        pair = cls(*shapes, generator, size, source.stacked)
        pair.to_source.calibrate(target, source)
        pair.to_target.calibrate(source, target)
        return pair

    def for_play(self, source: Memory, target: Memory) -> Correspondence:
        """A copy on the CPU to act with, its background corrected on the two tasks' random play."""
        pair = deepcopy(self).cpu().eval()
        pair.to_source.settle_background(target, source)
        return pair

    def for_export(self) -> Correspondence:
        """A frozen copy on the CPU, whose `adapted` goes through `torch.export` and to ONNX."""
        return deepcopy(self).cpu().eval().requires_grad_(False)

    def with_actions(self, action_map: ActionMap | ActuatorMap | None) -> Correspondence:
        """The same generators, with another map of actions."""
        return self._with(action_map=action_map)

    def with_delay(self, delay: int, model: VectorModel) -> Correspondence:
        """`model` takes the target's actions."""
        return self._with(delay=delay, model=model)

    def with_correction(self, correction: Correction, model: VectorModel) -> Correspondence:
        """`model` is the one that it was learned in, and so the best to make up for a delay."""
        return self._with(correction=correction, model=model if self.delay else None)

    def acting(self, agent: nn.Module) -> nn.Module:
        """From source states to `agent`'s output for the target's actions."""
        policy = nn.Sequential(agent, self.action_map.module()) if self.action_map else agent
        return Corrected(policy, self.correction) if self.correction else policy

    def forecast(self) -> Forecast | None:
        """With a delay, a new one, which has seen no actions."""
        return Forecast(self.model, self.delay) if self.model else None

    def adapted(self, agent: nn.Module) -> nn.Module:
        """Eq. 9: a module from target states to preferences for its actions, or to Box actions."""
        if forecast := self.forecast():
            return WithMemory(Acting(self.to_source), forecast, self.acting(agent))
        return nn.Sequential(Acting(self.to_source), self.acting(agent))

    def _with(self, **parts: Any) -> Correspondence:
        pair = copy(self)
        # A shallow copy would share the table of submodules.
        pair._modules = dict(self._modules)
        for name, part in parts.items():
            setattr(pair, name, part)
        return pair
