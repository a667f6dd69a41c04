"""Finding the user's own agent, in whichever form `source.policy` or `source.q` names it."""

import pickle
import zlib
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import torch
from torch import nn

from raytransfer.agents.agent import Agent
from raytransfer.agents.importers import blueprints, limits, stable_baselines_zip, zoo
from raytransfer.agents.importers.imported import ImportedAgent, call, is_callable
from raytransfer.agents.importers.live import as_agent
from raytransfer.agents.saved import MALFORMED
from raytransfer.errors import InputError
from raytransfer.runs.storage import Place, file_size, place
from raytransfer.tasks.environments import Task

TORCH_LAYERS = [x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, nn.Module)]
FLAG = "if you trust it, set allow_pickle: true beside it"


def import_agent(name: str, task: Task, allow_pickle: bool) -> Agent:
    """The user's agent, which can be stored in a run.

    Args:
        name: A `module:callable`, a Stable-Baselines3 zip or a folder with one, an RLlib
            checkpoint, or a file from `torch.save`.
        task: The task that it was trained on.
        allow_pickle: Whether the user trusts the file to run code.
    """
    found = call(name) if is_callable(name) else _read(name, task, allow_pickle)
    agent = as_agent(found, task, name)
    if is_callable(name) and isinstance(agent, ImportedAgent) and agent is not found:
        agent.maker = name
    elif not agent.storable:
        raise InputError(
            f"the network in {name} cannot be stored; give it as module:callable, a function that "
            "returns it"
        )
    return agent


def _read(name: str, task: Task, allow_pickle: bool) -> object:
    path = place(name)
    try:
        if path.exists() and not path.is_file():
            if (path / "run.json").exists():
                raise InputError(f"{path} is a run of ours; give it as the source itself")
            if not (model := zoo.find_zip(path)):
                return _from_rllib(path, allow_pickle)
            path, name = model, f"{name.rstrip('/')}/{model.name}"
        limits.check_bytes(file_size(path), name)
        file = BytesIO(path.read_bytes())
        limits.check_archive(archive := ZipFile(file), name)
        if stable_baselines_zip.is_model(archive):
            training = zoo.read_training(path, name)
            return stable_baselines_zip.read_zip(archive, training, task.spaces, name)
        if any(entry.endswith("constants.pkl") for entry in archive.namelist()):
            raise InputError(f"{name} is TorchScript; give it as module:callable, which loads it")
        return _from_torch(file, task, name, allow_pickle)
    except BadZipFile, EOFError, zlib.error, pickle.UnpicklingError:
        kinds = "a Stable-Baselines3 zip, an RLlib checkpoint or a file from torch.save"
        raise InputError(f"{name} is damaged, or is not {kinds}") from None
    except InputError:
        raise
    except (OSError, ImportError, *MALFORMED) as error:
        raise InputError(f"cannot read the agent {name}: {error}") from error


def _from_torch(file: BytesIO, task: Task, name: str, allow_pickle: bool) -> nn.Module:
    file.seek(0)
    try:
        with torch.serialization.safe_globals(list(TORCH_LAYERS)):
            module = torch.load(file, "cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError:
        if allow_pickle:
            raise
        raise InputError(
            f"{name} has classes of its own or an old format, and needs unpickling; {FLAG}"
        ) from None
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{name} holds weights without their network; give it as module:callable, a function "
            "that builds the network and loads them"
        )
    if not allow_pickle:
        limits.check_tensors(blueprints.all_tensors(module).values(), name)
        limits.check_forward(module.float(), task.layout.raw_shape, name)
    return module


def _from_rllib(path: Place, allow_pickle: bool) -> object:
    if not (isinstance(path, Path) and any(path.rglob("*state.pkl"))):
        raise InputError(
            f"{path} holds neither a Stable-Baselines3 zip nor a local RLlib checkpoint; name the "
            "folder of one agent"
        )
    if not allow_pickle:
        raise InputError(f"{path} is read as an RLlib checkpoint, which needs unpickling; {FLAG}")
    from raytransfer.distributed.rllib_checkpoints import read_checkpoint

    return read_checkpoint(path)
