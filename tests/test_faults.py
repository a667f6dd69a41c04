"""Real processes are killed, and real storage fails. `make test-slow` runs the slow ones."""

import os
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from conftest import TESTS, cli

import raytransfer as rt

slow = pytest.mark.slow
DQN = yaml.safe_load((TESTS / "catch_source.yaml").read_text())
DQN_KEYS = ["dqn.steps=30000", "dynamics.updates=5", "checkpoint_seconds=1"]
MAP_KEYS = ["correspondence.updates=600", "correspondence.play_every=150", "checkpoint_seconds=0"]
TWO_TRIALS = "sweep.loss.q=[1, 0]"


@pytest.fixture(scope="module")
def unbroken(catch_transfer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "c.yaml").write_text(yaml.safe_dump(catch_transfer))
    result = cli("run", folder / "c.yaml", *MAP_KEYS, TWO_TRIALS, "--out", folder / "run")
    assert result.returncode == 0, result.stderr
    return rt.load_run(folder / "run")


def assert_same_map(run, other):
    np.testing.assert_equal(
        run.read_weights("correspondence"), other.read_weights("correspondence")
    )
    pd.testing.assert_frame_equal(run.metrics("correspondence"), other.metrics("correspondence"))
    assert run.summary["target_steps"] == other.summary["target_steps"]


def assert_same_sweep(run, other):
    for number in range(2):
        assert_same_map(run.trial(number), other.trial(number))
    for result in run.result_grid():
        assert result.metrics_dataframe["update"].dropna().tolist() == list(range(30, 601, 30))


def assert_carried_on(run, before):
    """Rows carry the time, so a row that was redone would differ."""
    after = run.metrics("dqn")
    pd.testing.assert_frame_equal(after[: len(before)], before)
    assert after["env_steps"].diff()[1:-1].between(2000, 2600).all()
    assert after["running_return"][len(before) :].min() > 0.3
    assert run.summary["score"] > 0.8
    assert not run.has("checkpoints")


def kill_in_a_checkpoint_write(run):
    def caught():
        if not any(run.out.glob("checkpoints/*.partial")):
            return False
        run.process.suspend()
        time.sleep(0.05)
        if any(run.out.glob("checkpoints/*.partial")):
            return True
        run.process.resume()

    deadline = time.monotonic() + 60
    while not caught():
        assert time.monotonic() < deadline
    run.children()
    run.process.kill()


@slow
def test_dqn_outlives_a_rollout_worker_and_resumes_after_its_driver_dies_in_a_write(live):
    run = live(DQN, *DQN_KEYS)
    run.until_saved("dqn", 2000)
    run.kill_one("MemoryRunner")
    run.until_saved("dqn", 18_000)
    kill_in_a_checkpoint_write(run)
    run.end(-signal.SIGKILL)
    before = rt.load_run(run.out).metrics("dqn")
    assert_carried_on(run.resume(), before)


@slow
def test_a_sweep_outlives_a_trial_and_saves_on_ctrl_c(live, catch_transfer, unbroken):
    keys = [*MAP_KEYS, TWO_TRIALS, "checkpoint_seconds=1"]
    run = live(catch_transfer, *keys, start_new_session=True)
    run.until_saved("correspondence", 100, trial=0)
    run.kill_one("ImplicitFunc")
    run.until_saved("correspondence", 300, trial=0)
    # As a terminal sends it: to Ray's processes too.
    os.killpg(run.process.pid, signal.SIGINT)
    assert "run the same command again" in run.end(130)
    assert "pending" in rt.load_run(run.out).trials()["status"].tolist()
    assert_same_sweep(run.resume(), unbroken)


@slow
def test_a_killed_trial_is_retried_at_once_without_doubled_rows(live, catch_transfer, unbroken):
    run = live(catch_transfer, *MAP_KEYS, TWO_TRIALS, "checkpoint_seconds=1")
    run.until_saved("correspondence", 200, trial=0)
    run.kill_one("ImplicitFunc")
    run.end()
    assert_same_sweep(rt.load_run(run.out), unbroken)


@slow
def test_a_sweep_resumes_after_its_driver_is_killed(live, catch_transfer, unbroken):
    run = live(catch_transfer, *MAP_KEYS, TWO_TRIALS)
    run.until_saved("correspondence", 200, trial=0)
    run.kill()
    assert_same_sweep(run.resume(), unbroken)


