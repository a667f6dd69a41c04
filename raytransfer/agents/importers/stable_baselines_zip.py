"""The Q-network in the zip of a Stable-Baselines3 DQN or an sb3-contrib QR-DQN.

Only its weights and its readable settings are used, so nothing is unpickled. They describe the
stock policies fully, and any other is refused.
"""

import json
import re
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import torch
from torch import Tensor, nn

from raytransfer.agents.importers import limits
from raytransfer.agents.importers.layers import Standardise
from raytransfer.agents.importers.shapes import channels_first, wrong_observations
from raytransfer.errors import InputError
from raytransfer.tasks.observations import Layout

NATURE_STRIDES = (4, 2, 1)
MAX_SETTINGS_BYTES = 2**27
# The prefix of each algorithm's weights, its name, and the module of its stock policies.
ALGORITHMS = {
    "q_net": ("DQN", "stable_baselines3.dqn.policies"),
    "quantile_net": ("QRDQN", "sb3_contrib.qrdqn.policies"),
}
STOCK_EXTRACTOR = r"<class 'stable_baselines3\.common\.torch_layers\.(NatureCNN|FlattenExtractor)'>"
STOCK_ACTIVATION = r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>"


def is_model(archive: ZipFile) -> bool:
    return {"data", "policy.pth"} <= set(archive.namelist())


def read_zip(archive: ZipFile, layout: Layout, name: str) -> nn.Module:
    """A network from observations in `layout` to action values."""
    data = json.loads(_unpacked(archive, "data", name, MAX_SETTINGS_BYTES))
    file = BytesIO(_unpacked(archive, "policy.pth", name, limits.MAX_BYTES))
    weights = _read_weights(file, name)
    prefix = next((key for key in ALGORITHMS if any(w.startswith(key) for w in weights)), None)
    if prefix is None:
        raise InputError(
            f"{name} holds no Stable-Baselines3 DQN; other algorithms have no Q-values"
        )
    algorithm, stock = ALGORITHMS[prefix]
    weights = {
        key: each for key, each in weights.items() if not key.startswith(f"{prefix}_target.")
    }
    settings = data.get("policy_kwargs", {})
    try:
        if (module := data["policy_class"].get("__module__")) != stock:
            raise _NotStock(f"a policy class of its own, from {module}")
        inputs = _inputs(data["observation_space"], settings, layout, name)
        layers = _extractor(weights, f"{prefix}.features_extractor", settings)
        layers += _dense(weights, f"{prefix}.{prefix}", settings, int(data["action_space"]["n"]))
        if weights:
            raise _NotStock(f"weights that the stock policy lacks, such as {next(iter(weights))}")
    except _NotStock as what:
        raise InputError(
            f"{name} has {what}; give q as module:callable, a function that returns "
            f"{algorithm}.load({name!r})"
        ) from None
    return nn.Sequential(*inputs, *layers)


class _NotStock(Exception):
    """Names the part of a policy that only Stable-Baselines3 itself can build."""


def _unpacked(archive: ZipFile, entry: str, name: str, limit: int) -> bytes:
    size = archive.getinfo(entry).file_size
    limits.check_bytes(size, f"{entry} in {name}", limit)
    with archive.open(entry) as file:
        return file.read(size)


def _read_weights(file: BytesIO, name: str) -> dict[str, Tensor]:
    # Before torch 1.6, weights were not a zip, and were never compressed.
    if file.getvalue().startswith(b"PK"):
        limits.check_archive(ZipFile(file), name)
    file.seek(0)
    weights = torch.load(file, "cpu", weights_only=True)
    limits.check_tensors(weights.values(), name)
    return weights


def _inputs(
    space: dict[str, Any], settings: dict[str, Any], layout: Layout, name: str
) -> list[nn.Module]:
    if "spaces" in space:
        raise _NotStock("Dict observations")
    if "low" not in space:
        if not layout.flattened:
            raise wrong_observations(name, f"in a {space[':type:']}", f"a Box {layout.raw_shape}")
        return []
    shape = tuple(space["_shape" if "_shape" in space else "shape"])
    inputs = channels_first(layout, shape, name)
    # Stable-Baselines3 scales only what it takes for an image: three axes of bytes from 0 to 255.
    bounds = [set(re.findall(r"\d+", space.get(f"{k}_repr", space[k]))) for k in ("low", "high")]
    is_image = len(shape) == 3 and space["dtype"] == "uint8" and bounds == [{"0"}, {"255"}]
    if is_image and layout.pixel_range != (0, 255):
        raise wrong_observations(name, "from 0 to 255", f"the range {layout.pixel_range}")
    if is_image and settings.get("normalize_images", True):
        inputs.append(Standardise(0, 255))
    return inputs


def _extractor(weights: dict[str, Tensor], key: str, settings: dict[str, Any]) -> list[nn.Module]:
    kind = settings.get("features_extractor_class")
    if kind and not re.fullmatch(STOCK_EXTRACTOR, kind):
        raise _NotStock(f"its own features extractor, {kind}")
    if f"{key}.cnn.0.weight" not in weights:
        return [nn.Flatten()]
    layers: list[nn.Module] = []
    for place, stride in enumerate(NATURE_STRIDES):
        layers += [_take_layer(weights, f"{key}.cnn.{2 * place}", stride), nn.ReLU()]
    return [*layers, nn.Flatten(), _take_layer(weights, f"{key}.linear.0"), nn.ReLU()]


def _dense(
    weights: dict[str, Tensor], key: str, settings: dict[str, Any], actions: int
) -> list[nn.Module]:
    activation: Any = nn.ReLU
    if kind := settings.get("activation_fn"):
        if not (match := re.fullmatch(STOCK_ACTIVATION, kind)):
            raise _NotStock(f"its own activation, {kind}")
        activation = getattr(nn, match[1])
    layers = [_take_layer(weights, f"{key}.0")]
    while f"{key}.{len(layers) + 1}.weight" in weights:
        between = activation()
        own = {part: weights.pop(f"{key}.{len(layers)}.{part}") for part in between.state_dict()}
        between.load_state_dict(own)
        layers += [between, _take_layer(weights, f"{key}.{len(layers) + 1}")]
    if key.startswith("quantile_net"):
        # An action's value is the mean of its quantiles, and so itself a linear layer.
        means = {
            k: v.unflatten(0, (-1, actions)).mean(0) for k, v in layers[-1].state_dict().items()
        }
        layers[-1] = _layer(**means)
    return layers


def _take_layer(weights: dict[str, Tensor], key: str, stride: int = 1) -> nn.Module:
    return _layer(weights.pop(f"{key}.weight"), weights.pop(f"{key}.bias"), stride)


def _layer(weight: Tensor, bias: Tensor, stride: int = 1) -> nn.Module:
    outputs, inputs, *kernel = weight.shape
    with torch.device("meta"):
        layer = (
            nn.Conv2d(inputs, outputs, kernel[0], stride) if kernel else nn.Linear(inputs, outputs)
        )
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer
