import subprocess
import sys
from pathlib import Path

import pytest
import torch

from raytransfer.config import TaskConfig
from raytransfer.experiments.library import Source, find_source
from raytransfer.tasks.environments import Task
from raytransfer.tasks.rollouts import collect

TESTS = Path(__file__).parent
CONFIGS = TESTS.parent / "tune_configs"

torch.set_num_threads(1)


def make_task(env, **keys):
    return Task(TaskConfig(env=env, **keys))


def cli(*arguments):
    command = [sys.executable, "-m", "raytransfer", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=TESTS, timeout=400)


@pytest.fixture(scope="session")
def pong():
    return Source.load(find_source("pong"))


@pytest.fixture(scope="session")
def pong_memory():
    """Random play that the bundled source has never seen."""
    return collect(make_task("ALE/Pong-v5"), None, 3000, seed=11).without_flashes()


@pytest.fixture(scope="module")
def ray_running(tmp_path_factory):
    from raytransfer.distributed.runtime import connected

    with (tmp_path_factory.mktemp("ray") / "ray.log").open("w") as log, connected(None, 2, log):
        yield
