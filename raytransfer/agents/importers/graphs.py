"""A network as the list of tensor operations that it does, so that it loads without its classes.

The list comes from `torch.export`, in its Core ATen operators. It is kept as JSON because
`torch.export.load` unpickles, and would run whatever a stranger's file told it to.
"""

import logging
import operator
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from functools import cache
from io import StringIO
from typing import Any

import torch
from torch import Tensor, nn

Step = dict[str, Any]
"""`name` is given the result of `operator` on `args` and `kwargs`."""

INPUT = "observations"
# For picking one of an operator's results, and for sizes that depend on the batch's.
PYTHON_OPERATORS = {name: getattr(operator, name) for name in ("getitem", "add", "mul", "floordiv")}
# These are in Core ATen, and read memory that nothing has written.
UNINITIALISED = ("empty", "empty_strided", "empty_permuted")
TORCH_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class Graph(nn.Module):
    """Does `steps` in order, on its input and `tensors`, and returns the value named `output`."""

    def __init__(self, steps: list[Step], output: str, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.steps, self.output = steps, output
        for name, tensor in sorted(tensors.items()):
            self.register_buffer(name, tensor)
        last_use: dict[str, int] = {}
        for place, step in enumerate(steps):
            _operator(step["operator"])
            last_use |= dict.fromkeys(_names([step["args"], *step["kwargs"].values()]), place)
        self._finished_with: list[list[str]] = [[] for _ in steps]
        for name, place in last_use.items():
            if name != output:
                self._finished_with[place].append(name)

    def forward(self, observations: Tensor) -> Tensor:
        values: dict[str, Any] = {**self._buffers, INPUT: observations}
        for step, finished in zip(self.steps, self._finished_with, strict=True):
            args = _decoded(step["args"], values)
            kwargs = {key: _decoded(each, values) for key, each in step["kwargs"].items()}
            if step["operator"] in PYTHON_OPERATORS:
                _check_sizes_grow(step["operator"], args)
            elif _takes_device(step["operator"]):
                kwargs["device"] = observations.device
            values[step["name"]] = _operator(step["operator"])(*args, **kwargs)
            for name in finished:
                del values[name]
        return values[self.output]


def trace(network: nn.Module, observations: Tensor) -> Graph:
    """`network` as a graph that gives the same on `observations`, a batch of two or more.

    Raises TypeError if it branches on its input, draws random numbers or keeps state.
    """
    reasons = []
    # The strict tracer is slower and follows less Python, but only it follows `len(batch)`.
    for strict in (False, True):
        try:
            return _traced(_OnACopy(network), observations, strict)
        # Tracing runs the user's code, which may raise anything.
        except Exception as error:
            reasons.append(str(error).strip().partition("\n")[0])
    raise TypeError(f"torch.export cannot follow it ({reasons[0]})")


def _traced(network: nn.Module, observations: Tensor, strict: bool) -> Graph:
    shapes = [{0: torch.export.Dim.DYNAMIC}]
    with _quiet():
        program = torch.export.export(
            network, (observations,), dynamic_shapes=shapes, strict=strict
        )
        graph = _from_program(program.run_decompositions())
    expected = network(observations).reshape(len(observations), -1)
    tolerance = 1e-4 * float(expected.abs().max())
    for count in (1, len(observations)):
        given = graph(observations[:count])
        torch.testing.assert_close(
            given.reshape(count, -1), expected[:count], rtol=0, atol=tolerance
        )
    return graph


class _OnACopy(nn.Module):
    """A network may scale its input in place, which a graph of pure operations cannot."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, observations: Tensor) -> Tensor:
        return self.network(observations.clone())


def _from_program(program: Any) -> Graph:
    *inner, last = program.graph.nodes
    if len(last.args[0]) != 1:
        raise TypeError("it changes its own state")
    held = program.state_dict | program.constants
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    names, tensors, steps = {}, {}, []
    for place, node in enumerate(inner):
        names[node] = f"v{place}"
        if not node.users:
            continue
        if node.op != "placeholder":
            steps.append(_step(node, names))
        elif targets[node.name] is None:
            names[node] = INPUT
        else:
            tensors[names[node]] = held[targets[node.name]].detach()
    return Graph(steps, names[last.args[0][0]], tensors)


def _step(node: Any, names: dict[Any, str]) -> Step:
    is_python = node.target in PYTHON_OPERATORS.values()
    return {
        "name": names[node],
        "operator": node.target.__name__ if is_python else str(node.target),
        "args": _encoded(node.args, names),
        "kwargs": {
            key: _encoded(each, names) for key, each in node.kwargs.items() if key != "device"
        },
    }


@cache
def _operator(name: str) -> Any:
    """Only pure functions of tensors are found."""
    if name in PYTHON_OPERATORS:
        return PYTHON_OPERATORS[name]
    # A view needs the strides that it was traced with, and those differ between devices.
    if name == "aten.view.default":
        return torch.ops.aten.reshape.default
    namespace, _, rest = name.partition(".")
    function, _, overload = rest.partition(".")
    found: Any = None
    if namespace == "aten":
        found = getattr(getattr(torch.ops.aten, function, None), overload, None)
    tags = set(getattr(found, "tags", ()))
    if (
        not tags & {torch.Tag.core, torch.Tag.pointwise, torch.Tag.reduction}
        or tags & {torch.Tag.nondeterministic_seeded, torch.Tag.data_dependent_output}
        or found._schema.is_mutable
        or function in UNINITIALISED
    ):
        raise ValueError(f"{name} is not a pure tensor operation")
    return found


@cache
def _takes_device(name: str) -> bool:
    return any(argument.name == "device" for argument in _operator(name)._schema.arguments)


def _check_sizes_grow(name: str, args: list[Any]) -> None:
    """Sizes may only grow with the batch, so that trying a large one bounds them all."""
    if name != "getitem" and not all(
        isinstance(each, torch.SymInt) or (isinstance(each, int) and 0 <= each < 2**63)
        for each in args
    ):
        raise ValueError(f"{name} takes only sizes")


def _encoded(value: Any, names: dict[Any, str]) -> Any:
    if isinstance(value, torch.fx.Node):
        return {"value": names[value]}
    if isinstance(value, list | tuple):
        return [_encoded(item, names) for item in value]
    if isinstance(value, TORCH_CONSTANTS):
        return {"constant": str(value).removeprefix("torch.")}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"it uses a {type(value).__name__}")


def _decoded(value: Any, values: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, values) for item in value]
    if not isinstance(value, dict):
        return value
    if "value" in value:
        return values[value["value"]]
    if not isinstance(constant := vars(torch).get(value["constant"]), TORCH_CONSTANTS):
        raise ValueError(f"{value['constant']} is not a dtype, a layout or a memory format")
    return constant


def _names(value: Any) -> list[str]:
    if isinstance(value, list):
        return [name for item in value for name in _names(item)]
    return [value["value"]] if isinstance(value, dict) and "value" in value else []


@contextmanager
def _quiet() -> Iterator[None]:
    """A failed export prints pages, though the network may still be stored another way."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(level)
