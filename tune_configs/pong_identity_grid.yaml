# Ruman and Guy's experiment 1: find the identity from the loss alone, at each of 18 weightings.
# With q and model at 0, a point is labelled GAN, or CycleGAN if it has a cycle loss.
experiment: transfer
seed: 0
source: pong
target: {env: ALE/Pong-v5}
correspondence:
  generator: resnet
  align: false
  # The map is what is measured here, even where the agent would do better without it.
  always_map: true
  memory_steps: 10000
  # The paper plays every 1,000 of 50,000 updates. These networks need only 1,500.
  play_every: 500
evaluation: {episodes: 10}
sweep:
  loss.cycle: [0, 1, 10]
  loss.q: [0, 1]
  loss.model: [0, 1, 10]
