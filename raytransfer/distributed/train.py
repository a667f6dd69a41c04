"""A correspondence loop on Ray Train's TorchTrainer."""

import ipaddress
import os
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError
from ray.util.placement_group import PlacementGroup
from torch import Tensor

from raytransfer.correspondence.worker import Worker
from raytransfer.distributed.failures import Watch
from raytransfer.distributed.relay import relay
from raytransfer.distributed.runtime import SETTINGS, node_name
from raytransfer.distributed.storage import RETRIES, ray_storage
from raytransfer.distributed.train_control import FixedWorkers, OneMachine, group_prefix
from raytransfer.errors import InputError
from raytransfer.hardware import keep_freed_memory
from raytransfer.runs.storage import Place
from raytransfer.tasks.watchdog import EnvironmentFailedError

Emit = Callable[[Any], None]
# Each of these starts a process. `release_workers` replaces the cleaner, which needs the dashboard.
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")


class _Trainer(TorchTrainer):
    def _register_sigint_handler(self, controller: Any) -> None:
        """Train's handler would abort without saving, and exit with status 0."""

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ not in UNUSED_CALLBACKS]

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        arguments["scaling_policy"] = FixedWorkers(self.scaling_config)
        return super()._initialize_and_run_controller(**arguments)


def train_on_workers[T](
    loop: Callable[[Worker, Emit], T], workers: int, use_gpu: bool, receive: Emit, storage: Place
) -> list[tuple[str, T]]:
    """Run `loop` on each of `workers`, and give each one's node and result.

    `receive` gets what the loops emit, and Train keeps its records in `storage`. If a worker dies,
    all start `loop` again.
    """
    backend = "nccl" if use_gpu else "gloo"
    resources, watch = {"CPU": 1, "GPU": int(use_gpu)}, Watch()
    # Train hands metrics to the driver only at the end, and only those with a checkpoint.
    with TemporaryDirectory() as scratch, relay(receive) as queue, patch.dict(os.environ, SETTINGS):
        if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
            group = OneMachine(backend, scratch)
        else:
            group = TorchConfig(backend)
        trainer = _Trainer(
            _train_on_worker,
            train_loop_config={"loop": ray.put(loop), "queue": queue, "watch": watch},
            torch_config=group,
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu=use_gpu, resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(
                **ray_storage(storage), failure_config=ray.train.FailureConfig(RETRIES)
            ),
        )
        try:
            results = trainer.fit().return_value
        except KeyboardInterrupt:
            release_workers(storage)
            raise
        except ray.train.WorkerGroupError as error:
            raise _cause(error, watch) from None
    if isinstance(results, Exception):
        raise results
    return results


def _cause(error: ray.train.WorkerGroupError, watch: Watch) -> BaseException:
    """When one worker fails, the others fail too, as they wait for its gradients."""
    failures = list(error.worker_failures.values())
    if bad_input := [each for each in failures if isinstance(each, InputError)]:
        return bad_input[0]
    if any(isinstance(each, WorkerHealthCheckFailedError) for each in failures):
        return watch.why_workers_died()
    watch.check(RETRIES)
    return error


def release_workers(storage: Place) -> None:
    """Free the CPUs of a trainer whose driver has died, which Ray holds until the job ends."""
    where = ray_storage(storage)
    prefix = group_prefix(where["storage_path"], where["name"])
    for group_id, group in ray.util.placement_group_table().items():
        if group["state"] != "REMOVED" and group["name"].startswith(prefix):
            identity = ray.PlacementGroupID(bytes.fromhex(group_id))
            ray.util.remove_placement_group(PlacementGroup(identity))


def _train_on_worker(config: dict[str, Any]) -> list[Any] | Exception:
    keep_freed_memory()
    context = ray.train.get_context()
    worker = Worker(context.get_world_rank(), get_device(), _average, _share)
    if worker.device.type == "cuda":
        torch.cuda.set_device(worker.device)
    watch, refusal = config["watch"], None
    try:
        watch.refuse_retry()
    except EnvironmentFailedError as error:
        refusal = error
    # Returned by every worker, since Train would start them again if one raised it.
    if refusals := [each for each in _from_all(refusal) if each]:
        return refusals[0]
    with watch.applied():
        result = ray.get(config["loop"])(worker, config["queue"].put)
    return _from_all((node_name(), result))


def _from_all[T](own: T) -> list[T]:
    values = [own] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, own)
    return values


def _average(tensors: list[Tensor]) -> None:
    """Average over the workers, in place. DDP does not suit networks called twice in an update."""
    workers = torch.distributed.get_world_size()
    if workers == 1:
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors]).to(get_device()) / workers
    torch.distributed.all_reduce(flat)
    for tensor, mean in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(mean.view(tensor.shape))


def _share[T](value: T) -> T:
    """The first worker's `value`."""
    shared = [value]
    torch.distributed.broadcast_object_list(shared)
    return shared[0]
