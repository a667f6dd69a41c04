"""Transfer in reinforcement learning, on a laptop or a Ray cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raytransfer.errors import InputError, TrialsFailedError

if TYPE_CHECKING:
    from raytransfer.experiments.adapt import adapt
    from raytransfer.experiments.checks import check
    from raytransfer.experiments.launch import run
    from raytransfer.experiments.rank import rank
    from raytransfer.experiments.results import Run, compare, load_run, report
    from raytransfer.matching.lsm import LatentStructureMatcher
    from raytransfer.tasks.variants.wrapper import Disguise

__version__ = "0.6.0"
__all__ = [
    "Disguise",
    "InputError",
    "LatentStructureMatcher",
    "Run",
    "TrialsFailedError",
    "adapt",
    "check",
    "compare",
    "load_run",
    "rank",
    "report",
    "run",
]

# Resolved on first use, because torch and Ray take seconds to import.
_HOMES = {
    "adapt": "experiments.adapt",
    "rank": "experiments.rank",
    "run": "experiments.launch",
    "check": "experiments.checks",
    "Run": "experiments.results",
    "compare": "experiments.results",
    "report": "experiments.results",
    "load_run": "experiments.results",
    "LatentStructureMatcher": "matching.lsm",
    "Disguise": "tasks.variants.wrapper",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raytransfer' has no attribute {name!r}")
    return getattr(import_module(f"raytransfer.{_HOMES[name]}"), name)
