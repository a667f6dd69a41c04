"""Runs that release 0.4.0 stored. `format_1/make.py` made them, and recorded how they acted."""

import json
import tarfile

import gymnasium as gym
import numpy as np
import pytest
from conftest import TESTS

import raytransfer as rt
from raytransfer.analysis.findings import verdict

slow = pytest.mark.slow
SOURCES = ["source", "own_class", "own_function", "stable_baselines", "rllib"]
FINISHED = [*SOURCES, "vectors", "frames", "warp", "choice", "finetune", "sweep", "match"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with tarfile.open(TESTS / "format_1/runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def beside_the_runs(stored, monkeypatch):
    monkeypatch.chdir(stored)


@pytest.mark.parametrize("name", FINISHED)
def test_it_opens_and_acts_as_it_did(name, stored):
    run, before = rt.load_run(name, allow_code=name == "own_function"), np.load(f"{name}.npz")
    assert run.summary == json.loads((stored / name / "summary.json").read_text())
    assert len(run.trials())
    values = run.policy()(before["observations"])
    np.testing.assert_allclose(values, before["values"], rtol=1e-4, atol=1e-4)
    assert run.act(before["observations"]).tolist() == values.argmax(axis=1).tolist()
    assert run.evaluate().mean == pytest.approx(before["score"], abs=0.2)


@pytest.mark.parametrize(
    "name", [each if each == "frames" else pytest.param(each, marks=slow) for each in FINISHED]
)
def test_it_reports_its_own_score(name):
    run = rt.load_run(name)
    page = run.report().read_text()
    assert "data:image/png" in page
    assert name == "match" or f"{run.summary['score']:+.1f}"[:-1] in page


def test_a_map_that_did_harm_is_now_called_harmful(stored):
    summary = rt.load_run("vectors").summary | {"no_transfer_score_returns": [500.0] * 4}
    summary |= {"score": 200.0, "score_returns": [190.0, 210.0] * 2}
    assert verdict(summary)[0].startswith("Use the unchanged agent")


@pytest.mark.parametrize(("name", "source"), [("vectors", "own_class"), ("frames", "source")])
def test_its_source_agent_plays_the_wrapped_target(name, source):
    run, agent = rt.load_run(name), rt.load_run(source)
    target = run.config["target"]
    env = rt.Disguise(
        gym.make(target["env"]), **{k: v for x in target["variants"] for k, v in x.items()}
    )
    wrapped, (observation, _) = run.wrap(env), env.reset(seed=0)
    assert wrapped.observation_space == gym.make(target["env"]).observation_space
    chosen = agent.act([wrapped.observation(observation)])[0]
    assert wrapped.action(chosen) == run.act([observation])[0]


@slow
def test_tunes_records_still_open():
    run = rt.load_run("sweep")
    scores = run.result_grid().get_dataframe().sort_values("config/trial")["score"]
    assert scores.tolist() == run.trials()["score"].tolist()


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("unfinished_source", ["q.safetensors", "memory.npz"]),
        ("unfinished_vectors", ["target_memory.npz", "start.safetensors", "trained.safetensors"]),
        pytest.param("unfinished_frames", ["target_memory.npz", "start.safetensors"], marks=slow),
    ],
)
def test_an_unfinished_one_carries_on_from_its_finished_stages(name, kept, stored, ray_running):
    written = [(stored / name / file).stat().st_mtime_ns for file in kept]
    assert "Unfinished" in verdict(rt.load_run(name).summary)[0]
    summary = rt.run(f"{name}/config.yaml", out=name, quiet=True).summary
    assert [(stored / name / file).stat().st_mtime_ns for file in kept] == written
    assert summary["finished"]
    assert summary["score"] >= summary.get("no_transfer_score", 500)
    assert summary.get("target_steps", 0) <= 2000
    assert name != "unfinished_frames" or summary["score"] == 1


def test_a_stored_source_serves_a_new_transfer():
    result = rt.adapt(
        "own_class", None, "changed:Mixed-v0", 3000, episodes=2, quiet=True, updates=0
    )
    assert result.summary["score"] == 500


def test_a_finished_one_is_still_the_run_of_its_config():
    for name in ("source", "vectors", "warp", "choice", "finetune", "sweep", "match"):
        before = rt.load_run(name).summary
        assert rt.run(f"{name}/config.yaml", out=name).summary == before
