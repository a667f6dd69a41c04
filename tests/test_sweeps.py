"""Sweeps and fine-tuning, on one real embedded Ray with two CPUs."""

import numpy as np
import pandas as pd
import pytest
import ray
import yaml
from conftest import TESTS, make_task
from ray import tune

import raytransfer as rt
from raytransfer.tasks.rollouts import collect

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_running")]
TURNED = make_task("toys:Catch-v0", env_kwargs={"turns": 1})
MAZE = "raytransfer.envs:Maze-v0"


def observations():
    memory = collect(TURNED, None, 100, seed=0)
    return np.moveaxis(memory.frames[memory.states], 1, -1)


@pytest.fixture(scope="module")
def grid(catch_transfer, tmp_path_factory):
    overrides = ["sweep={loss.cycle: [0, 1], loss.q: [0], loss.model: [0, 1]}", "seeds=2"]
    overrides += ["correspondence.play_every=200"]
    return rt.run(catch_transfer, overrides, out=tmp_path_factory.mktemp("grid"))


def test_a_row_for_each_point_and_seed(grid):
    trials = grid.trials()
    assert len(trials) == len(trials.groupby(["loss.cycle", "loss.model", "seed"])) == 8
    assert set(trials["status"]) == {"finished"}
    assert set(trials["correspondence.generator"]) == {"rotation"}
    assert trials["node"].notna().all()
    assert trials["score"].max() == 1


def test_rounds_of_play_count_as_target_steps_and_choose_the_map(grid):
    for number in range(8):
        trial = grid.trial(number)
        rounds = trial.metrics("correspondence").dropna().set_index("update")["selection_score"]
        assert rounds.index.tolist() == [200, 400]
        assert rounds[trial.summary["chosen_at_update"]] == rounds.max()
        # Two rounds of five episodes, then those of selection, each of six steps.
        episodes = 2 * 5 + sum(map(len, trial.summary["selection_returns"].values()))
        assert trial.summary["target_steps"] == 600 + 6 * episodes


def test_the_policy_is_the_best_trials_and_choosing_it_is_counted(grid):
    best = grid.trial(grid.trials()["score"].idxmax())
    np.testing.assert_equal(grid.policy()(observations()), best.policy()(observations()))
    assert (
        grid.summary["target_steps"]
        == 2 * 600 + (grid.trials()["target_steps"] - 600 + 10 * 6).sum()
    )
    assert grid.evaluate().mean > 0.7


def test_a_memory_is_made_once_for_each_seed(grid):
    assert len(list(grid.path.rglob("target_memory*"))) == 2


def test_the_folder_opens_with_tunes_result_grid_and_has_tensorboard_events(grid):
    results = tune.ResultGrid(tune.ExperimentAnalysis(str(grid.path)))
    table = results.get_dataframe().sort_values("config/trial")
    assert table["score"].tolist() == grid.trials()["score"].tolist()
    assert table["config/loss.cycle"].tolist() == grid.trials()["loss.cycle"].tolist()
    best = grid.result_grid().get_best_result("score", "max")
    assert best.metrics_dataframe["update"].dropna().tolist() == list(range(20, 401, 20))
    assert rt.load_run(best.path).summary["score"] == best.metrics["score"]
    events = list(grid.path.glob("*/events.out.tfevents*"))
    assert len(events) == 8
    assert all(b"ray/tune/selection_score" in path.read_bytes() for path in events)


def test_the_report_has_the_papers_figures(grid):
    page = grid.report()
    assert {"grid.png", "rounds.png", "gallery.png"} <= {
        path.name for path in page.parent.iterdir()
    }
    assert "(CycleGAN)" in page.read_text()


def test_a_trial_equals_the_same_run_on_its_own(grid, tmp_path):
    alone = rt.run(grid.trial(3).path / "config.yaml", out=tmp_path)
    np.testing.assert_equal(alone.policy()(observations()), grid.trial(3).policy()(observations()))


