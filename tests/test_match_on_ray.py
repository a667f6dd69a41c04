import os

import numpy as np
import pandas as pd
import pytest

import raytransfer as rt
from raytransfer.catalogue import METHODS
from raytransfer.matching.auto_settings import AutoSettings
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.maze import Maze

pytestmark = pytest.mark.usefixtures("ray_running")
MAZE = "raytransfer.envs:Maze-v0"
FAMILY = {"env": MAZE, "vary": {"goal": [1, 2, 3], "moved_seed": {"low": 0, "high": 9999}}}
CONFIG = {
    "experiment": "match",
    "source": FAMILY,
    "target": {"name": "$NA<b>", "env": MAZE},
    "methods": list(METHODS),
    "explore_prob": [0.1, 0.3],
    "seeds": 2,
    "episodes": 200,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rt.run(CONFIG, out=tmp_path_factory.mktemp("match"))


def test_a_row_for_each_method_setting_and_seed(run):
    trials = run.trials()
    assert len(trials) == len(trials.groupby(["method", "explore_prob", "seed"])) == 2 * (8 * 2 + 2)
    assert set(trials.query("method == 'greedy'")["explore_prob"]) == {0}
    assert set(trials["learner.discount"]) == {0.99}
    assert trials.query("method == 'lsm'")["source"].str.contains("goal=").all()


def test_the_best_trials_policy_reaches_the_goal(run):
    env, policy = Maze(), run.policy()
    cell, done = env.reset()[0], False
    for _ in range(40):
        if not done:
            cell, _, done, *_ = env.step(policy([cell])[0].argmax())
    assert cell == 99
    assert run.evaluate().mean == pytest.approx(run.summary["score"])


def test_the_settings_are_saved_with_the_run(run):
    assert AutoSettings(**run.read_json("settings")["auto"]) == AutoSettings()


@pytest.mark.slow
@pytest.mark.parametrize("role", ["source", "target"])
def test_a_nan_reward_in_a_worker_ends_the_run_with_its_cause(role, tmp_path):
    chain = {"env": "match_toys:Chain-v0"}
    config = CONFIG | {"source": chain, "target": chain, "methods": "greedy", "seeds": 1}
    config |= {role: chain | {"env_kwargs": {"reward": "nan"}}, "source_training": {"steps": 500}}
    with pytest.raises(rt.InputError, match=r"Chain-v0 \(reward=nan\): a reward is nan"):
        rt.run(config, out=tmp_path)


def test_the_report_has_its_figures_and_names_stay_text(run):
    page = run.report().read_text()
    assert page.count("data:image/png") == 4
    assert "$NA&lt;b&gt;: auto at 0.1 gains" in page


@pytest.mark.slow
def test_a_stopped_run_carries_on_to_the_same_result(run, tmp_path, monkeypatch):
    add_part = RunFolder.add_part

    def fill_the_disk(folder, name, arrays):
        if name == "trial_parts" and len(folder.read_parts(name)) == 3:
            raise OSError("disk full")
        add_part(folder, name, arrays)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(RunFolder, "add_part", fill_the_disk)
        rt.run(CONFIG, out=tmp_path)
    pd.testing.assert_frame_equal(rt.run(CONFIG, out=tmp_path).trials(), run.trials())


def test_a_library_is_extended_without_retraining(run, tmp_path):
    larger = CONFIG | {"source": [str(run.path), FAMILY | {"count": 4}], "methods": ["auto"]}
    plan = rt.check(larger)
    assert plan.sources - len(plan.to_train) == 3
    assert len(plan.to_train) == 1
    before, after = (r.read_arrays("library") for r in (run, rt.run(larger, out=tmp_path)))
    kept = np.isin(after["names"], before["names"])
    assert np.array_equal(after["weights"][kept], before["weights"])
    assert len(kept) == 4


@pytest.mark.slow
def test_a_maze_file_is_found_by_its_relative_path(tmp_path):
    (tmp_path / "maze.txt").write_text("S..\n#.G")
    task = {"env": MAZE, "env_kwargs": {"file": os.path.relpath(tmp_path / "maze.txt")}}
    config = CONFIG | {"source": task, "target": task, "methods": "auto", "explore_prob": 0}
    assert rt.run(config, out=tmp_path / "run").summary["score"] == pytest.approx(9.8)


@pytest.mark.slow
def test_a_deep_source_joins_through_its_q_values(tmp_path):
    config = {
        "experiment": "match",
        "source": {"env": "toys:Corridor-v0", "trainer": "dqn"},
        "target": {"env": "toys:Corridor-v0"},
        "methods": ["lsm"],
        "seeds": 1,
        "episodes": 20,
        "dqn": {"steps": 3000},
        "dynamics": {"memory_steps": 200, "updates": 10},
    }
    (table,) = rt.run(config, out=tmp_path).read_arrays("library")["weights"]
    np.testing.assert_allclose(table, rt.load_run(tmp_path / "sources/0").policy()(range(5)))
