"""The Q-network in a Stable-Baselines3 DQN's zip, from its weights and its readable settings."""

import json
import re
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import torch
from torch import Tensor, nn

from raytransfer.errors import InputError

NATURE_STRIDES = (4, 2, 1)
EXTRACTOR = "q_net.features_extractor"


def read_dqn(archive: ZipFile, name: str) -> tuple[nn.Module, tuple[int, ...], float | None]:
    """The network, the shape that it takes, and the top of its pixels' range if it scales them."""
    data = json.loads(archive.read("data"))
    weights = torch.load(BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
    if "q_net.q_net.0.weight" not in weights:
        raise InputError(
            f"{name} holds no Stable-Baselines3 DQN; other algorithms have no Q-values"
        )
    settings, space = data.get("policy_kwargs", {}), data["observation_space"]
    extractor = _class_name(settings.get("features_extractor_class", ""))
    if extractor not in ("", "NatureCNN", "FlattenExtractor") or "spaces" in space:
        raise InputError(
            f"{name} has its own features extractor; give q as module:callable, a function that "
            "returns DQN.load(...).q_net"
        )
    layers: list[nn.Module] = [nn.Flatten()]
    if f"{EXTRACTOR}.cnn.0.weight" in weights:
        layers = []
        for place, stride in enumerate(NATURE_STRIDES):
            layers += [_layer(weights, f"{EXTRACTOR}.cnn.{2 * place}", stride), nn.ReLU()]
        layers += [nn.Flatten(), _layer(weights, f"{EXTRACTOR}.linear.0"), nn.ReLU()]
    activation = _class_name(settings.get("activation_fn", "")) or "ReLU"
    if not hasattr(nn, activation):
        raise InputError(f"{name} has its own activation, {activation}; give q as module:callable")
    dense = [
        key.removesuffix(".weight")
        for key in weights
        if re.fullmatch(r"q_net.q_net.\d+.weight", key)
    ]
    for key in dense:
        layers += [_layer(weights, key), getattr(nn, activation)()]
    shape = tuple(space.get("_shape") or space.get("shape") or ())
    is_image = len(shape) == 3 and space.get("dtype") == "uint8"
    scaled = is_image and settings.get("normalize_images", True)
    return nn.Sequential(*layers[:-1]), shape, 1.0 if scaled else None


def _class_name(text: Any) -> str:
    return str(text).rstrip("'>").rpartition(".")[2]


def _layer(weights: dict[str, Tensor], key: str, stride: int = 1) -> nn.Module:
    outputs, inputs, *kernel = weights[f"{key}.weight"].shape
    layer = nn.Conv2d(inputs, outputs, kernel[0], stride) if kernel else nn.Linear(inputs, outputs)
    layer.load_state_dict({part: weights[f"{key}.{part}"] for part in ("weight", "bias")})
    return layer
