# A small real sweep for trying a cluster: six trials, in under two minutes on two cores.
experiment: transfer
source: pong
target: {env: ALE/Pong-v5, variants: [{rotate: 90}]}
correspondence: {generator: rotation, memory_steps: 2000, selection_steps: 2000, updates: 500}
evaluation: {episodes: 2}
sweep:
  loss.cycle: [0, 1]
  loss.model: [0, 1, 10]
