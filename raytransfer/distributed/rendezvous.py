"""A torch process group for workers on one machine, with no port open to the network."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
import torch.distributed
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class LoopbackTorchConfig(TorchConfig):
    """Workers meet through a file, since torch's own rendezvous listens on every interface."""

    meeting_folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: LoopbackTorchConfig) -> None:
        # A new file each time, since workers meet again after a failure.
        size, file = len(worker_group), str(Path(backend_config.meeting_folder, uuid4().hex))
        joins = [
            worker_group.execute_single_async(rank, _join, backend_config.backend, file, rank, size)
            for rank in range(size)
        ]
        ray.get(joins)


def _join(backend: str, file: str, rank: int, size: int) -> None:
    loopback = socket.if_indextoname(1)
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = torch.distributed.FileStore(file, size)
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
