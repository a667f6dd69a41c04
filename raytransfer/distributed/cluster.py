"""What a cluster can supply and see. Ray itself would wait for the rest without end or word."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray

from raytransfer.distributed import internals
from raytransfer.distributed.runtime import ask_nodes, live_nodes
from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, remove, write_atomically

PROBE = ".probe"
POLL_SECONDS = 5
# How long a wait lasts before it is announced, and then between announcements.
SECONDS_FOR_NODES, SECONDS_FOR_BUSY_CLUSTER = 30, 600


def capacity(resource: str) -> float:
    """How much of "CPU" or "GPU" the cluster has, or its autoscaler may grow it to."""
    limits = _limits(ray.get_runtime_context().get_worker_id())
    return max(ray.cluster_resources().get(resource, 0), limits.get(resource, 0))


@cache
def _limits(connection: str) -> Mapping[str, float]:
    """Looked up once for each `connection` to a cluster."""
    if reported := internals.reported_limits():
        return reported
    head = internals.head_node()
    config = ask_nodes([head], internals.autoscaler_config).get(head["NodeID"])
    if not config:
        return {}
    return {
        name: head["Resources"].get(name, 0) + most_on_workers(config, name)
        for name in ("CPU", "GPU")
    }


def most_on_workers(config: Mapping[str, Any], resource: str) -> float:
    """The most of `resource` on the worker nodes that an autoscaler's `config` allows."""
    nodes_left, types = config["max_workers"], []
    for name, node_type in config["available_node_types"].items():
        default = 0 if name == config["head_node_type"] else config["max_workers"]
        amount = node_type.get("resources", {}).get(resource, 0)
        types.append((amount, node_type.get("max_workers", default)))
    total = 0
    for amount, most_nodes in sorted(types, reverse=True):
        nodes = min(most_nodes, nodes_left)
        total, nodes_left = total + nodes * amount, nodes_left - nodes
    return total


def check_resources(needs: Mapping[str, int]) -> None:
    """Refuse `needs`, the most of each resource that a run holds at once, if beyond `capacity`."""
    for resource, needed in needs.items():
        if needed > (most := capacity(resource)):
            raise InputError(
                f"the run needs {needed} {resource}s at once, and the cluster can supply {most:g}"
            )


@contextmanager
def ready_for(
    needs: Mapping[str, int], folder: Place, say: Callable[[str], None]
) -> Iterator[None]:
    """Check the cluster for a run, then tell `say` whenever the run waits long for resources.

    `needs` is the most of each resource that the run holds at once, and `folder` its storage.
    """
    check_resources(needs)
    done = threading.Event()
    announcer = threading.Thread(target=_announce_waits, args=(say, done), daemon=True)
    announcer.start()
    try:
        if not ray.cluster_resources().get("CPU"):
            # Have the autoscaler start a node now, so that its storage can be checked.
            ray.get(ray.remote(num_cpus=1)(_nothing).remote())
        check_storage(folder)
        yield
    finally:
        done.set()
        announcer.join(1)


def _nothing() -> None:
    pass


def _announce_waits(say: Callable[[str], None], done: threading.Event) -> None:
    """Trials queue on any cluster, so only a queue that stands still is announced."""
    before, since = None, time.monotonic()
    while not done.wait(POLL_SECONDS):
        requests, total = internals.pending_requests(), ray.cluster_resources()
        names = [name for name in ("CPU", "GPU") if any(each[name] for each in requests)]
        lacking = any(each[name] > total.get(name, 0) for each in requests for name in names)
        now = (len(requests), names, [total.get(name, 0) for name in names])
        if now != before:
            before, since = now, time.monotonic()
        patience = SECONDS_FOR_NODES if lacking else SECONDS_FOR_BUSY_CLUSTER
        if names and time.monotonic() - since >= patience:
            since = time.monotonic()
            has = " and ".join(f"{total.get(name, 0):g} {name}s" for name in names)
            wanted = "more nodes" if lacking else "free resources"
            say(f"Waiting for {wanted}: the cluster has {has}. `ray status` shows what is pending.")


def check_storage(folder: Place) -> None:
    """Refuse `folder` if another node cannot read a file that this one writes there."""
    own = ray.get_runtime_context().get_node_id()
    others = [node for node in live_nodes() if node["NodeID"] != own]
    if not others:
        return
    # `check` must leave no folder behind.
    home = folder
    while isinstance(home, Path) and not home.exists():
        home = home.parent
    write_atomically(probe := home / f"{PROBE}-{uuid4().hex}", "")
    try:
        reasons = ask_nodes(others, _why_unseen, probe)
    finally:
        remove(probe)
    for node in others:
        if reason := reasons.get(node["NodeID"]):
            raise InputError(
                f"node {node['NodeManagerAddress']} cannot see {folder} ({reason}); "
                "give --out a folder that all nodes share, or an S3 URI"
            )


def _why_unseen(probe: Place) -> str:
    try:
        probe.read_bytes()
    except OSError as error:
        return error.strerror or str(error)
    return ""
