import csv
import json
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from conftest import CONFIGS

import raytransfer as rt
from raytransfer.analysis.statistics import mean_interval
from raytransfer.config.files import load_config
from raytransfer.correspondence.saved import load_pair
from raytransfer.runs.bundled import bundled_sources
from raytransfer.runs.claims import claim
from raytransfer.runs.storage import atomic_file

CONFIG = {"experiment": "source", "seed": 0, "source": {"env": "=<script>alert(1)</script>"}}


@pytest.fixture
def own_pong(tmp_path):
    return shutil.copytree(bundled_sources()["pong"], tmp_path / "own")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "weights"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), atomic_file(path) as file:
        file.write(b"half")
        raise OSError("disk full")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("weights", "old")]


def test_finished_stages_are_not_redone(tmp_path):
    for value in (1, 2):
        with claim(tmp_path, CONFIG) as folder:
            folder.stage("first", lambda value=value: {"value": value})
    assert rt.load_run(tmp_path).summary["value"] == 1


def test_another_config_or_a_second_live_run_is_refused(tmp_path):
    with claim(tmp_path, CONFIG), pytest.raises(rt.InputError, match="another process"):
        claim(tmp_path, CONFIG).__enter__()
    with pytest.raises(rt.InputError, match="seed was 0, now 1"):
        claim(tmp_path, CONFIG | {"seed": 1}).__enter__()
    assert rt.load_run(tmp_path).config == CONFIG


def test_limits_and_permissions_may_differ_on_a_resume(tmp_path):
    config = load_config(CONFIG).model_dump(mode="json")
    with claim(tmp_path, config):
        pass
    with claim(tmp_path, config | {"step_seconds": 5, "allow_code": True}) as folder:
        assert folder.trust.everything


def test_a_format_1_sweep_with_the_short_form_of_env_is_the_same_sweep(tmp_path):
    given = {"experiment": "source", "env": "CartPole-v1", "seeds": 2}
    saved = given | {"sweep": {}, "cases": {}, "tune": {"samples": 1, "asha": False, "grace": 0.25}}
    (tmp_path / "run.json").write_text(json.dumps({"format": 1, "config": saved}))
    assert len(rt.check(given, out=tmp_path).trials) == 2


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(rt.InputError, match="is not a run"):
        claim(tmp_path, CONFIG).__enter__()
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("config.yaml", "mine")]


def test_an_unfinished_run_opens_and_its_names_stay_text(tmp_path):
    with claim(tmp_path, CONFIG):
        run = rt.load_run(tmp_path)
    page = run.report().read_text()
    assert "Unfinished" in page
    assert "<script>" not in page
    assert pd.read_csv(tmp_path / "report/trials.csv")["source.env"][0].startswith("'=")
    with pytest.raises(rt.InputError, match="not saved a policy yet"):
        run.policy()


