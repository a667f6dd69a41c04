"""Building a match run's library, from whatever mix of sources its config names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raytransfer.distributed.batches import map_batches
from raytransfer.experiments.match.linear_plan import LinearMatchPlan
from raytransfer.matching.cases import named_env, train_sources
from raytransfer.matching.features import typical_states
from raytransfer.matching.library import Library
from raytransfer.progress import Progress
from raytransfer.runs.folder import RunFolder
from raytransfer.tasks.worlds import discrete_sizes

PROBE_STATES = 4_000
PARTS = "library_parts"


def build_library(
    plan: LinearMatchPlan, deep: Mapping[str, RunFolder], folder: RunFolder, progress: Progress
) -> dict[str, Any]:
    parts = [Library.from_arrays(arrays) for arrays in folder.read_parts(PARTS)]
    done = {name for part in parts for name in part.names.tolist()}
    jobs = [task for name, task in plan.to_train.items() if name not in done]
    with progress.stage("Training sources", len(plan.to_train)) as advance:
        shared = (plan.config, plan.basis, plan.targets[0].actions)
        for part in map_batches(train_sources, shared, jobs):
            folder.add_part(PARTS, part.arrays())
            parts.append(part)
            advance(count := sum(map(len, parts)), f"{count:,} sources")
    parts += [_project(plan, name, run) for name, run in deep.items()]
    library = Library.joined([*plan.imported, *parts])
    folder.write_arrays("library", library.arrays() | {"discount": plan.config.learner.discount})
    folder.remove(PARTS)
    return {
        "sources": len(library),
        "sources_trained": len(plan.to_train) + len(plan.deep_to_train),
    }


def _project(plan: LinearMatchPlan, name: str, run: RunFolder) -> Library:
    """A deep source, as the weights that best give its action values at the shared probe states."""
    from raytransfer.agents.modules import as_policy
    from raytransfer.agents.saved import load_agent

    with named_env(plan.targets[0]) as env:
        if sizes := discrete_sizes(env.observation_space):
            states = np.arange(plan.basis.features)[:, None]
            parts = np.unravel_index(states[:, 0], sizes)
            inputs = np.hstack(
                [np.eye(n, dtype=np.float32)[part] for n, part in zip(sizes, parts, strict=True)]
            )
        else:
            inputs = states = typical_states(env, PROBE_STATES, seed=1)
    values = as_policy(load_agent(run))(inputs)
    return Library(plan.basis.fit_weights(states, values)[None], np.array([name]), plan.basis)
