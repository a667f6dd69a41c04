"""The module and the connectors in an RLlib checkpoint. Reading one unpickles it."""

from pathlib import Path
from typing import Any

from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2
from ray.rllib.core.rl_module.rl_module import RLModule

from raytransfer.agents.importers.rllib import Trained
from raytransfer.errors import InputError

PIPELINES = ("env_to_module_connector", "module_to_env_connector")


def read_checkpoint(checkpoint: Path) -> Trained:
    """`checkpoint` is an Algorithm's or an env runner's, or the folder of one module in it."""
    folders = sorted(file.parent for file in checkpoint.rglob("module_state.pkl"))
    folders = [folder for folder in folders if not any(folder in each.parents for each in folders)]
    if len(folders) != 1:
        raise InputError(
            f"{checkpoint} holds {len(folders)} RLModules; name the folder of one checkpoint, or "
            "of one module in it, from RLlib's new API stack"
        )
    folder = folders[0].resolve()
    return Trained(RLModule.from_checkpoint(str(folder)), _connectors(folder))


def _connectors(module: Path) -> list[Any] | None:
    """They lie further up in the checkpoint, every level of which has its constructor's file."""
    for level in module.parents:
        if not (level / "class_and_ctor_args.pkl").exists():
            break
        for holder in (level / "env_runner", level):
            if (holder / PIPELINES[0]).is_dir():
                saved = [holder / name for name in PIPELINES if (holder / name).is_dir()]
                pipelines = [ConnectorPipelineV2.from_checkpoint(str(each)) for each in saved]
                return [connector for each in pipelines for connector in each.connectors]
    return None