NAMES = ["=1+1", "'=1+1", "''@x", "-5", "+a", "\tb", "\r=c", "it's", "'quoted'", "007", "NA"]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_names_are_no_formulas_in_a_runs_tables_and_come_back_unchanged(tmp_path):
    table = pd.DataFrame({"target": NAMES, "=gain": -1.5, "matched": True, "steps": np.nan})
    with claim(tmp_path, CONFIG) as folder:
        folder.write_table("trials", table)
    with (tmp_path / "trials.csv").open(newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {cell for cell in cells if cell.startswith(tuple("=+-@\t\r"))} == {"-1.5"}
    pd.testing.assert_frame_equal(rt.load_run(tmp_path).trials()[table.columns], table)


def test_names_in_a_format_1_table_keep_their_apostrophes(tmp_path):
    with claim(tmp_path, CONFIG) as folder:
        folder.write("trials.csv", "target,gain\n'=a,1\n=b,2\n")
    assert list(rt.load_run(tmp_path).trials()["target"]) == ["'=a", "=b"]


@pytest.fixture
def unfinished(tmp_path):
    with claim(tmp_path / "a", CONFIG) as folder:
        return folder.path


def test_a_report_is_not_written_over_a_run(unfinished, tmp_path):
    with claim(tmp_path / "b", CONFIG) as folder:
        folder.write("trials.csv", "target\nmine\n")
    before = files_in(tmp_path)
    with pytest.raises(rt.InputError, match="b is a run"):
        rt.report([unfinished], folder.path)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("name", ["trials.csv", "index.html"])
@pytest.mark.parametrize("reported_before", [False, True])
def test_a_report_is_not_written_over_the_users_files(unfinished, tmp_path, name, reported_before):
    if reported_before:
        rt.report([unfinished], tmp_path)
    (tmp_path / name).write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(rt.InputError, match=f"would overwrite .*{name}"):
        rt.report([unfinished], tmp_path)
    assert files_in(tmp_path) == before


def test_a_report_replaces_an_earlier_one_of_either_format(unfinished, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "index.html").write_text("<!doctype html>\n<title>raytransfer: old</title>")
    (tmp_path / "trials.csv").write_text("run\nold\n")
    for count in (1, 2):
        rt.report([unfinished] * count, tmp_path)
        assert list(pd.read_csv(tmp_path / "trials.csv")["seed"]) == [0] * count
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_run_from_before_some_keys_existed_is_still_the_same_run(own_pong):
    assert "checkpoint_seconds" not in rt.load_run(own_pong).config
    assert rt.run(CONFIGS / "pong_source.yaml", out=own_pong).summary["score"] > 18


def test_a_correspondence_saved_without_a_generators_name_is_a_warp(tmp_path):
    shapes = {"source_shape": [4, 84, 84], "target_shape": [4, 84, 84]}
    layers = {
        "residual.0.weight": (16, 1, 6, 6),
        "residual.2.weight": (4, 16, 1, 1),
        "theta": (2, 3),
    }
    for side in ("input", "output"):
        layers |= {f"{side}.background": (4, 84, 84), f"{side}.scale": (), "contrast": ()}
    weights = {
        f"{way}.{name}": np.full(shape, 2, np.float32)
        for way in ("to_source", "to_target")
        for name, shape in layers.items()
    }
    with claim(tmp_path, CONFIG) as folder:
        folder.write_weights("correspondence", weights, shapes)
    assert load_pair(folder, "correspondence").to_source.contrast == 2


def test_nothing_is_written_where_a_mount_has_dropped(tmp_path):
    with claim(tmp_path / "run", CONFIG) as folder:
        folder.patience = 0
        folder.path.rename(tmp_path / "away")
        with pytest.raises(OSError, match="has gone"):
            folder.update_summary({"score": 1})
    assert not folder.path.exists()


def test_storage_that_goes_away_is_waited_for(tmp_path):
    with claim(tmp_path / "run", CONFIG) as folder:
        folder.update_summary({"first": 1})
        folder.path.rename(tmp_path / "away")
        threading.Timer(0.3, (tmp_path / "away").rename, [folder.path]).start()
        folder.update_summary({"second": 2})
    assert (folder.summary["first"], folder.summary["second"]) == (1, 2)


def test_a_later_format_is_refused(own_pong):
    (own_pong / "run.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(rt.InputError, match="upgrade raytransfer"):
        rt.load_run(own_pong)


@pytest.mark.parametrize("name", ["q.safetensors", "memory.npz", "summary.json"])
def test_a_truncated_source_is_named(own_pong, name):
    (own_pong / name).write_bytes((own_pong / name).read_bytes()[:300])
    with pytest.raises(rt.InputError, match=f"{name} is missing or damaged"):
        rt.check(CONFIGS / "pong_rotated.yaml", [f"source={own_pong}"])


def test_a_pickle_in_a_run_is_refused_unopened(own_pong):
    np.savez(own_pong / "memory.npz", frames=np.array([{}], object))
    with pytest.raises(rt.InputError, match="only plain arrays"):
        rt.load_run(own_pong).read_arrays("memory")


def test_the_bundled_source_is_small_and_still_wins():
    run = rt.load_run("pong")
    assert sum(path.stat().st_size for path in run.path.rglob("*.*")) < 5e6
    assert run.summary["dynamics_error"] < run.summary["copy_last_frame_error"]
    assert run.evaluate(episodes=5).mean >= 18


def test_mean_interval_of_a_worked_example():
    # The standard error is sqrt(2.5 / 5), and t(0.975, 4) is 2.776.
    assert mean_interval([1, 2, 3, 4, 5]) == pytest.approx((3, 1.037, 4.963), abs=1e-3)
