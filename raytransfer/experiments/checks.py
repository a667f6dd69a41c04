"""From a config to a checked plan. Starts no Ray."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import torch

from raytransfer.config import SourceExperiment, TransferExperiment
from raytransfer.config_files import ConfigLike, load_config
from raytransfer.errors import InputError
from raytransfer.experiments.plans import SourcePlan, TransferPlan, plan_source, plan_transfer

if TYPE_CHECKING:
    from raytransfer.experiments.match_plan import MatchPlan

Plan: TypeAlias = "SourcePlan | TransferPlan | MatchPlan"
# Each worker is a process of about half a gigabyte.
MOST_WORKERS_PER_CPU = 4


def check(config: ConfigLike, overrides: Sequence[str] = ()) -> Plan:
    """Validate an experiment, its tasks and its sources, or raise InputError."""
    loaded = load_config(config, overrides)
    if isinstance(loaded, SourceExperiment):
        return plan_source(loaded)
    if isinstance(loaded, TransferExperiment):
        return plan_transfer(loaded)
    # Numba and scikit-learn would add a second or two to the other kinds.
    from raytransfer.experiments.match_plan import plan_match

    return plan_match(loaded)


def check_fits_this_machine(plan: Plan) -> None:
    """Refuse what an embedded Ray would wait for without end, or run out of memory starting."""
    cpus = os.cpu_count() or 1
    if plan.cpus > MOST_WORKERS_PER_CPU * cpus:
        raise InputError(
            f"{plan.cpus} workers are too many for this machine's {cpus} CPUs; "
            "ask for fewer, or use a cluster"
        )
    if isinstance(plan, TransferPlan):
        settings = plan.config.correspondence
        if settings.device == "cuda" and torch.cuda.device_count() < settings.workers:
            raise InputError(
                f"correspondence.device is cuda, which needs a GPU for each of {settings.workers} "
                f"workers; this machine has {torch.cuda.device_count()}"
            )
