# The RL Zoo's SAC cheetah with mixed sensors and rewired motors, without and with the model loss.
# It needs the mujoco extra, and a clone of github.com/DLR-RM/rl-trained-agents where you run it.
experiment: transfer
seeds: 3
source: {env: HalfCheetah-v4, policy: rl-trained-agents/sac/HalfCheetah-v3_1}
target:
  env: HalfCheetah-v4
  variants:
    - {mix_sensors: 1}
    - {shift_sensors: 1}
    - {permute_actuators: 2}
    - {scale_actuators: [1, -1, -1, 1, -1, 1]}
correspondence: {settings: {correction: {rounds: 0}}}
sweep:
  loss.model: [0, 1]
