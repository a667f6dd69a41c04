# Trains the agent that is bundled as `freeway`.
experiment: source
seed: 0
source: {env: ALE/Freeway-v5}
dqn:
  steps: 300000
  # Random play never crosses the road, so the first rewards come from a greedy, untrained network.
  n_step: 10
