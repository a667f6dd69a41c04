"""An adapted agent as one file that runs without raytransfer."""

import logging
import warnings
from contextlib import redirect_stdout
from copy import deepcopy
from io import BytesIO, StringIO
from pathlib import PurePath

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from raytransfer.correspondence.adapted import AdaptedAgent
from raytransfer.errors import InputError
from raytransfer.tasks.observations import TaskSpaces
from raytransfer.tasks.spaces import leaves

SUFFIXES = (".onnx", ".pt2")


class RawPolicy(nn.Module):
    """From a tensor for each part of the observation space, to actions.

    Discrete actions are followed by their values.
    """

    def __init__(self, adapted: AdaptedAgent) -> None:
        super().__init__()
        adapted.check_stateless("export")
        self.spaces = adapted.spaces
        self.network = adapted.pair.for_export().adapted(deepcopy(adapted.agent))
        if isinstance(self.spaces.actions, gym.spaces.Box):
            self.to_env = _IntoBox(self.spaces.actions)

    def forward(self, *observations: Tensor) -> tuple[Tensor, ...]:
        outputs, space = self.network(_states(self.spaces, observations)), self.spaces.actions
        if isinstance(space, gym.spaces.Box):
            return (self.to_env(outputs),)
        return outputs.argmax(dim=1) + int(space.start), outputs


class _IntoBox(nn.Module):
    """`actions.to_env` for a Box, in operations that can be exported."""

    low: Tensor
    high: Tensor

    def __init__(self, space: gym.spaces.Box) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(space.low))
        self.register_buffer("high", torch.tensor(space.high))

    def forward(self, outputs: Tensor) -> Tensor:
        actions = outputs.reshape(-1, *self.low.shape)
        if not self.low.is_floating_point():
            return actions.round().clamp(self.low.float(), self.high.float()).to(self.low.dtype)
        return actions.to(self.low.dtype).clamp(self.low, self.high)


def exported(policy: nn.Module, space: gym.Space, file: str) -> bytes:
    """The content of `file`: `policy`, for batches of any size from `space`."""
    if (suffix := PurePath(file).suffix.lower()) not in SUFFIXES:
        raise InputError(f"{file} should end in {' or '.join(SUFFIXES)}")
    parts = deepcopy(leaves(space))
    example = tuple(torch.tensor(np.stack([part.sample() for _ in range(3)])) for part in parts)
    sizes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch")
    for tensor in example:
        sizes[tensor] = {0: batch}
    policy = policy.eval().requires_grad_(False)
    with warnings.catch_warnings(action="ignore"):
        shapes = sizes.dynamic_shapes(policy, example)
        try:
            program = torch.export.export(policy, example, dynamic_shapes=shapes)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"torch cannot trace the policy ({cause}); use wrap") from error
        if suffix == ".onnx":
            return _as_onnx(program, len(parts))
        # Stack traces would carry this machine's paths to whoever gets the file.
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)
        torch.export.save(program, content := BytesIO())
    return content.getvalue()


def _as_onnx(program: torch.export.ExportedProgram, inputs: int) -> bytes:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError("ONNX needs `pip install onnx onnxscript`; .pt2 needs nothing") from None
    names = ["observations"] if inputs == 1 else [f"observations_{n}" for n in range(inputs)]
    outputs = ["actions", "values"][: len(program.graph_signature.user_outputs)]
    # It lists every torchvision operator that it cannot find.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    with redirect_stdout(StringIO()):
        converted = torch.onnx.export(program, input_names=names, output_names=outputs)
    assert converted
    model = converted.model_proto
    for node in model.graph.node:
        # It holds stack traces too.
        del node.metadata_props[:]
    return model.SerializeToString()


def _states(spaces: TaskSpaces, observations: tuple[Tensor, ...]) -> Tensor:
    """`TaskSpaces.states`, in operations that can be exported."""
    layout = spaces.layout
    if layout.flattened:
        parts = map(_flat, leaves(spaces.observations), observations, strict=True)
        return torch.cat(list(parts), dim=1)[:, None]
    states = observations[0].float()
    if layout.pixels:
        low, high = layout.pixel_range
        states = ((states - low) * (255 / (high - low))).round().clamp(0, 255)
        states = (
            states.movedim(states.ndim - 1, states.ndim - 3) if layout.channels_last else states
        )
    return states.reshape(-1, *layout.state_shape)


def _flat(space: gym.Space, batch: Tensor) -> Tensor:
    if not isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        return batch.reshape(batch.shape[0], -1).float()
    counts = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec).tolist()
    columns = batch.reshape(batch.shape[0], -1).unbind(dim=1)
    one_hot = [
        column[:, None] == torch.arange(start, start + count)
        for column, start, count in zip(
            columns, np.ravel(space.start).tolist(), counts, strict=True
        )
    ]
    return torch.cat(one_hot, dim=1).float()
