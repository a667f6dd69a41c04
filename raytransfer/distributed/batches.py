"""Many tiny jobs on Ray, in batches so that its overhead is paid seldom."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray
from ray import tune

from raytransfer.distributed.cluster import capacity
from raytransfer.distributed.failures import Watch, result, submit
from raytransfer.distributed.internals import in_worker
from raytransfer.distributed.relay import relay
from raytransfer.distributed.runtime import node_name
from raytransfer.distributed.storage import RETRIES, ray_storage
from raytransfer.runs.storage import Place
from raytransfer.tasks.watchdog import EnvironmentFailedError

BATCHES_PER_CPU = 4
MOST_PER_BATCH = 500
FAILED = "environment_failed"


def in_batches[T](jobs: Sequence[T]) -> list[Sequence[T]]:
    """A few batches for each CPU, each with every n-th job, so that slow and quick jobs mix."""
    cpus = 1 if in_worker() else max(int(capacity("CPU")), 1)
    count = min(len(jobs), max(BATCHES_PER_CPU * cpus, -(-len(jobs) // MOST_PER_BATCH)))
    return [jobs[start::count] for start in range(count)]


def map_batches[T, R](
    work: Callable[[Any, Sequence[T]], R], shared: Any, jobs: Sequence[T]
) -> Iterator[R]:
    """`work(shared, batch)` as Ray tasks, yielded as they finish. A trial does them itself."""
    if in_worker():
        yield from (work(shared, batch) for batch in in_batches(jobs))
        return
    watch, stored = Watch(), ray.put(shared)
    pending = [submit(watch, work, stored, batch) for batch in in_batches(jobs)]
    while pending:
        (ready,), pending = ray.wait(pending)
        yield result(watch, ready)


def tune_batches[T, R](
    work: Callable[[Any, Sequence[T]], tuple[dict[str, float], R]],
    shared: Any,
    jobs: Sequence[T],
    receive: Callable[[R, str], None],
    storage: Place,
) -> None:
    """`work(shared, batch)` as Tune trials, each reading `shared` from the object store.

    `work` returns metrics for Tune, and a result that `receive` gets with the node's name. Tune
    keeps its records in `storage`. A failure is raised after the other batches finish. Within a
    sweep's trial, the batches run in turn.
    """
    batches = in_batches(jobs)
    if in_worker():
        for batch in batches:
            receive(work(shared, batch)[1], node_name())
        return
    watch = Watch()
    with relay(lambda message: receive(*message)) as results:
        trainable = tune.with_parameters(
            _trial, work=work, shared=shared, batches=batches, results=results, watch=watch
        )
        grid = tune.Tuner(
            trainable,
            param_space={"batch": tune.grid_search(list(range(len(batches))))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                **ray_storage(storage),
                failure_config=tune.FailureConfig(RETRIES),
                stop=_AtFailedEnvironment(),
                verbose=0,
            ),
        ).fit()
    for trial in grid:
        if message := (trial.metrics or {}).get(FAILED):
            raise EnvironmentFailedError(message)
    if grid.errors:
        raise watch.explain(grid.errors[0])
    if grid.num_terminated < len(batches):
        # Tune handles Ctrl-C itself, and returns the trials that it has finished.
        raise KeyboardInterrupt


def _trial(
    config: dict[str, int], work: Any, shared: Any, batches: Any, results: Any, watch: Watch
) -> dict[str, Any]:
    try:
        watch.refuse_retry()
    except EnvironmentFailedError as error:
        # Raised, it would be retried in every batch.
        return {FAILED: str(error)}
    with watch.applied():
        metrics, outcome = work(shared, batches[config["batch"]])
    results.put((outcome, node_name()))
    return metrics


class _AtFailedEnvironment(tune.Stopper):
    has_failed = False

    def __call__(self, trial_id: str, metrics: dict[str, Any]) -> bool:
        self.has_failed |= FAILED in metrics
        return False

    def stop_all(self) -> bool:
        return self.has_failed
