"""A torch module as plain data, so that someone else's network is stored without a pickle."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from raytransfer.catalogue import find
from raytransfer.errors import InputError

Blueprint = dict[str, Any]
MODULE_ATTRIBUTES = set(vars(nn.Module()))


def describe(module: nn.Module) -> Blueprint:
    """Its class, settings, tensor shapes and children. Raises TypeError if it holds more."""
    kind = type(module)
    if "<locals>" in kind.__qualname__ or module._forward_hooks or module._forward_pre_hooks:
        raise TypeError(f"{kind.__name__} is a local class, or has hooks")
    own = {key: value for key, value in vars(module).items() if key not in MODULE_ATTRIBUTES}
    return {
        "class": f"{kind.__module__}:{kind.__qualname__}",
        "settings": {
            **{key: _plain(value) for key, value in own.items() if not isinstance(value, Tensor)},
            **{
                key: None
                for key, value in (module._parameters | module._buffers).items()
                if value is None
            },
        },
        "tensors": {
            name: [list(tensor.shape), str(tensor.dtype)] for name, tensor in _own_tensors(module)
        },
        "children": {
            name: None if child is None else describe(child)
            for name, child in module._modules.items()
        },
    }


def build(blueprint: Blueprint) -> nn.Module:
    """Its tensors are all buffers, and empty. No constructor is called."""
    kind = find("network class", blueprint["class"], {})
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise InputError(f"{blueprint['class']} is not a torch module")
    module = kind.__new__(kind)
    nn.Module.__init__(module)
    vars(module).update({key: _restored(value) for key, value in blueprint["settings"].items()})
    for name, (shape, dtype) in blueprint["tensors"].items():
        module._buffers[name] = torch.zeros(
            shape, dtype=getattr(torch, dtype.removeprefix("torch."))
        )
    for name, child in blueprint["children"].items():
        module._modules[name] = child and build(child)
    return module


def all_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The state of the module that `build` gives."""
    return {
        f"{path}.{name}".lstrip("."): tensor
        for path, part in module.named_modules(remove_duplicate=False)
        for name, tensor in _own_tensors(part)
    }


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    held = module._parameters | module._buffers | vars(module)
    return ((name, value) for name, value in held.items() if isinstance(value, Tensor))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if getattr(value, "shape", None) == ():
        return value.item()
    raise TypeError(f"it holds a {type(value).__name__}")


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(map(_restored, value["tuple"]))
    return list(map(_restored, value)) if isinstance(value, list) else value
