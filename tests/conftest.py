import ipaddress
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from raytransfer.config.schema import TaskConfig
from raytransfer.sources.library import find_source
from raytransfer.sources.source import Source
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import collect

TESTS = Path(__file__).parent
CONFIGS = TESTS.parent / "tune_configs"

torch.set_num_threads(1)


def make_task(env, **keys):
    return Task(TaskConfig(env=env, **keys))


def command(*arguments):
    return [sys.executable, "-m", "raytransfer", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, cwd=TESTS, timeout=400, **options
    )


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.fixture(scope="session")
def pong():
    return Source.load(find_source("pong"))


@pytest.fixture(scope="session")
def pong_memory():
    """Random play that the bundled source has never seen."""
    return collect(make_task("ALE/Pong-v5"), None, 3000, seed=11).without_flashes()


@pytest.fixture(scope="session")
def catch_source(tmp_path_factory):
    """A trained source run of a toy task, for the many tests that need speed more than Pong."""
    out = tmp_path_factory.mktemp("catch")
    result = cli("run", TESTS / "catch_source.yaml", "--out", out)
    assert result.returncode == 0, result.stderr
    return out


@pytest.fixture(scope="session")
def catch_transfer(catch_source):
    """The config of a quick transfer from it."""
    return {
        "experiment": "transfer",
        "source": str(catch_source),
        "target": {"env": "toys:Catch-v0", "env_kwargs": {"turns": 1}},
        "correspondence": {"generator": "rotation", "memory_steps": 600, "updates": 400},
        "evaluation": {"episodes": 10},
    }


@pytest.fixture(scope="module")
def ray_running(tmp_path_factory):
    from raytransfer.distributed.runtime import connected

    with (tmp_path_factory.mktemp("ray") / "ray.log").open("w") as log, connected(None, 2, log):
        yield


@pytest.fixture
def live(tmp_path):
    """Starts runs, and ends whatever a failed test leaves of them."""
    from live_runs import LiveRun

    runs = []

    def start(config, *arguments, out=tmp_path / "run", **options):
        (scratch := tmp_path / f"live{len(runs)}").mkdir()
        runs.append(LiveRun(config, out, scratch, *arguments, **options))
        return runs[-1]

    yield start
    for run in runs:
        run.abandon()
