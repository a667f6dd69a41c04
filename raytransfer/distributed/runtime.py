"""Joining a cluster, or starting an embedded Ray that stays on this machine."""

import logging
import os
import site
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO
from unittest.mock import patch

import psutil
import ray
from ray.exceptions import NodeDiedError, ObjectLostError, WorkerCrashedError

from raytransfer.distributed.internals import container_cpus, loopback_only
from raytransfer.distributed.internals import in_worker as in_worker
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
    "RAY_USAGE_STATS_ENABLED": "0",
    # By default Ray ends a worker after one idle second, and a new one takes two to start.
    "RAY_idle_worker_killing_time_threshold_ms": "600000",
}


def local_cpus() -> int:
    """Ray counts a container's quota, but not the cores that Slurm or taskset allow."""
    process = psutil.Process()
    # macOS cannot tie a process to cores.
    if not hasattr(process, "cpu_affinity"):
        return container_cpus()
    return min(container_cpus(), len(process.cpu_affinity()))


def driver_threads(worker_cpus: int) -> int:
    """Torch threads for this process. Networks this small gain nothing from more than 8."""
    return min(max(local_cpus() - worker_cpus, 1), 8)


def has_gpu() -> bool:
    """Whether this process may use a GPU."""
    # A match's workers have no other use for torch, which takes a second to import.
    import torch

    return bool(ray.get_gpu_ids()) if in_worker() else torch.cuda.is_available()


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def node_name() -> str:
    """This node's address, with its id if another node has the same."""
    own, address = ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address()
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in live_nodes()}
    address = addresses.pop(own, address)
    return f"{address} {own[-8:]}" if address in addresses.values() else address


def on_node(node_id: str) -> dict[str, Any]:
    """Options that put a light task or actor on one node, however busy it is."""
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node_id}}


def ask_nodes[T](
    nodes: Sequence[dict[str, Any]], question: Callable[..., T], *arguments: Any
) -> dict[str, T]:
    """What `question(*arguments)` returns on each of `nodes`, by id, except on those that leave."""
    own, answers, asked = ray.get_runtime_context().get_node_id(), {}, {}
    for node_id in (node["NodeID"] for node in nodes):
        if node_id == own:
            answers[own] = question(*arguments)
        else:
            # A trial's tasks would otherwise be held to its placement group's nodes.
            task = ray.remote(scheduling_strategy="DEFAULT", **on_node(node_id))(question)
            asked[task.remote(*arguments)] = node_id
    while asked:
        for answer in ray.wait(list(asked), timeout=1)[0]:
            node_id = asked.pop(answer)
            with suppress(NodeDiedError, ObjectLostError, WorkerCrashedError):
                answers[node_id] = ray.get(answer)
        # Ray would keep a task waiting for its node to come back.
        live = {node["NodeID"] for node in live_nodes()}
        for answer in [answer for answer, node_id in asked.items() if node_id not in live]:
            ray.cancel(answer)
            del asked[answer]
    return answers


@contextmanager
def connected(address: str | None, cpus: int, log: TextIO) -> Iterator[None]:
    """Join the cluster at `address`, or with None start an embedded Ray of at least `cpus` CPUs.

    Ray's log records go to `log`. A Ray that this process is on already is used as it is.
    """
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
    stack.enter_context(loopback_only())
    ray.init("local", num_cpus=cpus, include_dashboard=False, configure_logging=False)


def _log_to(stack: ExitStack, log: TextIO) -> None:
    for name in ("ray", "ray.rllib", "ray.train", "ray.tune", "ray.data"):
        logger = logging.getLogger(name)
        stack.enter_context(patch.object(logger, "handlers", [logging.StreamHandler(log)]))
        stack.enter_context(patch.object(logger, "propagate", False))
