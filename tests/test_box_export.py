"""Acting with, and exporting, an agent with Box actions."""

from io import BytesIO

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import raytransfer as rt
from raytransfer.agents.agent import Agent
from raytransfer.correspondence.adapted import AdaptedAgent
from raytransfer.correspondence.export import RawPolicy, exported
from raytransfer.correspondence.pair import Correspondence
from raytransfer.tasks.observations import Layout, TaskSpaces

OBSERVATIONS = Dict(a=Box(-9, 9, (1,)), b=Box(-9, 9, (3,)))
BATCH = {"a": np.float32([[0.1], [-4]]), "b": np.float32([[0.8, 3, -0.1], [4, 0, 0.3]])}
HALF_OPEN = Box(np.float32([-1, -np.inf, 0, 0]), np.float32([1, np.inf, 1, np.inf]))


class Doubling(Agent):
    def forward(self, states):
        return 2 * states[:, 0]


def adapted(actions, pair=None):
    spaces = TaskSpaces(OBSERVATIONS, actions, Layout.of(OBSERVATIONS))
    return AdaptedAgent(Doubling((1, 4), actions), pair or Correspondence.unchanged((1, 4)), spaces)


@pytest.mark.parametrize("suffix", [".pt2", pytest.param(".onnx", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        (HALF_OPEN, [[0.2, 1.6, 1, 0], [-1, 8, 0, 0.6]]),
        (Box(-0.1, 0.7, (2, 2), np.float64), [[[0.2, 0.7], [0.7, -0.1]], [[-0.1, 0.7], [0, 0.6]]]),
        (Box(-3, 3, (4,), np.int64), [[0, 2, 3, 0], [-3, 3, 0, 1]]),
    ],
)
def test_act_and_exports_give_actions_that_the_target_accepts(actions, expected, suffix):
    agent = adapted(actions)
    content = exported(RawPolicy(agent), OBSERVATIONS, f"policy{suffix}")
    if suffix == ".onnx":
        inputs = {"observations_0": BATCH["a"], "observations_1": BATCH["b"]}
        (outputs,) = onnxruntime.InferenceSession(content).run(["actions"], inputs)
    else:
        program = torch.export.load(BytesIO(content)).module()
        outputs = program(*map(torch.tensor, BATCH.values()))[0].numpy()
    for batch in (agent.act(BATCH), outputs):
        np.testing.assert_allclose(batch, expected, rtol=1e-6)
        assert all(action in actions for action in batch)


def test_box_actions_have_no_values():
    with pytest.raises(rt.InputError, match="Box actions do not have; use act"):
        adapted(HALF_OPEN).values(BATCH)


def test_a_map_that_keeps_state_is_left_to_wrap():
    class Remembering(Correspondence):
        keeps_state = True

    agent = adapted(Discrete(4), Remembering.unchanged((1, 4)))
    for use in (agent.act, agent.values, lambda _: RawPolicy(agent)):
        with pytest.raises(rt.InputError, match=r"keeps state.*wrap"):
            use(BATCH)


def test_match_needs_discrete_actions():
    tasks = {"source": [{"env": "Pendulum-v1"}], "target": [{"env": "Pendulum-v1"}]}
    with pytest.raises(rt.InputError, match=r"Pendulum-v1 has actions Box.*Discrete"):
        rt.check({"experiment": "match", **tasks})
