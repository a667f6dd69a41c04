"""Networks and memories, to and from a run folder."""

from typing import Any, TypeVar

from torch import nn

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.importers.imported import ImportedQ
from raytransfer.agents.modules import load_arrays, to_arrays
from raytransfer.errors import InputError
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.memory import Memory

M = TypeVar("M", bound=nn.Module)


def save_module(folder: RunFolder, name: str, module: Any) -> None:
    """`module.arguments` are saved too, and build it again."""
    folder.write_weights(name, to_arrays(module), module.arguments)


def load_module(folder: RunFolder, name: str, kind: type[M]) -> M:
    return _built(kind, *folder.read_weights(name), f"{name} in {folder.path}")


def load_q(folder: RunFolder, name: str = "q") -> QNetwork | ImportedQ:
    weights, arguments = folder.read_weights(name)
    kind: Any = ImportedQ if "network" in arguments else QNetwork
    return _built(kind, weights, arguments, f"{name} in {folder.path}")


def load_memory(folder: RunFolder, name: str) -> Memory:
    return Memory(**folder.read_arrays(name))


def _built(kind: type[M], weights: dict[str, Any], arguments: dict[str, Any], origin: str) -> M:
    try:
        module = kind(**arguments)
        load_arrays(module, weights)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{origin} is not a {kind.__name__}: {error}") from error
    return module.eval()
