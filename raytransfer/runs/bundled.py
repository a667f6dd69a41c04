"""The source runs that ship in the package."""

from pathlib import Path


def bundled_sources() -> dict[str, Path]:
    manifests = sorted(Path(__file__).parents[1].glob("bundled/*/run.json"))
    return {manifest.parent.name: manifest.parent for manifest in manifests}
