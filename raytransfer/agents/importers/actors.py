"""The deterministic actor in a user's torch module, such as those of CleanRL.

Such a module may have no `forward`, or one that gives a distribution's parameters. What it does
with those is found by calling its own sampling method with the noise taken out.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode

from raytransfer.agents.importers.copies import frozen_copy, is_close, is_same_function
from raytransfer.agents.importers.layers import Rescale
from raytransfer.errors import InputError
from raytransfer.tasks.actions import ActionSpace

SAMPLERS = ("get_action_and_value", "get_action")
# The submodules that give logits or mean actions.
HEADS = ("actor_mean", "actor", "fc_logits")
ADVICE = "give a module whose forward returns the actions or logits, or a function"


def read_module(
    module: nn.Module, observations: Tensor, space: ActionSpace, name: str
) -> tuple[nn.Module, bool]:
    """A copy of its actor, and whether that may give action values."""
    module = frozen_copy(module)
    sampler = next((each for each in SAMPLERS if hasattr(module, each)), None)
    output = _attempt(module, observations)
    # Of a DQN or a TD3 actor, forward is all there is.
    if not sampler and not isinstance(output, tuple | list | Distribution):
        has_head = isinstance(getattr(module, "actor_mean", getattr(module, "actor", 0)), nn.Module)
        if _has_forward(module) or not has_head:
            return module, True
    sampled = _without_noise(module, sampler, observations) if sampler else None
    for network in _candidates(module, None if sampled is None else sampler, output, observations):
        if not isinstance(outputs := _attempt(network, observations), Tensor):
            continue
        if sampled is None:
            is_squashed = isinstance(space, spaces.Box) and _is_like_sac(module, output)
            layers = next(_squashings(module, space)) if is_squashed else []
            return _joined(network, layers), network is module
        if not isinstance(space, spaces.Box):
            if is_close(outputs.argmax(dim=-1), sampled):
                return network, network is module
            continue
        for layers in ([], *_squashings(module, space)):
            actions = _attempt(nn.Sequential(*layers), outputs)
            if actions is not None and _same_within(space, actions, sampled):
                return _joined(network, layers), False
    if isinstance(output, Tensor):
        return module, True
    raise InputError(
        f"no deterministic actor was found in {name} that takes observations of shape "
        f"{tuple(observations.shape[1:])}; {ADVICE}"
    )


class FirstOutput(nn.Module):
    """Of a module that returns a distribution, or logits or means and then something else."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, observations: Tensor) -> Tensor:
        output = self.module(observations)
        output = output[0] if isinstance(output, tuple | list) else output
        if isinstance(output, Distribution):
            return getattr(output, "logits" if hasattr(output, "logits") else "mean")
        return output


class UpToHead(nn.Module):
    """Runs a module's sampling method until its head has answered, so that nothing is drawn."""

    def __init__(self, module: nn.Module, sampler: str, head: str) -> None:
        super().__init__()
        self.module, self.sampler = deepcopy(module), sampler
        setattr(self.module, head, _Stopping(getattr(self.module, head)))

    def forward(self, observations: Tensor) -> Tensor:
        try:
            getattr(self.module, self.sampler)(observations)
        except _Answer as answer:
            return answer.args[0]
        raise ValueError(f"{self.sampler} does not use the head")


class _Answer(Exception):
    pass


class _Stopping(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def __call__(self, *inputs: Tensor) -> Tensor:
        # Not `forward`: torch.export loses its place when an exception leaves that.
        raise _Answer(self.head(*inputs))


def _candidates(
    module: nn.Module, sampler: str | None, output: Any, observations: Tensor
) -> Iterator[nn.Module]:
    """Networks that may give its logits or mean actions, the likeliest first."""
    heads = [each for each in HEADS if isinstance(getattr(module, each, None), nn.Module)]
    if isinstance(output, Tensor) and not (sampler and "fc_logits" in heads):
        yield module
    if isinstance(output, tuple | list | Distribution) and not (sampler and heads):
        yield FirstOutput(module)
    for name in heads:
        head = getattr(module, name)
        whole = UpToHead(module, sampler, name) if sampler else head
        # The head is the whole actor, unless a trunk or a scaling comes before it.
        yield head if is_same_function(head, whole, observations) else whole
    if output is not None:
        yield FirstOutput(module)


def _squashings(module: Any, space: Any) -> Iterator[list[nn.Module]]:
    """The usual ways from a mean to an action, the likeliest first."""
    if hasattr(module, "action_scale"):
        yield [nn.Tanh(), Rescale(module.action_scale, getattr(module, "action_bias", 0))]
    if space.is_bounded():
        yield [nn.Tanh(), Rescale((space.high - space.low) / 2, (space.high + space.low) / 2)]
    yield [nn.Tanh()]


def _is_like_sac(module: nn.Module, output: Any) -> bool:
    """Whether it gives (mean, log_std), and not an action with its value."""
    if not isinstance(output, tuple | list) or len(output) != 2:
        return False
    if not all(isinstance(each, Tensor) for each in output) or output[0].shape != output[1].shape:
        return False
    names = [name for name, _ in module.named_children()]
    has_critic = any("critic" in name or "value" in name for name in names)
    return hasattr(module, "action_scale") or not has_critic


def _same_within(box: spaces.Box, actions: Tensor, expected: Tensor) -> bool:
    if actions.numel() != expected.numel() or actions[0].numel() != box.low.size:
        return False
    low, high = (torch.tensor(bound.ravel()).float() for bound in (box.low, box.high))
    found, wanted = (each.reshape(-1, len(low)).clamp(low, high) for each in (actions, expected))
    # Tighter than `is_close`, since tanh hardly changes the small means of a young actor.
    return torch.allclose(found, wanted, rtol=2e-6, atol=1e-7 * float(wanted.abs().max()))


def _joined(network: nn.Module, layers: list[nn.Module]) -> nn.Module:
    return nn.Sequential(network, *layers) if layers else network


def _has_forward(module: nn.Module) -> bool:
    return getattr(getattr(module, "forward", None), "__func__", None) is not nn.Module.forward


def _attempt(function: Callable[[Tensor], Any], inputs: Tensor) -> Any:
    """None if it fails. It is the user's code, which may raise anything."""
    with suppress(Exception), torch.random.fork_rng(devices=[]):
        return function(inputs.clone())
    return None


def _without_noise(module: nn.Module, sampler: str, observations: Tensor) -> Tensor | None:
    """The likeliest actions of its sampling method."""
    with _NoNoise():
        sampled = _attempt(getattr(module, sampler), observations)
    sampled = sampled[0] if isinstance(sampled, tuple | list) else sampled
    return sampled if isinstance(sampled, Tensor) else None


class _NoNoise(TorchFunctionMode):
    """Makes normal and categorical draws give their modes."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is torch.normal:
            return torch.zeros_like(result) + args[0]
        if function in (Tensor.normal_, torch.randn_like, torch.randn):
            return result.zero_()
        if function in (torch.multinomial, Tensor.multinomial):
            return args[0].argmax(dim=-1, keepdim=True)
        return result
