"""Finding the user's own agent, in whichever form `source.q` names it."""

import pickle
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import torch
from torch import nn

from raytransfer.agents.importers import stable_baselines
from raytransfer.agents.importers.imported import ImportedQ, call, is_callable
from raytransfer.errors import InputError
from raytransfer.runs.storage import place
from raytransfer.tasks.environments import Task
from raytransfer.tasks.observations import Layout

TORCH_LAYERS = [x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, nn.Module)]
FLAG = "if you trust it, set allow_pickle: true beside q"


def import_agent(name: str, task: Task, allow_pickle: bool) -> ImportedQ:
    # A torch module of the user's is given pixels from 0 to 255.
    layout = replace(task.layout, pixel_range=(0.0, 255.0))
    if is_callable(name):
        return ImportedQ.of(call(name), layout, task.actions, name)
    path = place(name)
    try:
        if isinstance(path, Path) and path.is_dir():
            module, layout = _from_rllib(path, task, allow_pickle)
        else:
            file = BytesIO(path.read_bytes())
            archive = ZipFile(file)
            if {"data", "policy.pth"} <= set(archive.namelist()):
                module, shape, top = stable_baselines.read_dqn(archive, name)
                layout = _expecting(shape, (0.0, top) if top else None, task, name)
            else:
                module = _from_torch(file, name, allow_pickle)
    except BadZipFile:
        kinds = "a Stable-Baselines3 zip, an RLlib checkpoint or a file from torch.save"
        raise InputError(f"{name} is damaged, or is not {kinds}") from None
    except InputError:
        raise
    except (OSError, ImportError, AttributeError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot read the agent {name}: {error}") from error
    return ImportedQ.of(module, layout, task.actions, name)


def _from_torch(file: BytesIO, name: str, allow_pickle: bool) -> nn.Module:
    if any(entry.endswith("constants.pkl") for entry in ZipFile(file).namelist()):
        raise InputError(f"{name} is TorchScript; give q as module:callable, which loads it")
    file.seek(0)
    try:
        with torch.serialization.safe_globals(list(TORCH_LAYERS)):
            module = torch.load(file, "cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError:
        raise InputError(f"{name} has classes of its own, and needs unpickling; {FLAG}") from None
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{name} holds weights without their network; give q as module:callable, a function "
            "that builds the network and loads them"
        )
    return module


def _from_rllib(path: Path, task: Task, allow_pickle: bool) -> tuple[nn.Module, Layout]:
    if (path / "run.json").exists():
        raise InputError(f"{path} is a run of ours; give it as the source itself, without q")
    if not allow_pickle:
        raise InputError(f"{path} is read as an RLlib checkpoint, which needs unpickling; {FLAG}")
    from raytransfer.distributed.rllib_checkpoints import read_dqn

    module, space = read_dqn(path)
    if len(space.shape) != 3:
        return module, _expecting(space.shape, None, task, str(path))
    bounds = (float(space.low.min()), float(space.high.max())) if space.is_bounded() else None
    return module, _expecting((space.shape[2], *space.shape[:2]), bounds, task, str(path))


def _expecting(
    shape: tuple[int, ...], pixel_range: tuple[float, float] | None, task: Task, name: str
) -> Layout:
    """The layout of an agent that takes `shape`, with channels first if it can."""
    layout = task.layout
    if layout.pixels and shape == layout.state_shape:
        return Layout(shape, shape, False, pixel_range or layout.pixel_range)
    if shape != layout.raw_shape and not layout.flattened:
        raise InputError(
            f"{name} takes observations of shape {shape}, and {task} gives {layout.raw_shape}; "
            "name an env that has the wrappers it was trained with"
        )
    return replace(layout, pixel_range=pixel_range or layout.pixel_range)
