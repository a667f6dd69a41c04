"""What Tune and Train are told of a run's storage, and of failures."""

from pathlib import Path
from typing import Any

from raytransfer.runs.storage import Place

# How often work starts again after its worker dies.
RETRIES = 3


def ray_storage(folder: Place) -> dict[str, Any]:
    """The arguments of a RunConfig that put its records in `folder`."""
    if isinstance(folder, Path):
        return {"name": folder.name, "storage_path": str(folder.parent)}
    inner = {"name": folder.name, "storage_path": str(folder.path.parent)}
    return inner | {"storage_filesystem": folder.filesystem}
