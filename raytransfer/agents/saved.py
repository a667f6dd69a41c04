"""Agents, other networks and memories, to and from a run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

from torch import nn

from raytransfer.agents.agent import Agent
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.importers.imported import (
    ImportedAgent,
    call,
    stored_action_space,
    stored_tensors,
)
from raytransfer.agents.importers.live import import_object
from raytransfer.agents.modules import load_arrays, to_arrays
from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.actions import ActionSpace
from raytransfer.tasks.memory import Memory
from raytransfer.tasks.observations import TaskSpaces

# What building a network raises when its file was damaged or edited.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def save_agent(folder: RunFolder, name: str, agent: Agent) -> None:
    """Write `agent` to `name`.safetensors. Raises InputError unless `agent.storable`."""
    folder.write_weights(name, *agent.stored())


def load_agent(folder: RunFolder, name: str = "q") -> Agent:
    """The agent in `name`.safetensors. Code that it names runs only if `folder.trust` allows."""
    weights, arguments = folder.read_weights(name)
    with _explained(folder, name, "an agent"):
        if "spaces" in arguments:
            return _made_again(weights, arguments, folder)
        if _is_imported(arguments):
            return ImportedAgent.restore(weights, arguments, folder)
        sizes = prod(arguments["state_shape"]), arguments["actions"]
        if max(sizes) > sum(array.size for array in weights.values()):
            raise ValueError("it has too few weights for its spaces")
        return _built(QNetwork, weights, arguments)


def agent_spaces(folder: RunFolder, name: str = "q") -> tuple[tuple[int, ...], int, bool]:
    """A stored agent's state shape, its number of actions or actuators, and if it was imported.

    Nothing is built, and no code that the folder names is imported.
    """
    _, arguments = folder.read_weights(name)
    with _explained(folder, name, "an agent"):
        state_shape = tuple(map(int, arguments["state_shape"]))
        return state_shape, int(arguments["actions"]), _is_imported(arguments)


def agent_action_space(folder: RunFolder, name: str = "q") -> ActionSpace:
    """A stored agent's, found as `agent_spaces` finds the rest."""
    _, arguments = folder.read_weights(name)
    with _explained(folder, name, "an agent"):
        return stored_action_space(arguments)


def save_module(folder: RunFolder, name: str, module: Any) -> None:
    """`module.arguments` are saved too, and build it again."""
    folder.write_weights(name, to_arrays(module), module.arguments)


def load_module[M: nn.Module](folder: RunFolder, name: str, kind: type[M]) -> M:
    weights, arguments = folder.read_weights(name)
    with _explained(folder, name, f"a {kind.__name__}"):
        return _built(kind, weights, arguments)


def load_memory(folder: RunFolder, name: str) -> Memory:
    return Memory(**folder.read_arrays(name))


def _made_again(weights: dict[str, Any], arguments: dict[str, Any], folder: RunFolder) -> Agent:
    """An agent that is stored as the name of the function that returns it."""
    maker = arguments["network"]
    folder.trust.check_call(maker, folder.path)
    agent = import_object(call(maker), TaskSpaces.from_json(arguments["spaces"]), maker)
    agent.network.load_state_dict(stored_tensors(weights))
    agent.maker = maker
    return agent


def _is_imported(arguments: dict[str, Any]) -> bool:
    return "layout" in arguments


def _built[M: nn.Module](kind: type[M], weights: dict[str, Any], arguments: dict[str, Any]) -> M:
    module = kind(**arguments)
    load_arrays(module, weights)
    return module.eval()


@contextmanager
def _explained(folder: RunFolder, name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MALFORMED as error:
        raise InputError(f"{name} in {folder.path} is not {kind}: {error}") from error
