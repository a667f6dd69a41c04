"""Many tiny jobs on Ray, in batches so that its overhead is paid seldom."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import ray
from ray import tune
from ray.exceptions import RayTaskError

from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.relay import relay
from raytransfer.distributed.runtime import in_worker, node_name
from raytransfer.distributed.storage import RETRIES, ray_storage
from raytransfer.errors import InputError
from raytransfer.runs.storage import Place

BATCHES_PER_CPU = 4
MOST_PER_BATCH = 500
T = TypeVar("T")
R = TypeVar("R")


def in_batches(jobs: Sequence[T]) -> list[Sequence[T]]:
    """A few batches for each CPU, each with every n-th job, so that slow and quick jobs mix."""
    cpus = 1 if in_worker() else max(int(capacity("CPU")), 1)
    count = min(len(jobs), max(BATCHES_PER_CPU * cpus, -(-len(jobs) // MOST_PER_BATCH)))
    return [jobs[start::count] for start in range(count)]


def map_batches(
    work: Callable[[Any, Sequence[T]], R], shared: Any, jobs: Sequence[T]
) -> Iterator[R]:
    """`work(shared, batch)` as Ray tasks, yielded as they finish. A trial does them itself."""
    if in_worker():
        yield from (work(shared, batch) for batch in in_batches(jobs))
        return
    task, stored = ray.remote(work), ray.put(shared)
    pending = [task.remote(stored, batch) for batch in in_batches(jobs)]
    while pending:
        (ready,), pending = ray.wait(pending)
        try:
            yield ray.get(ready)
        except RayTaskError as error:
            raise _plain(error) from None


def tune_batches(
    work: Callable[[Any, Sequence[T]], tuple[dict[str, float], R]],
    shared: Any,
    jobs: Sequence[T],
    receive: Callable[[R, str], None],
    storage: Place,
) -> None:
    """`work(shared, batch)` as Tune trials, each reading `shared` from the object store.

    It gives metrics for Tune, and a result that `receive` gets with the node's name. A failure is
    raised after the rest finish. Within a trial, the batches run in turn.
    """
    batches = in_batches(jobs)
    if in_worker():
        for batch in batches:
            receive(work(shared, batch)[1], node_name())
        return
    with relay(lambda message: receive(*message)) as results:
        trainable = tune.with_parameters(
            _trial, work=work, shared=shared, batches=batches, results=results
        )
        grid = tune.Tuner(
            trainable,
            param_space={"batch": tune.grid_search(list(range(len(batches))))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                **ray_storage(storage), failure_config=tune.FailureConfig(RETRIES), verbose=0
            ),
        ).fit()
    if grid.errors:
        raise _plain(grid.errors[0])
    if grid.num_terminated < len(batches):
        # Tune takes Ctrl-C for itself, and returns what it has.
        raise KeyboardInterrupt


def _trial(config: dict[str, int], work: Any, shared: Any, batches: Any, results: Any) -> Any:
    metrics, result = work(shared, batches[config["batch"]])
    results.put((result, node_name()))
    return metrics


def _plain(error: Exception) -> Exception:
    """Bad input met in a worker, without Ray's traceback around it."""
    cause = getattr(error, "cause", None)
    return cause if isinstance(cause, InputError) else error
