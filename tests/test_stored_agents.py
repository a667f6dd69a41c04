"""Agents in a run folder: new ones, those of format 1, and those that a stranger wrote."""

import json
import sys
import tarfile
from copy import deepcopy

import cloudpickle
import numpy as np
import own_agents
import pytest
import torch
from conftest import TESTS, make_task
from torch import nn
from torch.nn import functional

import raytransfer as rt
from raytransfer.agents.importers.live import as_agent
from raytransfer.agents.modules import as_policy
from raytransfer.agents.saved import agent_spaces, load_agent, save_agent
from raytransfer.experiments.agent_files import import_agent
from raytransfer.runs.claims import claim
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.trust import Trust

FORMAT_1_AGENTS = ["own_class", "own_function", "stable_baselines", "rllib"]
SPACES = {"state_shape": [1, 4], "actions": 2, "layout": {"raw_shape": [4], "state_shape": [1, 4]}}


@pytest.fixture
def folder(tmp_path):
    with claim(tmp_path / "run", {"experiment": "source"}) as run:
        yield run


@pytest.fixture(scope="module")
def format_1(tmp_path_factory):
    path = tmp_path_factory.mktemp("format_1")
    with tarfile.open(TESTS / "format_1/runs.tar.xz") as archive:
        wanted = (each for each in archive if each.name.startswith(tuple(FORMAT_1_AGENTS)))
        archive.extractall(path, wanted, filter="data")
    return path


def trusting(folder):
    return RunFolder(folder.path, trust=Trust(everything=True))


def stored_text(folder):
    return json.dumps(folder.read_weights("q")[1])


def states_of(agent):
    return 20 * torch.rand(7, *agent.state_shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", FORMAT_1_AGENTS)
def test_a_format_1_agent_acts_as_it_did_and_is_stored_again_without_code(name, format_1, folder):
    old, acted = trusting(RunFolder(format_1 / name)), np.load(format_1 / f"{name}.npz")
    agent, observations = load_agent(old), acted["observations"]
    if name == "stable_baselines":
        observations = np.eye(16)[observations]
    save_agent(folder, "q", agent)
    for each in (agent, load_agent(folder)):
        values = as_policy(each)(agent.layout.states(observations))
        np.testing.assert_allclose(values, acted["values"], rtol=1e-5, atol=1e-6)
    assert ("raytransfer.agents.imported" in stored_text(old)) == (name == "rllib")
    assert not any(word in stored_text(folder) for word in ("raytransfer", "own_agents", "torch."))
    assert agent_spaces(old) == (agent.state_shape, agent.actions, True)


def test_a_format_1_agent_still_gets_float_frames_from_0_to_255(folder):
    layout = {"raw_shape": [1, 20, 20], "state_shape": [1, 20, 20], "pixel_range": [0.0, 255.0]}
    flatten = layer("torch.nn.modules.flatten:Flatten", start_dim=1, end_dim=-1)
    network = layer("torch.nn.modules.container:Sequential")
    network["children"] = {"0": layer("raytransfer.agents.imported:ChannelsLast"), "1": flatten}
    folder.write_weights("q", {}, {"actions": 400, "layout": layout, "network": network})
    states = states_of(agent := load_agent(folder))
    torch.testing.assert_close(agent(states), states.flatten(1))


def test_our_own_network_is_not_called_imported():
    from raytransfer.sources.library import find_source

    assert agent_spaces(find_source("pong")) == ((4, 84, 84), 6, False)


def residual_network():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.GELU())
            self.head = nn.Linear(3 * 8 * 8, 3)

        def forward(self, frames):
            maps = frames.div_(255).permute(0, 3, 1, 2)
            maps = functional.max_pool2d(maps + self.block(maps), 4)
            return self.head(functional.normalize(maps.reshape(len(maps), -1)))

    return Residual()


