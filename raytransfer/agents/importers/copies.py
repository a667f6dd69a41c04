"""Our own copy of a user's network, so that theirs is never changed."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from raytransfer.errors import InputError


def frozen_copy(module: Any, without: tuple[str, ...] = ()) -> Any:
    """A float32 copy on the CPU, in evaluation mode. Attributes named in `without` become None."""
    if not isinstance(module, nn.Module):
        raise InputError(f"the agent is a {type(module).__name__}, not a torch.nn.Module")
    held = (getattr(part, name, None) for part in module.modules() for name in without)
    left_out = {id(each): None for each in held if each is not None}
    try:
        with torch.no_grad(), _DetachingCopies():
            copy = deepcopy(module, dict[int, Any](left_out))
        freeze(copy.cpu().float())
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"the agent's {type(module).__name__} cannot be copied: {error}"
        ) from error
    return copy


def is_same_function(plain: nn.Module, network: nn.Module, observations: Tensor) -> bool:
    """Whether a simpler network that was guessed gives what `network` does."""
    try:
        return is_close(plain(observations.clone()), network(observations.clone()))
    # A wrong guess may not even fit the observations.
    except RuntimeError, TypeError, ValueError, IndexError:
        return False


def is_close(found: Tensor, expected: Tensor) -> bool:
    """Up to rounding, in any shape."""
    if found.numel() != expected.numel():
        return False
    error = (found.flatten() - expected.flatten()).abs().max()
    return bool(error <= 1e-4 * expected.abs().max() + 1e-7)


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
