"""A torch process group for workers on one machine, with no port open to the network."""

import os
import socket
from dataclasses import dataclass
from typing import Any

import ray
import torch.distributed
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class LoopbackTorchConfig(TorchConfig):
    """Workers meet through a file, since torch's own rendezvous listens on every interface."""

    meeting_file: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: LoopbackTorchConfig) -> None:
        size = len(worker_group)
        joins = [
            worker_group.execute_single_async(rank, _join, backend_config, rank, size)
            for rank in range(size)
        ]
        ray.get(joins)


def _join(config: LoopbackTorchConfig, rank: int, size: int) -> None:
    loopback = socket.if_indextoname(1)
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    store = torch.distributed.FileStore(config.meeting_file, size)
    torch.distributed.init_process_group(config.backend, store=store, rank=rank, world_size=size)
