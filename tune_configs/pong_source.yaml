# Trains the agent that is bundled as `pong`.
experiment: source
seed: 0
source: {env: ALE/Pong-v5}
dqn:
  steps: 380000
  # A short horizon learns fast but gambles on quick points, so it lengthens as training goes on.
  first_discount: 0.95
  discount: 0.995
  n_step: 7
  # A winning agent receives only the first serve of a game, too seldom to learn it.
  opening_envs: 2
