"""Finding the user's own agent, in whichever form `source.q` names it."""

import pickle
import zlib
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import torch
from torch import nn

from raytransfer.agents.agent import Agent
from raytransfer.agents.importers import blueprints, limits, stable_baselines_zip
from raytransfer.agents.importers.imported import ImportedAgent, call, is_callable
from raytransfer.agents.importers.live import as_agent
from raytransfer.agents.importers.rllib import is_rllib
from raytransfer.agents.importers.stable_baselines import is_stable_baselines
from raytransfer.agents.saved import MALFORMED
from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, place
from raytransfer.tasks.environments import Task

TORCH_LAYERS = [x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, nn.Module)]
FLAG = "if you trust it, set allow_pickle: true beside q"


def import_agent(name: str, task: Task, allow_pickle: bool) -> Agent:
    """An agent that gives action values, and that can be stored.

    Args:
        name: A `module:callable`, a Stable-Baselines3 zip, an RLlib checkpoint, or a file from
            `torch.save`.
        task: The task that it was trained on.
        allow_pickle: Whether the user trusts the file to run code.
    """
    found = call(name) if is_callable(name) else _read(name, task, allow_pickle)
    agent = as_agent(found, task, name)
    if not agent.gives_values:
        raise InputError(f"{name} gives no action values, and q needs them, as a DQN has")
    is_plain_module = isinstance(found, nn.Module) and not (
        is_stable_baselines(found) or is_rllib(found)
    )
    if is_callable(name) and is_plain_module and isinstance(agent, ImportedAgent):
        agent.maker = name
    elif not agent.storable:
        raise InputError(
            f"the network in {name} cannot be stored; give q as module:callable, a function that "
            "returns a torch.nn.Module from observations to action values"
        )
    return agent


def _read(name: str, task: Task, allow_pickle: bool) -> object:
    path = place(name)
    try:
        if isinstance(path, Path) and path.is_dir():
            return _from_rllib(path, allow_pickle)
        limits.check_bytes(_size(path), name)
        file = BytesIO(path.read_bytes())
        limits.check_archive(archive := ZipFile(file), name)
        if stable_baselines_zip.is_model(archive):
            _refuse_zoo_normaliser(path, name)
            return stable_baselines_zip.read_zip(archive, task.layout, name)
        if any(entry.endswith("constants.pkl") for entry in archive.namelist()):
            raise InputError(f"{name} is TorchScript; give q as module:callable, which loads it")
        return _from_torch(file, task, name, allow_pickle)
    except (BadZipFile, EOFError, zlib.error, pickle.UnpicklingError):
        kinds = "a Stable-Baselines3 zip, an RLlib checkpoint or a file from torch.save"
        raise InputError(f"{name} is damaged, or is not {kinds}") from None
    except InputError:
        raise
    except (OSError, ImportError, *MALFORMED) as error:
        raise InputError(f"cannot read the agent {name}: {error}") from error


def _size(path: Place) -> int:
    if isinstance(path, Path):
        return path.stat().st_size
    return path.filesystem.get_file_info(str(path.path)).size or 0


def _refuse_zoo_normaliser(path: Place, name: str) -> None:
    statistics = path.parent / path.name.removesuffix(".zip") / "vecnormalize.pkl"
    if statistics.exists():
        raise InputError(
            f"{name} was trained behind the VecNormalize in {statistics}; give q as "
            f"module:callable, a function that returns DQN.load({name!r}, "
            f"env=VecNormalize.load({str(statistics)!r}, make_vec_env(ENV)))"
        )


def _from_torch(file: BytesIO, task: Task, name: str, allow_pickle: bool) -> nn.Module:
    file.seek(0)
    try:
        with torch.serialization.safe_globals(list(TORCH_LAYERS)):
            module = torch.load(file, "cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError:
        if allow_pickle:
            raise
        raise InputError(f"{name} has classes of its own, and needs unpickling; {FLAG}") from None
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{name} holds weights without their network; give q as module:callable, a function "
            "that builds the network and loads them"
        )
    if not allow_pickle:
        limits.check_tensors(blueprints.all_tensors(module).values(), name)
        limits.check_forward(module.float(), task.layout.raw_shape, name)
    return module


def _from_rllib(path: Path, allow_pickle: bool) -> object:
    if (path / "run.json").exists():
        raise InputError(f"{path} is a run of ours; give it as the source itself, without q")
    if not allow_pickle:
        raise InputError(f"{path} is read as an RLlib checkpoint, which needs unpickling; {FLAG}")
    from raytransfer.distributed.rllib_checkpoints import read_checkpoint

    return read_checkpoint(path)
