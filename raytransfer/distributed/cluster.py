"""What a cluster can supply and see. Ray itself would wait for the rest without end."""

import os
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

import ray
from ray._private.state import state

from raytransfer.distributed.runtime import on_node
from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, remove, write_atomically

PROBE = ".probe"


def capacity(resource: str) -> float:
    """What the cluster has, or what its autoscaler may grow it to."""
    most = state.get_max_resources_from_cluster_config() or {}
    return max(ray.cluster_resources().get(resource, 0), most.get(resource, 0))


def check_resources(needs: Mapping[str, int]) -> None:
    if "RAY_CLUSTER_NAME" in os.environ and not state.get_max_resources_from_cluster_config():
        # KubeRay's first autoscaler does not tell how far it may grow.
        return
    for resource, needed in needs.items():
        if needed > (most := capacity(resource)):
            raise InputError(
                f"the run needs {needed} {resource}s at once, and the cluster can supply {most:g}"
            )


def check_storage(folder: Place) -> None:
    """Have every other node look for a file that is written here."""
    own = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != own]
    if not others:
        return
    # `check` must leave no folder behind.
    home = folder
    while isinstance(home, Path) and not home.exists():
        home = home.parent
    write_atomically(probe := home / f"{PROBE}-{uuid4().hex}", "")
    try:
        look = ray.remote(_why_unseen)
        answers = [look.options(**on_node(node["NodeID"])).remote(probe) for node in others]
        # A node that is leaving never answers, and needs no storage.
        ready, _ = ray.wait(answers, num_returns=len(answers), timeout=60)
        for node, answer in zip(others, answers, strict=True):
            if answer not in ready:
                ray.cancel(answer)
            elif reason := ray.get(answer):
                raise InputError(
                    f"node {node['NodeManagerAddress']} cannot see {folder} ({reason}); "
                    "give --out a folder that all nodes share, or an S3 URI"
                )
    finally:
        remove(probe)


def _why_unseen(probe: Place) -> str:
    try:
        probe.read_bytes()
    except OSError as error:
        return error.strerror or str(error)
    return ""
