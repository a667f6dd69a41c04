"""An agent that was trained elsewhere, as a function of our states, and how it is stored."""

from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from inspect import signature
from io import BytesIO
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.agents.agent import Agent, Stored
from raytransfer.agents.importers import blueprints, graphs, limits
from raytransfer.agents.importers.batches import sample_observations
from raytransfer.agents.importers.copies import freeze, frozen_copy
from raytransfer.agents.importers.functions import NumpyFunction
from raytransfer.catalogue import find
from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.actions import ActionSpace
from raytransfer.tasks.observations import Layout, TaskSpaces
from raytransfer.tasks.spaces import from_json, to_json

Form = tuple[dict[str, Tensor], dict[str, Any]]
"""One way to store a network: its tensors, and the plain data that goes with them."""


class ImportedAgent(Agent):
    """`network` takes float observations as the environment gives them, flattened unless a Box."""

    maker: str | None = None
    """The `module:callable` that returns the user's agent, if one does."""
    spaces: TaskSpaces | None = None
    """Of the task that it was imported for, to import what `maker` returns again."""
    wrappers: tuple[str, ...] = ()
    """Those that its files say it was trained with."""
    low: Tensor
    high: Tensor

    def __init__(
        self,
        network: nn.Module,
        layout: Layout,
        action_space: ActionSpace,
        gives_values: bool = True,
        differentiable: bool = True,
    ) -> None:
        super().__init__(layout.state_shape, action_space)
        self.network, self.layout = network, layout
        self.gives_values = gives_values and not self.continuous
        self.differentiable = differentiable
        if isinstance(action_space, gym.spaces.Box):
            for name, bound in (("low", action_space.low), ("high", action_space.high)):
                self.register_buffer(name, torch.tensor(bound.ravel()).float(), persistent=False)
        freeze(self)

    def forward(self, states: Tensor) -> Tensor:
        observations = self.layout.observations(states.float())
        # A copy, since a network may scale its input in place.
        outputs = self.network(observations.clone(memory_format=torch.contiguous_format))
        if self.continuous:
            return outputs.float().reshape(-1, self.low.shape[0]).clamp(self.low, self.high)
        # It may also squeeze a batch of one.
        return outputs if outputs.ndim == 2 else outputs[None]

    @property
    def storable(self) -> bool:
        return not isinstance(self._form, str)

    def stored(self) -> Stored:
        if isinstance(self._form, str):
            raise InputError(f"the agent cannot be stored: {self._form}")
        tensors, form = self._form
        arguments = {
            "state_shape": list(self.state_shape),
            "actions": self.actions,
            "gives_values": self.gives_values,
            "differentiable": self.differentiable,
            "layout": asdict(self.layout),
        }
        if isinstance(self.action_space, gym.spaces.Box):
            arguments["action_space"] = to_json(self.action_space)
        else:
            arguments["first_action"] = int(self.action_space.start)
        if self.wrappers:
            arguments["wrappers"] = list(self.wrappers)
        weights = {f"network.{key}": each.detach().cpu().numpy() for key, each in tensors.items()}
        return {key: each.copy() for key, each in weights.items()}, arguments | form

    @classmethod
    def restore(
        cls, weights: dict[str, np.ndarray], arguments: dict[str, Any], folder: RunFolder
    ) -> ImportedAgent:
        """The inverse of `stored`. Format 1 has no graphs, and only the spaces and the layout."""
        layout = Layout(**arguments["layout"])
        agent = cls(
            _restore_network(stored_tensors(weights), arguments, layout, folder),
            layout,
            stored_action_space(arguments),
            arguments.get("gives_values", True),
            arguments.get("differentiable", True),
        )
        agent.wrappers = tuple(map(str, arguments.get("wrappers", ())))
        if isinstance(arguments.get("network"), str):
            agent.maker = arguments["network"]
        return agent

    @cached_property
    def _form(self) -> Form | str:
        """The first form that holds the network, or why none does. The last two need its code."""
        if isinstance(self.network, NumpyFunction):
            return self._by_name() or "it is a function, and no module:callable names it"
        forms = [self._as_graph, self._as_blueprint]
        if blueprints.has_only_known_layers(self.network):
            forms.reverse()
        reasons = []
        for form in forms:
            try:
                return form()
            except (TypeError, InputError) as error:
                reasons.append(str(error))
        return self._by_name() or reasons[0]

    def _by_name(self) -> Form | None:
        if not self.maker:
            return None
        form: dict[str, Any] = {"network": self.maker}
        if self.spaces:
            form["spaces"] = self.spaces.to_json()
        return self.network.state_dict(), form

    def _as_blueprint(self) -> Form:
        blueprint = blueprints.describe(self.network)
        _check_blueprint_network(self.network, self.layout, "its network")
        return blueprints.all_tensors(self.network), {"network": blueprint}

    def _as_graph(self) -> Form:
        graph = self.network
        if not isinstance(graph, graphs.Graph):
            bounds = self.layout.pixel_range if self.layout.pixels else (-np.inf, np.inf)
            space = gym.spaces.Box(*bounds, self.layout.raw_shape)
            graph = graphs.trace(graph, sample_observations(self.layout, space))
            limits.check_forward(graph, self.layout.raw_shape, "its network")
        return graph.state_dict(), {"graph": {"steps": graph.steps, "output": graph.output}}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle refuses TorchScript, which has a format of its own."""
        state = super().__getstate__()
        if isinstance(self.network, torch.jit.ScriptModule):
            torch.jit._serialization.save(self.network, file := BytesIO())
            state["_modules"] = {"network": file}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(file := state["_modules"]["network"], BytesIO):
            state["_modules"] = {"network": torch.jit._serialization.load(BytesIO(file.getvalue()))}
        super().__setstate__(state)


def stored_tensors(weights: dict[str, np.ndarray]) -> dict[str, Tensor]:
    return {key.removeprefix("network."): torch.tensor(each) for key, each in weights.items()}


def stored_action_space(arguments: dict[str, Any]) -> ActionSpace:
    if "action_space" in arguments:
        return from_json(arguments["action_space"])
    return gym.spaces.Discrete(arguments["actions"], start=arguments.get("first_action", 0))


def is_callable(name: str) -> bool:
    """Whether `name` has the form `module:callable`."""
    module, colon, attribute = name.partition(":")
    return bool(colon) and all(map(str.isidentifier, f"{module}.{attribute}".split(".")))


def call(name: str) -> Any:
    """What the function `module:callable` returns. An agent that it names directly is kept."""
    maker: Callable[[], Any] = find("agent", name, {})
    if isinstance(maker, nn.Module) or not callable(maker) or _needs_arguments(maker):
        return maker
    try:
        return maker()
    except Exception as error:
        raise InputError(f"calling {name} raised {type(error).__name__}: {error}") from error


def _needs_arguments(function: Callable[..., Any]) -> bool:
    try:
        # Its annotations may name types that are imported only for a type checker.
        signature(function, annotation_format=Format.STRING).bind()
    except TypeError:
        return True
    # Some built-in functions have no signature.
    except ValueError:
        pass
    return False


def _restore_network(
    tensors: dict[str, Tensor], arguments: dict[str, Any], layout: Layout, folder: RunFolder
) -> nn.Module:
    name = f"the agent in {folder.path}"
    if "graph" in arguments:
        network: nn.Module = graphs.Graph(**arguments["graph"], tensors=tensors)
        limits.check_forward(network, layout.raw_shape, name)
    elif isinstance(arguments["network"], str):
        folder.trust.check_call(arguments["network"], folder.path)
        network = frozen_copy(call(arguments["network"]))
        network.load_state_dict(tensors)
    else:
        network = blueprints.build(arguments["network"], tensors, folder)
        _check_blueprint_network(network, layout, name)
    return network


def _check_blueprint_network(network: nn.Module, layout: Layout, name: str) -> None:
    # A class of the user's may look at its input's values, which the trial does not have.
    excused = () if blueprints.has_only_known_layers(network) else (limits.TrialError,)
    with suppress(*excused):
        limits.check_forward(network, layout.raw_shape, name, batches=[2])
