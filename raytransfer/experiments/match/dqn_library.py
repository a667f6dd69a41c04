"""The library of a match that learns with DQN: agents, and their values at shared probe states."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import nn

from raytransfer.agents.modules import in_parts
from raytransfer.agents.saved import load_agent, load_memory
from raytransfer.correspondence.frames.activity import spread
from raytransfer.matching.features import Basis
from raytransfer.matching.library import Library
from raytransfer.runs.folder import RunFolder

PROBE_STATES = 400
MOST_MEMORIES = 20


@dataclass(frozen=True)
class DQNLibrary:
    runs: Mapping[str, RunFolder]
    """By name."""
    probes: np.ndarray
    """States from the agents' own play."""
    values: Library
    """A table for each source, whose states are the probes. It stands in for linear weights."""

    @classmethod
    def of(cls, runs: Mapping[str, RunFolder]) -> DQNLibrary:
        names = np.array(sorted(runs))
        sampled, parts = names[spread(len(names), MOST_MEMORIES)], []
        for name in sampled:
            memory = load_memory(runs[name], "memory")
            rows = spread(len(memory), PROBE_STATES // len(sampled))
            parts.append(memory.frames[memory.states[rows]])
        probes = np.concatenate(parts)
        tables = np.stack([in_parts(load_agent(runs[name]), probes).T for name in names])
        return cls(runs, probes, Library(tables, names, Basis.table(len(probes))))

    def table(self, network: nn.Module) -> np.ndarray:
        """(actions, probes)."""
        return in_parts(network, self.probes).T

    def run(self, source: int) -> RunFolder:
        return self.runs[self.values.names[source]]


def case_folder(number: int) -> str:
    """Where that trial's DQN is trained, within the run."""
    return f"cases/{number}"
