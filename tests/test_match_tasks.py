"""Matching on other people's environments, and acting with what a match run saved."""

import json
import sys

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import make_task
from match_toys import SPACES
from test_matching import prepared

import raytransfer as rt
from raytransfer.experiments.match.replay import MatchReplay
from raytransfer.matching.cases import Case, run_cases, train_sources
from raytransfer.matching.features import Basis
from raytransfer.matching.library import Library
from raytransfer.runs.folder import FORMAT, RunFolder

CHAIN = {"env": "match_toys:Chain-v0"}
SMALL = {"experiment": "match", "episodes": 30, "source_training": {"steps": 400}}


@pytest.mark.parametrize("role", ["source", "target"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"reward": "nan"}, "a reward is nan"),
        ({"reward": "-inf"}, "a reward is -inf"),
        ({"state": -1}, "outside Discrete"),
        ({"state": 6}, "outside Discrete"),
        ({"state": 2.5}, "outside Discrete"),
        ({"state": "nan"}, "outside Discrete"),
        ({"state": [1, 2]}, "outside Discrete"),
        ({"state": ["nan"], "box": True}, "holds NaN"),
        ({"state": [1, 2], "box": True}, "has 2 numbers"),
    ],
)
def test_bad_steps_name_the_task_and_the_cause(role, fault, message):
    sound = CHAIN | {"env_kwargs": {"box": "box" in fault}}
    plan = rt.check(SMALL | {"source": sound, "target": sound, role: CHAIN | {"env_kwargs": fault}})
    with pytest.raises(rt.InputError, match=rf"Chain-v0 \(.*(reward|state)=.*\): .*{message}"):
        library = train_sources((plan.config, plan.basis, 2), list(plan.to_train.values()))
        run_cases((plan.config, library, plan.targets, ()), [(0, Case(0, "greedy", 0, 0))])


def test_global_generators_follow_the_seed_and_are_left_as_they_were():
    slippery = CHAIN | {"env_kwargs": {"slip": 0.3}}
    results = []
    for outside_seed in (1, 2):
        np.random.seed(outside_seed)
        run, library = prepared(SMALL | {"source": slippery, "target": slippery})
        results.append((library.weights, run("auto"), run("lsm")))
        assert np.random.rand() == np.random.RandomState(outside_seed).rand()
    np.testing.assert_equal(*results)
    assert run("lsm", seed=1)["mean_return"] != run("lsm")["mean_return"]


def test_auto_gains_on_a_gymnasium_task():
    cliff = {"env": "CliffWalking-v1"}
    config = {"source": cliff, "target": cliff, "source_training": {"steps": 6000}}
    run, _ = prepared(SMALL | config | {"evaluation": {"episodes": 2}})
    auto = run("auto")
    assert auto["mean_return"] > run("greedy")["mean_return"] + 20
    assert auto["score"] == -13


def saved_run(path, task, weights, basis):
    config = {"experiment": "match", "learner": {"max_steps": 100}}
    (path / "run.json").write_text(json.dumps({"format": FORMAT, "config": config}))
    folder = RunFolder(path)
    folder.update_summary({"best_task": task})
    folder.write_arrays("policy", Library(weights[None], np.array(["t"]), basis).arrays())
    return folder


def test_a_saved_policy_acts_as_it_scored_where_actions_do_not_start_at_0(tmp_path):
    plan = rt.check(SMALL | {"source": CHAIN, "target": CHAIN})
    library = train_sources((plan.config, plan.basis, 2), plan.targets)
    _, trial = run_cases((plan.config, library, plan.targets, ()), [(0, Case(0, "greedy", 0, 0))])
    folder = saved_run(tmp_path, CHAIN, trial["weights"][0], plan.basis)
    assert MatchReplay(folder).act(range(5)).tolist() == [0] * 5
    assert MatchReplay(folder).evaluate(3, 0, None, None).mean == trial["score"][0] == -5
    for batch in ([-1], [6], [0.5], [[1, 2]], 3):
        with pytest.raises(rt.InputError, match=r"Discrete\(6\)"):
            MatchReplay(folder).act(batch)


def noise_policy(path, name):
    """A saved run with random weights, 50 observations, and the same as the export's inputs."""
    task = {"env": "match_toys:Noise-v0", "env_kwargs": {"space": name}}
    basis = Basis.for_env(make_task(**task).make_env())
    weights = np.random.default_rng(0).normal(size=(3, basis.features)).astype(np.float32)
    SPACES[name].seed(0)
    observations = [SPACES[name].sample() for _ in range(50)]
    columns = zip(*map(parts, observations), strict=True)
    inputs = [torch.tensor(np.array(column)) for column in columns]
    return saved_run(path, task, weights, basis), observations, tuple(inputs)


def parts(observation):
    if not isinstance(observation, dict | tuple):
        return [observation]
    inner = observation.values() if isinstance(observation, dict) else observation
    return [part for each in inner for part in parts(each)]


@pytest.mark.parametrize("name", SPACES)
def test_the_exportable_module_acts_as_the_saved_policy(tmp_path, name):
    folder, observations, inputs = noise_policy(tmp_path, name)
    module, space = MatchReplay(folder).exportable()
    actions, values = module(*inputs)
    assert space == SPACES[name]
    np.testing.assert_allclose(values, MatchReplay(folder).policy()(observations), atol=1e-3)
    assert actions.tolist() == MatchReplay(folder).act(observations).tolist()
    assert set(actions.tolist()) <= {10, 11, 12}


def test_a_dict_of_batches_is_a_batch(tmp_path):
    folder, observations, _ = noise_policy(tmp_path, "nested")
    space = SPACES["nested"]
    empty = gym.vector.utils.create_empty_array(space, len(observations))
    batch = gym.vector.utils.concatenate(space, observations, empty)
    assert MatchReplay(folder).act(batch).tolist() == MatchReplay(folder).act(observations).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shifted", "multi", "nested"])
def test_torch_export_and_onnx_take_any_batch(tmp_path, name):
    folder, observations, inputs = noise_policy(tmp_path, name)
    expected = MatchReplay(folder).act(observations).tolist()
    shapes = (tuple({0: torch.export.Dim("batch")} for _ in inputs),)
    example = tuple(each[:2] for each in inputs)
    program = torch.export.export(
        MatchReplay(folder).exportable()[0], example, dynamic_shapes=shapes
    )
    assert program.module()(*inputs)[0].tolist() == expected
    torch.onnx.export(program, f=tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
    assert session.run(None, feed)[0].tolist() == expected


def test_code_that_came_with_a_run_is_not_run(tmp_path, monkeypatch):
    (tmp_path / "stowaway.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    library = Library(np.ones((1, 2, 6), np.float32), np.array(["a"]), Basis.table(6))
    folder = saved_run(tmp_path, {"env": "stowaway:Chain-v0"}, library.weights[0], library.basis)
    with pytest.raises(rt.InputError, match="asks to import stowaway"):
        MatchReplay(folder)
    folder.write_arrays("library", library.arrays())
    assert rt.check(SMALL | {"source": str(tmp_path), "target": CHAIN}).sources == 1
    assert "stowaway" not in sys.modules
