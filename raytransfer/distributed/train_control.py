"""What Ray Train's controller is given. It starts a second sooner if none of it imports torch."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2._internal.execution.worker_group import worker_group


def group_prefix(storage_path: str, name: str) -> str:
    """How the names of a trainer's placement groups begin, given its RunConfig's arguments."""
    return f"train {storage_path}/{name} "


class FixedWorkers(FixedScalingPolicy):
    """Does without Ray Data's coordinator, a process that every start would wait for.

    An autoscaler still sees the workers' placement group.
    """

    def after_controller_start(self, train_run_context: Any) -> None:
        """Give the workers' placement groups a name, by which `release_workers` finds them."""
        config = train_run_context.run_config
        prefix = group_prefix(config.storage_path, config.name)
        worker_group.placement_group = lambda **options: ray.util.placement_group(
            name=prefix + uuid4().hex, **options
        )

    def _maybe_send_resource_request(self) -> None:
        pass


@dataclass
class OneMachine(BackendConfig):
    """Workers meet through a file, since torch's own rendezvous listens on every interface."""

    backend: str
    meeting_folder: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _OneMachineBackend


class _OneMachineBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, workers: Any, backend_config: OneMachine) -> None:
        # A new file each time, since workers meet again after a failure.
        size, file = len(workers), str(Path(backend_config.meeting_folder, uuid4().hex))
        joins = [
            workers.execute_single_async(rank, _join, backend_config.backend, file, rank, size)
            for rank in range(size)
        ]
        ray.get(joins)


def _join(backend: str, file: str, rank: int, size: int) -> None:
    from torch import distributed

    loopback = socket.if_indextoname(1)
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = distributed.FileStore(file, size)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
