"""Every generator gives the same values in torch, in an exported program and in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch

from raytransfer.agents.dqn.network import QNetwork
from raytransfer.catalogue import GENERATORS
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.pair import Correspondence

# Shapes of source and target states, and whether they are stacks.
STACKS = (4, 45, 37), (4, 33, 50), True
COLOUR = (3, 21, 30), (3, 33, 25), False
VECTORS = (1, 4), (1, 6), False
CASES = [(name, size, COLOUR) for size, table in GENERATORS.items() for name in table]
CASES += [("layered", "fast", STACKS), ("resnet_rotation", "fast", STACKS)]
CASES += [("vector", "fast", VECTORS), ("identity", "fast", (COLOUR[0], COLOUR[0], False))]


@torch.no_grad()
def scrambled(name, size, source, target, stacked):
    """A pair in which every part does something."""
    pair = Correspondence(source, target, name, size, stacked)
    for key, tensor in pair.state_dict().items():
        if key.endswith("hidden"):
            tensor[5:14] = True
        elif key.endswith("in_use"):
            tensor.fill_(11)
        elif key.endswith("grid"):
            tensor.mul_(1.1)
        elif tensor.is_floating_point() and size != "paper":
            tensor.add_(0.03 * torch.randn(tensor.shape))
    return pair


def exported(pair, source, target):
    """The adapted agent, and its program, for batches of any size."""
    agent = QNetwork(source, 3).eval().requires_grad_(False)
    pair = pair.with_actions(ActionMap([2, 0, 1, 1], [3]))
    program = torch.export.export(
        pair.for_export().adapted(agent),
        (255 * torch.rand(3, *target),),
        dynamic_shapes=[{0: torch.export.Dim("batch")}],
    )
    return pair.eval().adapted(agent).requires_grad_(False), program


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "size", "shapes"), CASES)
def test_exports_give_the_same_values(name, size, shapes):
    torch.manual_seed(0)
    source, target, _ = shapes
    module, program = exported(scrambled(name, size, *shapes), source, target)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = torch.onnx.export(program, input_names=["states"], dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(model.model_proto.SerializeToString(), options)
    for batch in (1, 5):
        states = 255 * torch.rand(batch, *target)
        expected = module(states)
        np.testing.assert_allclose(program.module()(states), expected, atol=1e-4)
        np.testing.assert_allclose(
            session.run(None, {"states": states.numpy()})[0], expected, atol=2e-4
        )
    assert expected.std(dim=0).min() > 2e-3


@pytest.mark.slow
def test_an_untrained_layered_map_exports_the_parts_that_it_skips_as_the_identity():
    source, target, stacked = STACKS
    module, program = exported(
        Correspondence(source, target, "layered", "fast", stacked), *STACKS[:2]
    )
    states = 255 * torch.rand(2, *target)
    torch.testing.assert_close(program.module()(states), module(states))
