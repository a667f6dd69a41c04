"""A run's episodes and training loops on Ray. A trial has been given its CPU, and does its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import ray

from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.failures import Watch, result, submit
from raytransfer.distributed.internals import in_worker
from raytransfer.runs.checkpoints import CHECKPOINTS

if TYPE_CHECKING:
    from raytransfer.correspondence.training import Emit, Trained, TrainingLoop

TRAIN_RECORDS = f"{CHECKPOINTS}/train"


def begin_on_ray[T](
    work: Callable[..., T], *arguments: Any, wants_gpu: bool = False
) -> Callable[[], T]:
    """Start `work(*arguments)` as a task, and give a function that waits for its result."""
    if in_worker():
        return partial(work, *arguments)
    gpus = int(wants_gpu and "GPU" in ray.cluster_resources())
    watch = Watch()
    return partial(result, watch, submit(watch, work, *arguments, gpus=gpus))


def train_on_ray(loop: TrainingLoop, emit: Emit) -> Trained:
    """Run `loop` on Ray Train's workers. It must have checkpoints, to outlive one of them."""
    from raytransfer.correspondence.training import train_here

    config = loop.method.config
    if in_worker() and config.workers == 1:
        return train_here(loop, emit)
    from raytransfer.distributed.train import train_on_workers

    assert loop.checkpoints
    use_gpu = config.device != "cpu" and capacity("GPU") >= config.workers
    storage = loop.checkpoints.folder.path / TRAIN_RECORDS
    results = train_on_workers(loop, config.workers, use_gpu, emit, storage)
    return replace(results[0][1], nodes=[node for node, _ in results])