def plain_network():
    return nn.Sequential(nn.Flatten(), nn.Linear(32 * 32 * 3, 5), nn.ELU(), nn.Linear(5, 3))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "form"), [(residual_network, "graph"), (plain_network, "network")]
)
def test_a_loaded_agent_can_be_pickled_copied_differentiated_and_exported(make, form, folder):
    import onnxruntime

    original = as_agent(make(), make_task("toys:Catch-v0"))
    save_agent(folder, "q", original)
    assert form in folder.read_weights("q")[1]
    agent = deepcopy(cloudpickle.loads(cloudpickle.dumps(load_agent(folder))))
    states = states_of(agent).requires_grad_()
    gradients = [torch.autograd.grad(each(states).sum(), states) for each in (agent, original)]
    torch.testing.assert_close(*gradients)
    states, shapes = states.detach(), [{0: torch.export.Dim("batch")}]
    program = torch.export.export(agent, (states[:3],), dynamic_shapes=shapes)
    torch.testing.assert_close(program.module()(states), original(states))
    model = torch.onnx.export(agent, (states[:3],), dynamic_shapes=shapes, dynamo=True).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = session.run(None, {"states": states.numpy()})[0]
    np.testing.assert_allclose(found, original(states), atol=1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Cautious", "local_cautious", "scripted"])
def test_a_network_that_cannot_be_traced_is_stored_by_its_name(name, folder):
    save_agent(folder, "q", import_agent(f"own_agents:{name}", make_task("CartPole-v1"), False))
    agent = deepcopy(cloudpickle.loads(cloudpickle.dumps(load_agent(trusting(folder)))))
    states = states_of(agent)
    torch.testing.assert_close(agent(states), getattr(own_agents, name)()(states[:, 0]))
    assert f"own_agents:{name}" in stored_text(folder)


def test_the_annotations_of_an_agents_function_are_not_evaluated():
    assert import_agent("own_agents:annotated", make_task("CartPole-v1"), False).actions == 2


def test_a_function_is_not_stored(folder):
    agent = as_agent(lambda batch: (batch[:, 2] > 0).astype(int), make_task("CartPole-v1"))
    with pytest.raises(rt.InputError, match="cannot be stored: it is a function"):
        save_agent(folder, "q", agent)


def layer(name, **settings):
    return {"class": name, "settings": settings, "tensors": [], "children": {}}


def graph(operator, *args, **kwargs):
    step = {"name": "v", "operator": operator, "args": list(args), "kwargs": kwargs}
    return {"graph": {"steps": [step], "output": "v"}}


MARKER = """
import pathlib, torch
pathlib.Path(__file__).with_name("IMPORTED").touch()
class Network(torch.nn.Module):
    def forward(self, x):
        return x[:, :2]
"""


@pytest.mark.parametrize("network", ["marker:Network", layer("marker:Network")])
def test_a_folders_code_runs_only_when_it_is_allowed(network, folder, monkeypatch):
    (folder.path / "marker.py").write_text(MARKER)
    monkeypatch.syspath_prepend(folder.path)
    folder.write_weights("q", {}, SPACES | {"network": network})
    assert agent_spaces(folder) == ((1, 4), 2, True)
    with pytest.raises(rt.InputError, match="--allow-code"):
        load_agent(folder)
    assert not (folder.path / "IMPORTED").exists()
    assert load_agent(trusting(folder))(torch.ones(3, 1, 4)).shape == (3, 2)
    del sys.modules["marker"]


INPUT = {"value": "observations"}


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"network": layer("os:getcwd")}, "not the class of a torch module"),
        ({"network": layer("unittest.__main__:main")}, "--allow-code"),
        ({"network": layer("torch.fx.graph_module:GraphModule")}, "--allow-code"),
        ({"network": layer("ReLU", _forward_hooks=1)}, "not a layer's setting"),
        ({"network": layer("Linear") | {"tensors": {"weight": [[10**6] * 2, "f"]}}}, "weight"),
        ({"network": layer("ZeroPad1d", padding=[0, 10**10], value=0)}, "too large"),
        (graph("aten.from_file.default", "nowhere"), "not a pure tensor operation"),
        (graph("aten.relu_.default", INPUT), "not a pure tensor operation"),
        (graph("aten.empty.memory_format", [2, 2]), "not a pure tensor operation"),
        (graph("os.getcwd"), "not a pure tensor operation"),
        (graph("aten.full.default", [2], 0, dtype={"constant": "load"}), "not a dtype"),
        (graph("aten.full.default", [10**6, 10**6], 0, device="cpu"), "too large"),
        (graph("aten.repeat.default", INPUT, [1, 10**10]), "too large"),
        (graph("mul", "text", 10**12), "takes only sizes"),
    ],
)
def test_a_strangers_network_calls_nothing_and_allocates_nothing(form, message, folder):
    folder.write_weights("q", {}, SPACES | form)
    with pytest.raises(rt.InputError, match=message):
        load_agent(folder)


def test_stored_weights_that_no_layer_uses_are_refused(folder):
    folder.write_weights("q", {"network.extra": np.ones(2)}, SPACES | {"network": layer("Tanh")})
    with pytest.raises(rt.InputError, match="no layer uses extra"):
        load_agent(folder)


def test_a_network_of_ours_with_huge_spaces_is_not_built(folder):
    folder.write_weights("q", {"x": np.ones(9)}, {"state_shape": [1, 10**10], "actions": 2})
    with pytest.raises(rt.InputError, match="too few weights"):
        load_agent(folder)
