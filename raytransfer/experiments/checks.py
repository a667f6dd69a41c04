"""From a config to a checked plan. Starts no Ray."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from raytransfer.config.files import ConfigLike, load_config
from raytransfer.config.schema import Config, MatchExperiment, SourceExperiment
from raytransfer.config.sweeps import Sweep
from raytransfer.errors import InputError
from raytransfer.experiments.inputs import fingerprints
from raytransfer.experiments.planner import Planner
from raytransfer.experiments.plans import SourcePlan
from raytransfer.experiments.sweep.growth import continuing
from raytransfer.experiments.sweep.plan import SweepPlan, TrialPlan
from raytransfer.runs.claims import check_usable
from raytransfer.runs.storage import Place, place
from raytransfer.tasks.watchdog import watching

type Plan = TrialPlan | SweepPlan
# Each worker is a process of about half a gigabyte.
MOST_WORKERS_PER_CPU = 4


def check(
    config: ConfigLike,
    overrides: Sequence[str] = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
) -> Plan:
    """Raise the InputError that `run` would with these arguments, and change nothing."""
    plan = check_locally(config, overrides, out, address)
    if address := cluster_address(address):
        from raytransfer.distributed.runtime import connected

        with Path(os.devnull).open("w") as log, connected(address, 0, log):
            check_cluster(plan, place(out) if out else None)
    return plan


def check_locally(
    config: ConfigLike, overrides: Sequence[str], out: str | Path | None, address: str | None
) -> Plan:
    loaded, planner = load_config(config, overrides), Planner()
    plan: Plan
    if isinstance(loaded, Sweep):
        loaded, smaller = continuing(loaded, place(out)) if out else (loaded, None)
        points, configs = map(list, zip(*loaded.trials, strict=True))
        # Seeds share the source that is trained for the first.
        with watching(max(each.step_seconds for each in configs)):
            trials = [_plan(each, planner, configs[0].seed) for each in configs]
        plan = SweepPlan(loaded.written, loaded.keys.tune, points, trials, smaller)
    else:
        with watching(loaded.step_seconds):
            plan = _plan(loaded, planner, loaded.seed)
    if plan.driver_needs_gpu and not torch.cuda.is_available():
        raise InputError("DQN's device is cuda, and the driver's machine has no GPU")
    if not cluster_address(address):
        _check_fits_this_machine(plan)
    if out:
        _check_out(place(out), plan)
    return plan


def check_cluster(plan: Plan, out: Place | None) -> None:
    from raytransfer.distributed.cluster import check_resources, check_storage

    check_resources(plan.resources)
    if out:
        check_storage(out)


def cluster_address(address: str | None) -> str | None:
    """None if Ray is to start embedded."""
    if "ray" in sys.modules and getattr(sys.modules["ray"], "is_initialized", bool)():
        return "auto"
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def step_seconds(plan: Plan) -> float:
    """A sweep allows all its trials the longest that any asks for."""
    trials = plan.trials if isinstance(plan, SweepPlan) else [plan]
    return max(trial.config.step_seconds for trial in trials)


def written(plan: Plan) -> dict[str, Any]:
    """The config as a run's folder keeps it."""
    return plan.written if isinstance(plan, SweepPlan) else plan.config.model_dump(mode="json")


def outgrown(plan: Plan) -> dict[str, Any] | None:
    """The config that `plan` replaces in its folder, by adding trials to it."""
    return plan.outgrown if isinstance(plan, SweepPlan) else None


def _plan(config: Config, planner: Planner, source_seed: int) -> TrialPlan:
    if isinstance(config, SourceExperiment):
        _check_q(source := planner.source(config))
        return source
    if not isinstance(config, MatchExperiment):
        transfer = planner.transfer(config, source_seed)
        for origin in transfer.sources.values():
            if isinstance(origin, SourcePlan):
                _check_q(origin)
        return transfer
    # Numba and scikit-learn would add a second or two to the other kinds.
    from raytransfer.experiments.match import dqn_plan, linear_plan

    if config.learner.trainer == "dqn":
        return dqn_plan.plan_dqn_match(config)
    return linear_plan.plan_linear_match(config)


def _check_q(plan: SourcePlan) -> None:
    if (name := plan.config.source.q) and plan.agent and not plan.agent.gives_values:
        raise InputError(f"{name} gives no action values, as q needs; give it as policy")


def _check_fits_this_machine(plan: Plan) -> None:
    """Refuse what an embedded Ray would wait for without end, or run out of memory starting."""
    needs, cpus = plan.resources, os.cpu_count() or 1
    if needs["CPU"] > MOST_WORKERS_PER_CPU * cpus:
        raise InputError(
            f"{needs['CPU']} workers are too many for this machine's {cpus} CPUs; "
            "ask for fewer, or give a cluster's --address"
        )
    if needs.get("GPU", 0) > torch.cuda.device_count():
        raise InputError(
            f"device cuda needs {needs['GPU']} GPUs at once, and this machine has "
            f"{torch.cuda.device_count()}"
        )


def _check_out(out: Place, plan: Plan) -> None:
    if isinstance(out, Path) and {"runtime_resources", "working_dir_files"} <= set(out.parts):
        raise InputError(
            f"{out} lies in the job's working folder, which Ray deletes; give --out an absolute "
            "path that all nodes share, or an S3 URI"
        )
    try:
        check_usable(out, outgrown(plan) or written(plan), fingerprints(written(plan)))
    except OSError as error:
        raise InputError(f"cannot reach {out}: {error.strerror or error}") from error
