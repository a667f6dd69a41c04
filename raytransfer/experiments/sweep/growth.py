"""A sweep of sources that is run again with more trials, in the folder of the first."""

from collections import Counter
from typing import Any

from raytransfer.config.files import load_config
from raytransfer.config.schema import Config, SourceExperiment
from raytransfer.config.sweeps import Sweep
from raytransfer.runs.claims import EARLIER, MAY_DIFFER
from raytransfer.runs.folder import RunFolder
from raytransfer.runs.storage import Place


def continuing(sweep: Sweep, out: Place) -> tuple[Sweep, dict[str, Any] | None]:
    """`sweep`, with the trials that `out` has numbered first; and the config that it outgrows.

    Unless it holds all of those trials it is returned as it is, and the folder will refuse it.
    """
    if not (isinstance(sweep.trials[0][1], SourceExperiment) and (out / "run.json").exists()):
        return sweep, None
    folder = RunFolder(out)
    earlier = folder.manifest.get(EARLIER, [])
    if not folder.is_sweep or (folder.config == sweep.written and not earlier):
        return sweep, None
    trials = dict(zip(_identities(sweep), sweep.trials, strict=True))
    saved = [load_config(config) for config in (*earlier, folder.config)]
    numbered = [key for each in saved if isinstance(each, Sweep) for key in _identities(each)]
    if not trials.keys() >= set(numbered):
        return sweep, None
    ordered = sweep._replace(trials=[trials[key] for key in dict.fromkeys([*numbered, *trials])])
    return ordered, folder.config if len(trials) > len(set(numbered)) else None


def _identities(sweep: Sweep) -> list[tuple[str, int]]:
    """A sweep may hold one config several times, so each comes with a count."""
    counts: Counter[str] = Counter()
    found = []
    for _, config in sweep.trials:
        counts[text := _text(config)] += 1
        found.append((text, counts[text]))
    return found


def _text(config: Config) -> str:
    """DQN's defaults depend on the task, so a key that is left out differs from any value."""
    return config.model_dump_json(exclude=set(MAY_DIFFER)) + str(
        sorted(config.dqn.model_fields_set)
    )
