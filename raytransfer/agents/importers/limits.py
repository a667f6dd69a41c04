"""Bounds on what an agent from a file may allocate. The file may be someone else's."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from raytransfer.agents.importers import layers
from raytransfer.errors import InputError

# An Atari DQN's zip has 27 MB.
MAX_BYTES = 2**30
# Summed over the layers. A ResNet-50 computes about half as many for a frame of 224 x 224.
MAX_NUMBERS_PER_STATE = 2**26
# No setting makes these give more than their input and weights do, so they need no trial.
BOUNDED_LAYERS = (
    *(nn.Sequential, nn.Linear, nn.Flatten, nn.Unflatten, nn.ReLU, nn.Tanh, nn.LayerNorm),
    *(layers.ChannelsFirst, layers.ChannelsLast),
)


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


def check_forward(network: nn.Module, shape: Sequence[int], name: str) -> None:
    """Refuse a network that would compute huge tensors from observations of `shape`.

    It is tried on torch's meta device, where tensors have shapes and take no memory.
    """
    budget = _Budget(name)
    budget.left = MAX_NUMBERS_PER_STATE
    budget.spend(torch.empty(tuple(shape), device="meta"))
    if all(type(part) in BOUNDED_LAYERS for part in network.modules()):
        return
    tensors = [*network.parameters(), *network.buffers()]
    hollow = deepcopy(network, {id(tensor): tensor.detach().to("meta") for tensor in tensors})
    # Weights are transposed, and that counts as computing them.
    allowance = 4 * sum(tensor.numel() for tensor in tensors)
    for batch in (2, 2**16):
        budget.left = MAX_NUMBERS_PER_STATE * batch + allowance
        with torch.device("meta"), budget:
            hollow.eval()(torch.empty(batch, *shape))


class _Budget(TorchFunctionMode):
    left = 0

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # A graph that named another device would allocate for real.
        if kwargs and kwargs.get("device"):
            kwargs = kwargs | {"device": torch.device("meta")}
        result = function(*args, **(kwargs or {}))
        for each in result if isinstance(result, list | tuple) else [result]:
            if isinstance(each, Tensor):
                self.spend(each)
        return result

    def spend(self, tensor: Tensor) -> None:
        self.left -= tensor.numel()
        if self.left < 0:
            raise InputError(
                f"{self.name} is too large: it computes more than {MAX_NUMBERS_PER_STATE:,} "
                "numbers for each observation"
            )
