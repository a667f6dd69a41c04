"""A source's agent, as a network that DQN can go on training in a target."""

from dataclasses import replace

from raytransfer.agents.dqn.imported import ImportedQNetwork, Trainable
from raytransfer.agents.dqn.network import QNetwork
from raytransfer.agents.dqn.units import value_units
from raytransfer.agents.importers.imported import ImportedAgent
from raytransfer.config.schema import DQNConfig
from raytransfer.correspondence.actions.map import ActionMap
from raytransfer.correspondence.problem import SourceData


def trainable(
    source: SourceData, action_map: ActionMap | None, settings: DQNConfig, scale: float | None
) -> Trainable:
    """Q_S for the target's actions. `scale` takes the source's rewards to the target's."""
    agent, memory = source.agent, source.agent_memory
    if isinstance(agent, QNetwork):
        return agent.with_actions(action_map.performs) if action_map else agent
    assert isinstance(agent, ImportedAgent)
    rewards = memory.rewards * (scale or 1)
    memory = replace(memory, rewards=rewards.clip(-1, 1) if settings.clip_rewards else rewards)
    units = value_units(agent, memory, settings.discount)
    if action_map:
        return ImportedQNetwork(agent, action_map.performs, units, action_map.spare)
    return ImportedQNetwork(agent, range(agent.actions), units)
