"""What earlier versions stored in another way. Runs are read as they are, and never rewritten."""

from typing import Any

import numpy as np

from raytransfer.runs.folder import RunFolder


def correspondence_arguments(stored: dict[str, Any]) -> dict[str, Any]:
    """The arguments that build a stored map, in today's names."""
    arguments = {"generator": "warp", **stored}
    if wiring := arguments.pop("wiring", None):
        arguments["action_map"] = dict(zip(("performs", "spare"), wiring, strict=True))
    if arguments["generator"] == "layered" and len(arguments["source_shape"]) == 2:
        arguments["generator"] = "vector"
    return arguments


def start_arrays(folder: RunFolder, name: str) -> dict[str, np.ndarray]:
    """What an unfinished run's method has kept for training, which is now under `name`."""
    if folder.has("checkpoints/clutter.npz"):
        return {"clutter": folder.read_arrays("checkpoints/clutter")["frames"]}
    return folder.read_arrays(name) if folder.has(f"{name}.npz") else {}


def outdated_vector_model(folder: RunFolder) -> int | None:
    """Its number of actions, if a source of vectors has a model of next states alone."""
    arguments = folder.read_weights("dynamics")[1]
    return arguments.get("actions") if "stacked" in arguments else None
