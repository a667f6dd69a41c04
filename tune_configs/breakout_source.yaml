# Trains the agent that is bundled as `breakout`.
experiment: source
seed: 0
source: {env: ALE/Breakout-v5}
dqn:
  steps: 800000
  discount: 0.98
  n_step: 6
# Its scores vary widely from game to game.
evaluation: {episodes: 100}
