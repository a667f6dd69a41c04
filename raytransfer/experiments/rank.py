"""`rank`: which of a library's sources fit a target, found in this process."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from raytransfer.config.files import load_config
from raytransfer.config.schema import TransferExperiment
from raytransfer.correspondence.pipeline import gather_memory
from raytransfer.errors import InputError
from raytransfer.experiments.in_process import budgeted_method, check_steps, in_this_process
from raytransfer.progress import Progress
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.trust import Trust
from raytransfer.sources.library import LibrarySource, entry_of, find_library, find_source
from raytransfer.sources.ranking import Ranker, unfit_reasons
from raytransfer.tasks.given import EnvLike, as_task

COLUMNS = [
    *("source", "env", "task", "resemblance", "distance", "source_score"),
    *("bellman_residual", "lsm_distance", "race_return", "unfit"),
]
Named = str | Path | RunFolder


def rank(
    library: Named | Sequence[Named],
    target_env: EnvLike | dict[str, Any],
    steps: int = 10_000,
    seed: int = 0,
    *,
    quiet: bool = False,
    allow_code: bool = False,
    **correspondence: Any,
) -> pd.DataFrame:
    """Rank sources by how well they fit `target_env`. Starts no Ray.

    Args:
        library: The folder or S3 URI of a sweep of sources, or a plain folder of source runs; or a
            list of those, of source runs and of bundled names.
        target_env: An id, a function that makes an environment, a live one, or a config's `target`.
        steps: The most target steps: half are random, and the rest race agents of one family.
        seed: Of everything random.
        quiet: Show no progress.
        allow_code: Call the functions that a source run names.
        **correspondence: Keys of a config's `correspondence` section, such as `settings`.

    Returns:
        A row for each source, the best first. Its `source` may be given to `adapt` or in a config.
        The other columns are the evidence, which is NaN where a source did not get that far.
        `attrs["target_steps"]` counts the steps taken.

    Raises:
        InputError: The library or the target cannot be used, or no source can be mapped.

    Example:
        >>> best = rt.rank("runs/library", env).source[0]  # doctest: +SKIP
        >>> result = rt.adapt(best, None, env)  # doctest: +SKIP
    """
    check_steps(steps)
    sources, progress = _open(library, Trust(allow_code)), Progress(quiet)
    with in_this_process(), as_task(target_env) as target:
        keys = {"source": "library", "target": target.config.env, "correspondence": correspondence}
        config = load_config({"experiment": "transfer", "seed": seed} | keys)
        assert isinstance(config, TransferExperiment)
        method = budgeted_method(config, target, steps, chooses_source=True)
        entries = {name: source.entry for name, source in sources.items()}
        unfit = unfit_reasons({name: each.shape for name, each in entries.items()}, target, method)
        if len(unfit) == len(sources):
            raise InputError("; ".join(dict.fromkeys(unfit.values())))
        with progress.stage("Gathering the target's steps"):
            memory = gather_memory(target, method.config.memory_steps, seed)
        fitting = {name: source for name, source in sources.items() if name not in unfit}
        ranking = Ranker(fitting, target, memory, method, seed, progress).run(wanted=1)
    left_out = [
        {"source": name, "env": entries[name].env, "task": entries[name].task, "unfit": reason}
        for name, reason in unfit.items()
    ]
    table = pd.DataFrame(ranking.rows + left_out, columns=COLUMNS)
    table.attrs["target_steps"] = len(memory) + ranking.target_steps
    return table


def _open(library: Named | Sequence[Named], trust: Trust) -> dict[str, LibrarySource]:
    sources: dict[str, LibrarySource] = {}
    for each in library if isinstance(library, list | tuple) else [library]:
        if not isinstance(each, Named):
            raise InputError(
                f"a library holds saved sources, not a {type(each).__name__}; make one of your "
                "own agent with `experiment: source` and `source: {env: ..., policy: ...}`"
            )
        own = each.trust if isinstance(each, RunFolder) and not trust.everything else trust
        name = str(each.path if isinstance(each, RunFolder) else each)
        if members := find_library(name, own):
            sources |= members
        else:
            folder = find_source(name, own)
            sources[name] = LibrarySource(folder.path, own, entry_of(folder))
    if not sources:
        raise InputError("the library is empty")
    return sources