@slow
def test_sigterm_saves_dqn_between_checkpoints(live):
    run = live(DQN, *DQN_KEYS, "checkpoint_seconds=1000")
    run.until(lambda: (run.out / "q.safetensors").exists())
    second = subprocess.run(run.command, cwd=TESTS, capture_output=True, text=True)
    assert "another process is running" in second.stderr
    run.process.send_signal(signal.SIGTERM)
    run.end(130)
    before = rt.load_run(run.out).metrics("dqn")
    assert len(before)
    pd.testing.assert_frame_equal(run.resume().metrics("dqn")[: len(before)], before)


@slow
def test_a_train_worker_saves_on_ctrl_c_and_resumes_to_the_same_map(live, catch_transfer, unbroken):
    run = live(catch_transfer, *MAP_KEYS)
    run.until_saved("correspondence", 200)
    run.process.send_signal(signal.SIGINT)
    run.end(130)
    assert len(rt.load_run(run.out).metrics("correspondence")) < 60
    assert_same_map(run.resume(), unbroken.trial(0))


@slow
@pytest.mark.parametrize(
    ("victim", "keys"), [("RayTrainWorker", []), ("ImplicitFunc", ["sweep.seed=[0]"])]
)
def test_two_train_workers_carry_on_when_one_or_their_trial_dies(
    live, catch_transfer, victim, keys
):
    run, trial = (
        live(catch_transfer, *MAP_KEYS, "correspondence.workers=2", *keys),
        0 if keys else None,
    )
    run.until_saved("correspondence", 200, trial)
    run.kill_one(victim)
    run.end()
    finished = rt.load_run(run.out).best()
    assert finished.metrics("correspondence")["update"].tolist() == list(range(10, 601, 10))
    assert finished.summary["score"] > 0.7


@slow
def test_a_match_resumes_to_the_same_result_after_its_driver_is_killed(live, tmp_path):
    maze = "raytransfer.envs:Maze-v0"
    config = {"experiment": "match", "source": {"env": maze, "vary": {"goal": [1, 2, 3]}}}
    config |= {"target": {"env": maze}, "seeds": 40, "episodes": 2000}
    live(config, out=tmp_path / "unbroken").end()
    run = live(config)
    run.until(lambda: any(run.out.glob("trial_parts/*.npz")))
    run.kill()
    pd.testing.assert_frame_equal(
        run.resume().trials(), rt.load_run(tmp_path / "unbroken").trials()
    )


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]).returncode:
        pytest.skip("needs the right to mount")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@slow
def test_a_full_disk_stops_the_run_and_loses_nothing(small_disk, live):
    run = live(DQN, *DQN_KEYS, out=small_disk / "run")
    run.until_saved("dqn", 18_000)
    run.process.suspend()
    (small_disk / "other").write_bytes(bytes(psutil.disk_usage(str(small_disk)).free))
    run.process.resume()
    assert "No space left" in run.end(1)
    before = rt.load_run(run.out).metrics("dqn")
    (small_disk / "other").unlink()
    assert_carried_on(run.resume(), before)


@slow
def test_a_folder_that_goes_away_and_returns_is_waited_for(live, tmp_path):
    run = live(DQN, *DQN_KEYS, out=tmp_path / "mount/run")
    before = run.until_saved("dqn", 18_000)
    (tmp_path / "mount").rename(tmp_path / "away")
    time.sleep(5)
    (tmp_path / "away").rename(tmp_path / "mount")
    run.end()
    assert_carried_on(rt.load_run(run.out), before)


def blocking_source(log, fault):
    """It blocks in a DQN runner, once calibration and random play are over."""
    task = {
        "env": "faulty:Faulty-v0",
        "env_kwargs": {"log": str(log), "fault": fault, "first": 3000},
    }
    return {"experiment": "source", "source": task, "dynamics": {"memory_steps": 200}}


@slow
def test_a_blocked_step_ends_the_run_with_its_cause(live, tmp_path):
    output = live(blocking_source(tmp_path / "log", "sleep"), "step_seconds=2").end(2)
    assert "is blocked: step did not return within 2 s" in output


@slow
def test_a_second_signal_leaves_at_once_though_a_step_is_blocked(live, tmp_path):
    log = tmp_path / "log"
    run = live(blocking_source(log, "deadlock"), "step_seconds=1000")
    run.until(lambda: log.exists() and log.stat().st_size >= 3000)
    run.process.terminate()
    run.until((run.out / ".pause").exists)
    run.process.terminate()
    run.process.wait(15)
    run.end(130)
