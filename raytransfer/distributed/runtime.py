"""Joining a cluster, or starting an embedded Ray that stays on this machine."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO
from unittest.mock import patch

import ray
from ray._private import node, ray_constants
from ray._private.utils import get_num_cpus

from raytransfer.errors import InputError

SETTINGS = {
    # Relative paths in a config must mean the same in a trial as in the driver.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # Each report from a Train worker waits for the controller's next poll.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # These need the dashboard, and each starts another process.
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
EMBEDDED_SETTINGS = {
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def local_cpus() -> int:
    return get_num_cpus(override_docker_cpu_warning=True)


def driver_threads(worker_cpus: int) -> int:
    """Torch threads for this process. Networks this small gain nothing from more than 8."""
    return min(max(local_cpus() - worker_cpus, 1), 8)


def cluster_gpus() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


@contextmanager
def connected(address: str | None, cpus: int, log: TextIO) -> Iterator[None]:
    """Be on Ray, with its log records in `log`. An embedded Ray offers at least `cpus` CPUs."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, SETTINGS))
        _log_to(stack, log)
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address and address != "local":
                _join(address)
            else:
                _start_embedded(stack, max(cpus, local_cpus()))
        yield


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address takes the head's host:port, or auto. To reach {address}, use "
            "`ray job submit --working-dir . -- python -m raytransfer run ...`"
        )
    try:
        ray.init(address, configure_logging=False)
    except ConnectionError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from error


def _start_embedded(stack: ExitStack, cpus: int) -> None:
    # Workers must find the same modules as we do, the user's environments among them.
    modules = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    stack.enter_context(patch.dict(os.environ, EMBEDDED_SETTINGS, PYTHONPATH=modules))
    # Read when Ray was imported. Left on, Ray listens on the routable address.
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    # Even with the dashboard off, its process starts and queries cloud metadata addresses.
    with patch.object(node.Node, "start_api_server"):
        ray.init("local", num_cpus=cpus, include_dashboard=False, configure_logging=False)


def _log_to(stack: ExitStack, log: TextIO) -> None:
    for name in ("ray", "ray.rllib", "ray.train", "ray.tune", "ray.data"):
        logger = logging.getLogger(name)
        stack.enter_context(patch.object(logger, "handlers", [logging.StreamHandler(log)]))
        stack.enter_context(patch.object(logger, "propagate", False))
