# Trains the agent that is bundled as `pong`.
experiment: source
seed: 0
source: {env: ALE/Pong-v5}
dqn:
  steps: 350000
  # A point in Pong is decided within about 50 steps, so a short horizon learns fastest.
  discount: 0.98
  n_step: 6
