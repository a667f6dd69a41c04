"""A torch module as plain data: each layer's class, settings and children.

It is quick to make and to build. It needs every class again on loading, so networks with classes
of their own are stored as graphs instead wherever they can be.
"""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from raytransfer.agents.importers import layers
from raytransfer.catalogue import find
from raytransfer.runs.folder import RunFolder

Blueprint = dict[str, Any]
MODULE_ATTRIBUTES = set(vars(nn.Module()))
# Stored under these names, which stay the same when a class moves.
LAYERS: dict[str, type[nn.Module]] = {
    name: kind
    for name, kind in (vars(nn.modules) | vars(layers)).items()
    if isinstance(kind, type) and issubclass(kind, nn.Module)
}
# Format 1 named every class by its path.
FORMAT_1_MODULES = ("torch.nn.modules.", "raytransfer.agents.imported:")


def has_only_known_layers(module: nn.Module) -> bool:
    return all(type(part) in LAYERS.values() for part in module.modules())


def describe(module: nn.Module) -> Blueprint:
    """Raises TypeError if `module` holds anything but tensors, children and plain settings."""
    kind = type(module)
    if "<locals>" in kind.__qualname__ or module._forward_hooks or module._forward_pre_hooks:
        raise TypeError(f"{kind.__name__} is a local class, or has hooks")
    settings = {key: value for key, value in _held(module).items() if not isinstance(value, Tensor)}
    return {
        "class": kind.__name__ if kind in LAYERS.values() else _path(kind),
        "settings": {key: _plain(value) for key, value in settings.items()},
        "tensors": [name for name, _ in _own_tensors(module)],
        "children": {
            name: None if child is None else describe(child)
            for name, child in module._modules.items()
        },
    }


def all_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The tensors that `build` needs."""
    return {
        f"{path}.{name}".lstrip("."): tensor
        for path, part in module.named_modules(remove_duplicate=False)
        for name, tensor in _own_tensors(part)
    }


def build(blueprint: Blueprint, tensors: dict[str, Tensor], folder: RunFolder) -> nn.Module:
    """The module that `folder` describes. No constructor is called, and no tensor allocated."""
    unused = dict(tensors)
    module = _build(blueprint, "", unused.pop, folder)
    if unused:
        raise ValueError(f"no layer uses {', '.join(unused)}")
    return module


def _build(
    blueprint: Blueprint, prefix: str, take: Callable[[str], Tensor], folder: RunFolder
) -> nn.Module:
    kind = _find_class(blueprint["class"], folder)
    module = object.__new__(kind)
    nn.Module.__init__(module)
    for key, value in blueprint["settings"].items():
        if key in MODULE_ATTRIBUTES or key.startswith("__"):
            raise ValueError(f"{key} is not a layer's setting")
        vars(module)[key] = _restored(value)
    for name in blueprint["tensors"]:
        module._buffers[name] = take(prefix + name)
    for name, child in blueprint["children"].items():
        module._modules[name] = child and _build(child, f"{prefix}{name}.", take, folder)
    return module


def _find_class(name: str, folder: RunFolder) -> type[nn.Module]:
    module, _, short = name.rpartition(":")
    if short in LAYERS and (not module or name.startswith(FORMAT_1_MODULES)):
        return LAYERS[short]
    folder.trust.check_import(name, folder.path)
    # Importing a package's __main__ runs a program, and some of torch's other modules run the
    # source text or the remote call that their settings name.
    if module.endswith(".__main__") or module.partition(".")[0] == "torch":
        folder.trust.check_call(name, folder.path)
    kind = find("network class", name, {})
    if not (isinstance(kind, type) and issubclass(kind, nn.Module) and _path(kind) == name):
        raise ValueError(f"{name} is not the class of a torch module")
    return kind


def _path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _held(module: nn.Module) -> dict[str, Any]:
    own = {key: value for key, value in vars(module).items() if key not in MODULE_ATTRIBUTES}
    return module._parameters | module._buffers | own


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    return ((name, value) for name, value in _held(module).items() if isinstance(value, Tensor))


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return value.item()
    raise TypeError(f"it holds a {type(value).__name__}")


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(map(_restored, value["tuple"]))
    return list(map(_restored, value)) if isinstance(value, list) else value
