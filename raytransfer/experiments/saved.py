"""Networks and memories, to and from a run folder."""

from typing import Any, TypeVar

from torch import nn

from raytransfer.agents.imported import ImportedQ
from raytransfer.agents.networks import QNetwork, load_arrays, to_arrays
from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.memory import Memory

M = TypeVar("M", bound=nn.Module)


def save_module(folder: RunFolder, name: str, module: Any) -> None:
    """`module.arguments` are saved too, and build it again."""
    folder.write_weights(name, to_arrays(module), module.arguments)


def load_module(folder: RunFolder, name: str, kind: type[M]) -> M:
    weights, arguments = folder.read_weights(name)
    try:
        module = kind(**arguments)
        load_arrays(module, weights)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{name} in {folder.path} is not a {kind.__name__}: {error}") from error
    return module.eval()


def load_q(folder: RunFolder, name: str = "q") -> QNetwork | ImportedQ:
    if "network" in folder.read_weights(name)[1]:
        return load_module(folder, name, ImportedQ)
    return load_module(folder, name, QNetwork)


def load_memory(folder: RunFolder, name: str) -> Memory:
    return Memory(**folder.read_arrays(name))
