"""The Q-network in a stock RLlib DQN's checkpoint. Reading one unpickles it."""

from pathlib import Path

import gymnasium as gym
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.core.models.torch.encoder import TorchCNNEncoder, TorchMLPEncoder
from ray.rllib.core.rl_module.rl_module import RLModule
from torch import nn

from raytransfer.agents.importers.imported import ChannelsLast, Dueling
from raytransfer.errors import InputError


def read_dqn(checkpoint: Path) -> tuple[nn.Module, gym.spaces.Box]:
    """The network, which takes frames with their channels first, and its observation space."""
    folders = sorted(file.parent for file in checkpoint.rglob("module_state.pkl"))
    folders = [folder for folder in folders if not any(folder in each.parents for each in folders)]
    if len(folders) != 1:
        raise InputError(
            f"{checkpoint} holds {len(folders)} RLModules; name the folder of one checkpoint, or "
            "of one module in it, from RLlib's new API stack"
        )
    module = RLModule.from_checkpoint(str(folders[0].absolute()))
    encoder = getattr(module, "encoder", None)
    is_stock = type(module) is DefaultDQNTorchRLModule and module.num_atoms == 1
    if not (is_stock and isinstance(encoder, TorchMLPEncoder | TorchCNNEncoder)):
        raise InputError(
            f"{checkpoint} is not RLlib's stock DQN with one atom and no memory; give q as "
            "module:callable"
        )
    if isinstance(encoder, TorchCNNEncoder):
        layers = [*encoder.net[0].cnn, ChannelsLast(), nn.Flatten()]
    else:
        layers = [nn.Flatten(), *encoder.net.mlp]
    head = module.af.net.mlp
    head = Dueling(module.vf.net.mlp, head) if module.uses_dueling else head
    return nn.Sequential(*layers, head), module.observation_space
