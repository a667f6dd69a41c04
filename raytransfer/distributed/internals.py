"""What Ray Core and its autoscaler have no public interface for. Check it when Ray is upgraded.

The private methods of RLlib and Train are overridden in dqn.py, train.py and train_control.py,
since each library takes seconds to import and most runs need only one.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import DEFAULT, patch

import psutil
import ray
import yaml
from ray._private import node, ray_constants
from ray._private.state import state
from ray._private.utils import get_num_cpus
from ray._private.worker import global_worker

KUBERNETES_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def container_cpus() -> int:
    """The machine's CPUs, or its container's quota."""
    return get_num_cpus(override_docker_cpu_warning=True)


def in_worker() -> bool:
    """Whether this process is a Ray worker, which has its CPU and hands no work to others."""
    return global_worker.mode == ray.WORKER_MODE


@contextmanager
def loopback_only() -> Iterator[None]:
    """Within this, a new Ray listens on loopback and contacts no other address."""
    with (
        patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        # This process read the variable when it imported Ray.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard off, its process starts and queries cloud metadata addresses.
        # The autoscaler's process has nothing to do here, and takes a second to stop.
        patch.multiple(node.Node, start_api_server=DEFAULT, start_monitor=DEFAULT),
    ):
        yield


def head_node() -> dict[str, Any]:
    """The head's entry in `ray.nodes()`."""
    nodes = [each for each in ray.nodes() if each["Alive"]]
    return next(each for each in nodes if "node:__internal_head__" in each["Resources"])


def reported_limits() -> dict[str, int]:
    """The most of each resource, if the autoscaler reports it. Ray's own autoscalers do not."""
    return state.get_max_resources_from_cluster_config() or {}


def autoscaler_config() -> dict[str, Any] | None:
    """Called on the head: the config that its autoscaler follows, or None on a fixed cluster."""
    if {"KUBERNETES_SERVICE_HOST", "RAY_CLUSTER_NAME"} <= os.environ.keys():
        return _kuberay_config()
    # Both versions of the autoscaler run on the head, with the file on their command line.
    own_cluster = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        if own_cluster in (arguments := process.info["cmdline"] or []):
            options = dict(argument.partition("=")[::2] for argument in arguments)
            if file := options.get("--autoscaling-config"):
                # Another user's autoscaler may be closed to us. The cluster then counts as fixed.
                with suppress(OSError, psutil.Error):
                    return yaml.safe_load((process.cwd() / Path(file).expanduser()).read_text())
    return None


def _kuberay_config() -> dict[str, Any] | None:
    """KubeRay's autoscaler runs in another container of the head's pod, and reads this resource."""
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    try:
        client = node_provider.KubernetesHttpApiClient(KUBERNETES_NAMESPACE.read_text().strip())
        cluster = client.get(f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}")
    except OSError:
        # KubeRay lets the head's pod read it only when autoscaling is on.
        return None
    if not cluster["spec"].get("enableInTreeAutoscaling"):
        return None
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)


def pending_requests() -> list[Counter[str]]:
    """The resources of each kind of task or actor, and each placement group, that is waiting."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    cluster = get_cluster_resource_state(global_worker.gcs_client)
    groups = [[each.request] for each in cluster.pending_resource_requests]
    groups += [each.requests for each in cluster.pending_gang_resource_requests]
    return [sum((Counter(dict(x.resources_bundle)) for x in group), Counter()) for group in groups]
