# Ruman and Guy's figure 7: DQN goes on learning rotated Pong, with and without a correspondence.
# For their figure 4, on Pong itself, add "target.variants=[]".
experiment: finetune
seed: 0
source: pong
target: {env: ALE/Pong-v5, variants: [{rotate: 90}]}
correspondence: {memory_steps: 10000}
finetune: {goal: 18, steps: 60000, check_every: 50000}
evaluation: {episodes: 10}
cases:
  from scratch: {finetune.start: scratch, finetune.steps: 250000}
  Q_S with no correspondence: {finetune.start: source_q, finetune.steps: 250000}
  # The weights that the paper found best for each generator.
  ResNet then rotation:
    correspondence.generator: resnet_rotation
    loss: {cycle: 1, q: 0, model: 1}
  rotation:
    correspondence.generator: rotation
    loss: {cycle: 0, q: 0, model: 10}
