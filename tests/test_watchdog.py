"""The watchdog in one process. test_failing_workers.py has it on Ray."""

import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from conftest import TESTS, make_task, wait_for

from raytransfer.config.schema import SourceExperiment
from raytransfer.tasks.maze import MazeModel
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.watchdog import EnvironmentFailedError, watched, watching
from raytransfer.tasks.worlds import world_of

SCRIPT = """
import signal, subprocess, sys, time, faulty
from raytransfer.tasks.watchdog import watched, watching
log, fault, seconds = sys.argv[1:]
faulty.FAULTS["slow"] = lambda: [time.sleep(0.01) for _ in range(20)]
signal.signal(signal.SIGTERM, lambda *_: None)
with watching(float(seconds)):
    if fault == "deadlock":
        simulator = subprocess.Popen(["sleep", "60"])
    watched(lambda: faulty.Faulty(log, fault), "Sim").step(0)
"""


@pytest.fixture
def stepping(tmp_path):
    """Starts a process, and gives it once it is within a step."""
    started = []

    def start(fault, seconds):
        command = [sys.executable, "-c", SCRIPT, tmp_path / "log", fault, str(seconds)]
        started.append(psutil.Popen(command, cwd=TESTS, stderr=subprocess.PIPE, text=True))
        wait_for((tmp_path / "log").exists, 60)
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()


def last_words(process):
    """Standard error closes only when all the processes that it started have gone too."""
    return process.communicate(timeout=30)[1]


def test_a_blocked_step_raises_an_error_that_names_the_environment_and_the_key(tmp_path):
    task = make_task("faulty:Faulty-v0", env_kwargs={"log": f"{tmp_path}/log", "fault": "sleep"})
    message = r"faulty:Faulty-v0.* step did not return within 0.3 s.*step_seconds"
    with pytest.raises(EnvironmentFailedError, match=message), watching(0.3):
        collect(task, None, 10, seed=0)


def test_making_gets_ten_times_as_long():
    with pytest.raises(EnvironmentFailedError, match=r"make .* within 0.5 s"), watching(0.05):
        watched(lambda: time.sleep(60), "Sim")


def test_only_the_time_within_one_call_counts(tmp_path):
    task = make_task("toys:Corridor-v0")
    with watching(0.4), closing(task.make_env()) as env:
        env.reset(seed=0)
        env.unwrapped.step = lambda action: (time.sleep(0.1), 0, False, False, {})
        rewards = [env.step(0)[1] for _ in range(10)]
        time.sleep(1)
    assert rewards == [0] * 10


def test_a_step_blocked_in_native_code_ends_the_process_with_its_cause(stepping):
    process = stepping("deadlock", 0.3)
    assert last_words(process).startswith("error: environment Sim is blocked: step")
    assert process.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("segfault", "environment Sim crashed in step: Segmentation fault (SIGSEGV)"),
        ("exit", "the process of environment Sim ended during step"),
    ],
)
def test_a_crash_is_put_down_to_the_environment(stepping, fault, cause):
    assert last_words(stepping(fault, 100)).startswith(f"error: {cause}")


def test_a_second_signal_ends_a_process_that_cannot_run_its_handlers(stepping):
    process = stepping("deadlock", 1000)
    for _ in range(2):
        time.sleep(0.3)
        process.terminate()
    assert "stopped while environment Sim was blocked in step" in last_words(process)


def test_a_suspended_process_is_not_blocked(stepping):
    process = stepping("slow", 1)
    process.suspend()
    time.sleep(2)
    process.resume()
    assert (last_words(process), process.returncode) == ("", 0)


def test_our_compiled_tasks_stay_compiled():
    with watching(20), closing(make_task("raytransfer.envs:Maze-v0").make_env()) as env:
        assert isinstance(world_of(env), MazeModel)


def test_the_default_limit_is_not_saved_so_that_older_runs_resume():
    source = {"source": {"env": "CartPole-v1"}}
    assert "step_seconds" not in SourceExperiment(**source).model_dump()
    assert SourceExperiment(**source, step_seconds=5).model_dump()["step_seconds"] == 5
