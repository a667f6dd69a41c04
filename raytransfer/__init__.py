"""Transfer in reinforcement learning, on a laptop or a Ray cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raytransfer.errors import InputError

if TYPE_CHECKING:
    from raytransfer.experiments.launch import run
    from raytransfer.experiments.plans import check
    from raytransfer.experiments.results import Run, load_run

__version__ = "0.1.0"
__all__ = ["InputError", "Run", "check", "load_run", "run"]

# Resolved on first use, because torch and Ray take seconds to import.
_HOMES = {"run": "launch", "check": "plans", "Run": "results", "load_run": "results"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'raytransfer' has no attribute {name!r}")
    return getattr(import_module(f"raytransfer.experiments.{_HOMES[name]}"), name)
