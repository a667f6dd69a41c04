"""Our own copy of a user's network, so that theirs is never changed."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from raytransfer.errors import InputError


def frozen_copy(module: Any, without: tuple[str, ...] = ()) -> Any:
    """A float32 copy on the CPU, in evaluation mode. The attributes `without` become None."""
    if not isinstance(module, nn.Module):
        raise InputError(f"the agent is a {type(module).__name__}, not a torch.nn.Module")
    left_out = {id(getattr(module, name)): None for name in without if hasattr(module, name)}
    try:
        with torch.no_grad(), _DetachingCopies():
            copy = deepcopy(module, dict[int, Any](left_out))
        freeze(copy.cpu().float())
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"the agent's {type(module).__name__} cannot be copied: {error}"
        ) from error
    return copy


def freeze(module: nn.Module) -> None:
    module.eval()
    # TorchScript modules have no `requires_grad_` of their own.
    for parameter in module.parameters():
        parameter.requires_grad_(False).grad = None


class _DetachingCopies(TorchFunctionMode):
    """Modules keep results of their last training step, and torch refuses to copy those."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))
