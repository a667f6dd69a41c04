"""Joining a cluster, or starting an embedded Ray that stays on this machine."""

import logging
import os
import site
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO
from unittest.mock import DEFAULT, patch

import ray
from ray._private import node as ray_node
from ray._private import ray_constants
from ray._private.utils import get_num_cpus

from raytransfer.errors import InputError

SETTINGS = {
    # Relative paths in a config must mean the same in a trial as in the driver.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # Train notices that its workers are done only at its next poll.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    # These need the dashboard, and each starts another process.
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
EMBEDDED_SETTINGS = {
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # A worker that is ended after an idle second takes two to replace.
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
}


def local_cpus() -> int:
    """Ray counts a container's quota, but not the cores that Slurm or taskset allow."""
    return min(get_num_cpus(override_docker_cpu_warning=True), len(os.sched_getaffinity(0)))


def driver_threads(worker_cpus: int) -> int:
    """Torch threads for this process. Networks this small gain nothing from more than 8."""
    return min(max(local_cpus() - worker_cpus, 1), 8)


def in_worker() -> bool:
    """A worker has been given its CPU, and does its work itself."""
    return ray.get_runtime_context().worker.mode == ray.WORKER_MODE


def has_gpu() -> bool:
    """Whether this process may use one."""
    # A match's workers have no other use for torch, which takes a second to import.
    import torch

    return bool(ray.get_gpu_ids()) if in_worker() else torch.cuda.is_available()


def node_name() -> str:
    """This node's address, with its id if another node has the same."""
    own, address = ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
    addresses = {
        node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]
    }
    address = addresses.pop(own, address)
    return f"{address} {own[:8]}" if address in addresses.values() else address


def on_node(node_id: str) -> dict[str, Any]:
    """Options that put a light task or actor on one node, however busy it is."""
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node_id}}


@contextmanager
def connected(address: str | None, cpus: int, log: TextIO) -> Iterator[None]:
    """Be on Ray, with its log records in `log`. An embedded Ray offers at least `cpus` CPUs."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, SETTINGS))
        _log_to(stack, log)
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address:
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
        host, _, port = address.rpartition(":")
        if port.isdigit():
            # Ray would try for minutes.
            socket.create_connection((host.strip("[]"), int(port)), timeout=2).close()
        # A job has uploaded its working folder already.
        in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        uploads = None if in_job else {"py_modules": _uninstalled_modules()}
        ray.init(address, configure_logging=False, runtime_env=uploads)
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from error


def _uninstalled_modules() -> list[str]:
    """What has been imported from outside Python's own folders, such as a user's environments."""
    homes = [Path(home) for home in (sys.prefix, sys.base_prefix, site.getusersitepackages())]
    specs = (
        getattr(sys.modules[name], "__spec__", None)
        for name in list(sys.modules)
        if "." not in name and name != "__main__"
    )
    files = {Path(spec.origin) for spec in specs if spec and spec.has_location}
    return sorted(
        str(file.parent if file.name == "__init__.py" else file)
        for file in files
        if file.suffix == ".py" and not any(map(file.is_relative_to, homes))
    )


def _start_embedded(stack: ExitStack, cpus: int) -> None:
    # Workers must find the same modules as we do, the user's environments among them.
    modules = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    stack.enter_context(patch.dict(os.environ, EMBEDDED_SETTINGS, PYTHONPATH=modules))
    # Read when Ray was imported. Left on, Ray listens on the routable address.
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    # Even with the dashboard off, its process starts and queries cloud metadata addresses.
    # The autoscaler's has nothing to do here, and takes a second to stop.
    with patch.multiple(ray_node.Node, start_api_server=DEFAULT, start_monitor=DEFAULT):
        ray.init("local", num_cpus=cpus, include_dashboard=False, configure_logging=False)


def _log_to(stack: ExitStack, log: TextIO) -> None:
    for name in ("ray", "ray.rllib", "ray.train", "ray.tune", "ray.data"):
        logger = logging.getLogger(name)
        stack.enter_context(patch.object(logger, "handlers", [logging.StreamHandler(log)]))
        stack.enter_context(patch.object(logger, "propagate", False))
