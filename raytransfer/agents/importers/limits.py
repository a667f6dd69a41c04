"""Bounds on what an agent from a file may allocate. The file may be someone else's."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from raytransfer.agents.importers.blueprints import all_tensors
from raytransfer.errors import InputError

# An Atari DQN's zip has 27 MB.
MAX_BYTES = 2**30
# Summed over the layers. An Atari DQN computes about 100,000.
MAX_NUMBERS_PER_STATE = 2**26
# On a vector, none of these gives more numbers than it has weights, so they need no trial.
BOUNDED_LAYERS = (nn.Sequential, nn.Linear, nn.Flatten, nn.ReLU, nn.Tanh, nn.LayerNorm)


class TrialError(InputError):
    """A network failed on the meta device, so its sizes are unknown."""


def check_bytes(count: int, name: str, limit: int = MAX_BYTES) -> None:
    if count > limit:
        raise InputError(
            f"{name} is too large: it takes {count >> 20:,} MB, and the limit is {limit >> 20:,} MB"
        )


def check_archive(archive: ZipFile, name: str) -> None:
    """Before unpacking any of it."""
    entries = archive.infolist()
    check_bytes(sum(entry.file_size for entry in entries), name)
    # Python unpacks the other methods whole, whatever size the archive states.
    if any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for entry in entries):
        raise InputError(f"{name} was packed by a method other than deflate; zip it again")


def check_tensors(tensors: Iterable[Tensor], name: str) -> None:
    """A stored tensor can repeat one number any number of times."""
    check_bytes(sum(tensor.numel() * tensor.element_size() for tensor in tensors), name)


def check_forward(
    network: nn.Module, shape: Sequence[int], name: str, batches: Sequence[int] = (2, 2**16)
) -> None:
    """Refuse a network that would compute huge tensors from observations of `shape`.

    It is tried on torch's meta device, where tensors have shapes and take no memory.
    """
    if len(shape) == 1 and all(type(part) in BOUNDED_LAYERS for part in network.modules()):
        return
    tensors = all_tensors(network).values()
    # Weights are transposed, and that counts as computing them.
    allowance = 4 * sum(tensor.numel() for tensor in tensors)
    try:
        hollow = deepcopy(network, {id(tensor): tensor.detach().to("meta") for tensor in tensors})
        for batch in batches:
            with torch.device("meta"), _Budget(MAX_NUMBERS_PER_STATE * batch + allowance, name):
                hollow.eval()(torch.empty(batch, *shape))
    except InputError:
        raise
    except Exception as error:
        raise TrialError(f"{name} fails on observations of shape {(2, *shape)}: {error}") from error


class _Budget(TorchFunctionMode):
    """Counts the numbers in every tensor that torch returns."""

    def __init__(self, left: int, name: str) -> None:
        super().__init__()
        self.left, self.name = left, name

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        results = result if isinstance(result, list | tuple) else [result]
        self.left -= sum(each.numel() for each in results if isinstance(each, Tensor))
        if self.left < 0:
            raise InputError(
                f"{self.name} is too large: it computes more than {MAX_NUMBERS_PER_STATE:,} "
                "numbers for each observation"
            )
        return result