def test_failing_and_diverging_trials_are_recorded_and_the_others_finish(catch_transfer, tmp_path):
    cases = {
        "=broken": {"target.env_kwargs.broken": True},
        "diverges": {
            "correspondence": {"generator": "resnet", "learning_rate": 1e30, "memory_steps": 600}
        },
        "<b>fine": {},
    }
    written = set()
    for _ in range(2):
        with pytest.raises(rt.TrialsFailedError, match=r"2 of 3 trials(.|\n)*the simulator broke"):
            rt.run(catch_transfer | {"cases": cases}, out=tmp_path)
        run = rt.load_run(tmp_path)
        assert run.trials()["status"].tolist() == ["failed", "diverged", "finished"]
        assert run.result_grid().num_errors == 2
        # The finished trial is not redone, and Tune still has each of its rows once.
        written.add((run.trial(2).path / "summary.json").stat().st_mtime_ns)
        assert len(written) == 1
        (result,) = [each for each in run.result_grid() if not each.error]
        assert result.metrics_dataframe["update"].dropna().tolist() == list(range(20, 401, 20))
    assert "<b>" not in run.report().read_text()
    assert pd.read_csv(tmp_path / "report/trials.csv")["case"][0] == "'=broken"


def test_asha_stops_a_lagging_dqn_and_still_scores_it(tmp_path):
    config = yaml.safe_load((TESTS / "catch_source.yaml").read_text())
    overrides = ["sweep.dqn.learning_rate=[1e-3, 1e-3, 1e-9]", "tune={asha: true, grace: 0.4}"]
    trials = rt.run(config, [*overrides, "dynamics.updates=5"], out=tmp_path).trials()
    assert trials["status"].tolist() == ["finished", "finished", "stopped"]
    assert trials["env_steps"][2] < 16_000
    assert trials["score"][0] > 0.7 > 0 > trials["score"][2]


def test_after_a_nested_trial_is_stopped_early_the_next_one_starts(catch_transfer, tmp_path):
    cases = {
        "good": {},
        "poor": {"correspondence.generator": "resnet", "correspondence.updates": 2000},
        "next": {},
    }
    overrides = ["correspondence.workers=2", "correspondence.play_every=100", "tune.asha=true"]
    trials = rt.run(catch_transfer | {"cases": cases}, overrides, out=tmp_path).trials()
    assert trials["status"].tolist() == ["finished", "stopped", "finished"]
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


def test_fine_tuning_starts_good_and_stays_good_where_the_baselines_start_poor(
    catch_transfer, tmp_path
):
    overrides = ["experiment=finetune", "sweep.finetune.start=[transfer, source_q, scratch]"]
    overrides += ["finetune.steps=12000", "finetune.goal=0.7", "finetune.check_every=2000"]
    run = rt.run(catch_transfer, overrides, out=tmp_path)
    transferred, *baselines = (
        run.trial(n).metrics("games")["return"].rolling(200).mean() for n in range(3)
    )
    assert transferred.min() > 0.8
    assert all(curve[199] < 0 for curve in baselines)
    trials = run.trials()
    assert 600 < trials["steps_to_goal"][0] == trials["mapping_steps"][0] < 1000
    assert (trials["steps_to_goal"][1:] >= 2000).all()
    assert (trials["target_steps"] > 12_000).all()
    assert all(run.trial(n).evaluate(30).mean > 0.5 for n in range(3))
    assert run.report().with_name("games.png").exists()


def test_a_match_sweep_builds_one_library_and_keeps_a_row_for_each_method(tmp_path):
    config = {
        "experiment": "match",
        "source": {"env": MAZE, "vary": {"goal": [1, 2, 3]}},
        "target": {"env": MAZE},
        "seeds": 2,
        "episodes": 50,
        "sweep": {"matching.mu": [0.2, 0.8]},
    }
    run = rt.run(config, out=tmp_path)
    assert run.trials().groupby(["matching.mu", "method", "seed"]).size().tolist() == [1] * 16
    assert len(list(tmp_path.rglob("library.npz"))) == 1
    assert run.policy()([0, 1]).shape == (2, 4)
    assert run.report().exists()
