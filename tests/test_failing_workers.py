"""Environments that crash or block in each kind of Ray worker, and DQN's count of steps."""

from itertools import product
from unittest.mock import Mock

import pytest
from conftest import make_task
from hypothesis import given, settings
from hypothesis import strategies as st

from raytransfer.config.schema import DQNConfig, TuneConfig
from raytransfer.config.sweeps import Needs
from raytransfer.distributed.batches import map_batches, tune_batches
from raytransfer.distributed.dqn import build_dqn, share_steps
from raytransfer.distributed.sweep import run_trials
from raytransfer.distributed.train import train_on_workers
from raytransfer.tasks.rollouts import collect
from raytransfer.tasks.watchdog import EnvironmentFailedError, watching

slow = pytest.mark.slow
CAUSES = {
    "segfault": r"faulty:Faulty-v0.* crashed in step: Segmentation fault \(SIGSEGV\)",
    "deadlock": r"faulty:Faulty-v0.* is blocked: step .*step_seconds",
}


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def faulty(log, fault, **keys):
    return make_task("faulty:Faulty-v0", env_kwargs={"log": str(log), "fault": fault, **keys})


def in_dqn(task, storage, **keys):
    algorithm = build_dqn(task, DQNConfig(**{"steps": 100, "envs_per_runner": 4} | keys), None, 0)
    try:
        while algorithm.env_steps < algorithm.settings.steps:
            algorithm.train()
    finally:
        algorithm.stop()
    return algorithm.env_steps


def in_task(task, storage):
    (steps,) = map_batches(lambda task, _: len(collect(task, None, 100, 0)), task, [0])
    return steps


def in_batch_trial(task, storage):
    receive = Mock()
    tune_batches(
        lambda task, _: ({}, len(collect(task, None, 100, 0))), task, [0], receive, storage
    )
    return receive.call_args[0][0]


def in_train(task, storage):
    results = train_on_workers(
        lambda *_: len(collect(task, None, 100, 0)), 1, False, print, storage
    )
    return results[0][1]


def in_sweep_trial(task, storage):
    observer = Mock(**{"should_leave.return_value": False})

    def work(number, report):
        report({"steps": len(collect(task, None, 100, 0))})

    run_trials(work, [{}], [Needs()], TuneConfig(), storage, observer)
    rows = [call[0][1] for call in observer.heard.call_args_list]
    errors = [call[0][1] for call in observer.died.call_args_list] + [r.get("error") for r in rows]
    if any(errors):
        raise EnvironmentFailedError(next(filter(None, errors)))
    return rows[0]["steps"]


@slow
@pytest.mark.parametrize(
    ("place", "fault"),
    [
        (in_dqn, "segfault"),
        (in_batch_trial, "segfault"),
        *product([in_task, in_sweep_trial], CAUSES),
    ],
)
def test_an_environment_that_keeps_failing_ends_the_work_with_its_cause(
    ray_running, log, tmp_path, place, fault
):
    limit = 0.5 if fault == "deadlock" else 60
    with watching(limit), pytest.raises(EnvironmentFailedError, match=CAUSES[fault]):
        place(faulty(log, fault), tmp_path / "records")
    assert log.stat().st_size == {"segfault": 4, "deadlock": 1}[fault]


@slow
def test_a_crashed_train_worker_names_its_environment(ray_running, log, tmp_path, monkeypatch):
    # Each start of Train's workers takes seconds.
    monkeypatch.setattr("raytransfer.distributed.train.RETRIES", 0)
    with watching(60), pytest.raises(EnvironmentFailedError, match=CAUSES["segfault"]):
        in_train(faulty(log, "segfault"), tmp_path / "records")


@slow
@pytest.mark.parametrize("place", [in_dqn, in_task])
def test_one_crash_is_survived(ray_running, log, tmp_path, place):
    with watching(60):
        assert place(faulty(log, "segfault", first=5, last=5), tmp_path / "records") == 100


@slow
def test_dqn_takes_exactly_its_steps(ray_running, log):
    keys = {"steps": 2100, "runners": 2, "envs_per_runner": 16}
    assert in_dqn(faulty(log, "none"), None, **keys) == log.stat().st_size == 2100


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(1, 3000), st.integers(1, 9), st.integers(1, 40), st.integers(1, 40))
def test_fragments_add_up_to_the_steps_asked_for(left, runners, envs, length):
    while left:
        shares = share_steps(left, runners, envs, length)
        assert 0 < len(shares) <= runners
        assert all(0 < steps <= envs * length for steps in shares)
        assert shares == [left] or not any(steps % envs for steps in shares)
        left -= sum(shares)
        assert left >= 0
