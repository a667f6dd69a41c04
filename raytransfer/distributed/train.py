"""The correspondence loop on Ray Train's TorchTrainer."""

import hashlib
import ipaddress
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from torch import nn

from raytransfer.agents.networks import to_arrays
from raytransfer.config import CorrespondenceConfig, LossConfig
from raytransfer.correspondence.generators import Correspondence
from raytransfer.correspondence.learner import Problem, Worker, learn
from raytransfer.distributed.relay import relay
from raytransfer.distributed.rendezvous import LoopbackTorchConfig
from raytransfer.distributed.runtime import cluster_gpus
from raytransfer.hardware import keep_freed_memory


class Trained(NamedTuple):
    weights: dict[str, np.ndarray]
    digests: list[str]
    """Of each worker's final weights."""


def train_correspondence(
    start: Correspondence,
    problem: Problem,
    weights: LossConfig,
    settings: CorrespondenceConfig,
    seed: int,
    on_metrics: Callable[[dict[str, float]], None],
) -> Trained:
    """Train a copy of `start`. Nothing passes through storage, so nodes need share none."""
    use_gpu = settings.device == "cuda" or (
        settings.device == "auto" and cluster_gpus() >= settings.workers
    )
    backend = "nccl" if use_gpu else "gloo"
    # Train hands metrics to the driver only at the end, and only those with a checkpoint.
    with TemporaryDirectory() as scratch, relay(on_metrics) as metrics:
        if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
            group = LoopbackTorchConfig(backend, meeting_file=str(Path(scratch, "rendezvous")))
        else:
            group = TorchConfig(backend)
        trainer = TorchTrainer(
            _train_on_worker,
            train_loop_config={
                "arguments": ray.put((start, problem, weights, settings, seed)),
                "metrics": metrics,
            },
            torch_config=group,
            scaling_config=ray.train.ScalingConfig(num_workers=settings.workers, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(name="correspondence", storage_path=scratch),
        )
        with _ordinary_interrupts():
            return trainer.fit().return_value


@contextmanager
def _ordinary_interrupts() -> Iterator[None]:
    """Train answers Ctrl-C by exiting with status 0, and leaves its handler in place after."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


def _train_on_worker(config: dict[str, Any]) -> Trained:
    keep_freed_memory()
    pair, problem, weights, settings, seed = ray.get(config["arguments"])
    rank = ray.train.get_context().get_world_rank()
    worker = Worker(rank, get_device(), _average_gradients)
    for row in learn(pair, problem, weights, settings, seed, worker):
        ray.train.report(row)
        if rank == 0:
            config["metrics"].put(row)
    trained = to_arrays(pair)
    digest = hashlib.sha256(b"".join(array.tobytes() for array in trained.values())).hexdigest()
    digests = [""] * settings.workers
    torch.distributed.all_gather_object(digests, digest)
    return Trained(trained, digests)


def _average_gradients(parameters: list[nn.Parameter]) -> None:
    """One message for all gradients. DDP's hooks do not suit networks called several times."""
    workers = torch.distributed.get_world_size()
    if workers == 1:
        return
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients]) / workers
    torch.distributed.all_reduce(flat)
    parts = flat.split([gradient.numel() for gradient in gradients])
    for gradient, mean in zip(gradients, parts, strict=True):
        gradient.copy_(mean.view(gradient.shape))
