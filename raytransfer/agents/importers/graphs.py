"""A network as the list of tensor operations that it does, so that it loads without its classes.

The list comes from `torch.export`, in its Core ATen operators. It is kept as JSON because
`torch.export.load` unpickles, and would run whatever a stranger's file told it to.
"""

import logging
import operator
import warnings
from collections.abc import Callable, Iterator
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
        last_use = {}
        for place, step in enumerate(steps):
            _operator(step["operator"])
            last_use |= dict.fromkeys(_names([step["args"], *step["kwargs"].values()]), place)
        self._finished_with: list[list[str]] = [[] for _ in steps]
        for name, place in last_use.items():
            if name != output:
                self._finished_with[place].append(name)

    def forward(self, observations: Tensor) -> Tensor:
        values: dict[str, Any] = {**self._buffers, INPUT: observations}
        device = observations.device
        for step, finished in zip(self.steps, self._finished_with, strict=True):
            args = _decoded(step["args"], values, device)
            kwargs = {key: _decoded(each, values, device) for key, each in step["kwargs"].items()}
            if step["operator"] in PYTHON_OPERATORS:
                _check_sizes_grow(step["operator"], args)
            values[step["name"]] = _operator(step["operator"])(*args, **kwargs)
            for name in finished:
                del values[name]
        return values[self.output]


def trace(network: nn.Module, observations: Tensor) -> Graph:
    """`network` as a graph that gives the same on `observations`, a batch of two or more.

    Raises TypeError if it branches on its input, draws random numbers or keeps state.
    """
    try:
        with _quiet():
            # Sequential gives every network the same signature, and so its input the same name.
            program = torch.export.export(
                nn.Sequential(network), (observations,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]
            ).run_decompositions()
        graph = _from_program(program)
        expected = network(observations)
        tolerance = 1e-4 * float(expected.abs().max())
        for count in (1, len(observations)):
            given = graph(observations[:count])
            torch.testing.assert_close(given, expected[:count], rtol=0, atol=tolerance)
    # Tracing runs the user's code, which may raise anything.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise TypeError(f"torch.export cannot follow it ({reason})") from error
    return graph


def _from_program(program: Any) -> Graph:
    *inner, last = program.graph.nodes
    if len(last.args[0]) != 1:
        raise TypeError("it changes its own state or its input")
    held = program.state_dict | program.constants
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    names, tensors, steps = {}, {}, []
    for place, node in enumerate(inner):
        names[node] = f"v{place}"
        if not node.users:
            continue
        if node.op != "placeholder":
            kwargs = {key: _encoded(value, names) for key, value in node.kwargs.items()}
            is_aten = node.target not in PYTHON_OPERATORS.values()
            step = {"operator": str(node.target) if is_aten else node.target.__name__}
            steps.append(step | {"name": names[node], "args": _encoded(node.args, names)})
            steps[-1]["kwargs"] = kwargs
        elif targets[node.name] is None:
            names[node] = INPUT
        else:
            tensors[names[node]] = held[targets[node.name]].detach()
    return Graph(steps, names[last.args[0][0]], tensors)


@cache
def _operator(name: str) -> Callable[..., Any]:
    """Only pure functions of tensors are found."""
    if name in PYTHON_OPERATORS:
        return PYTHON_OPERATORS[name]
    namespace, _, rest = name.partition(".")
    function, _, overload = rest.partition(".")
    found: Any = None
    if namespace == "aten":
        found = getattr(getattr(torch.ops.aten, function, None), overload, None)
    tags = set(getattr(found, "tags", ()))
    if (
        not tags & {torch.Tag.core, torch.Tag.pointwise}
        or tags & {torch.Tag.nondeterministic_seeded, torch.Tag.data_dependent_output}
        or found._schema.is_mutable
        or function in UNINITIALISED
    ):
        raise ValueError(f"{name} is not a pure tensor operation")
    return found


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
    if isinstance(value, torch.device):
        return {"device": "input"}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"it uses a {type(value).__name__}")


def _decoded(value: Any, values: dict[str, Any], device: torch.device) -> Any:
    if isinstance(value, list):
        return [_decoded(item, values, device) for item in value]
    if not isinstance(value, dict):
        return value
    if "value" in value:
        return values[value["value"]]
    if "device" in value:
        return device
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
