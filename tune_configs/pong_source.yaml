# Trains a Pong agent. Run for longer, it also made the bundled `pong`: see docs/results.md.
experiment: source
seed: 0
source: {env: ALE/Pong-v5}
dqn:
  steps: 300000
  # A point in Pong is decided within about 50 steps, so a short horizon learns fastest.
  discount: 0.98
  n_step: 6
