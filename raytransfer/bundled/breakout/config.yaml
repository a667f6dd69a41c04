seed: 0
checkpoint_seconds: 60.0
dqn:
  steps: 800000
  stop_score: null
  runners: 1
  envs_per_runner: 16
  fragment_length: 32
  replay_steps: 100000
  warmup_steps: 4000
  batch_size: 64
  steps_per_update: 16.0
  n_step: 6
  discount: 0.98
  learning_rate: 0.001
  target_update_steps: 1600
  explore_steps: 20000
  explore_prob: 0.04
  augmentation: 1.0
  clip_rewards: true
  device: auto
dynamics:
  memory_steps: 10000
  updates: 1500
evaluation:
  episodes: 100
  explore_prob: 0.01
  max_steps: 27000
experiment: source
source:
  env: ALE/Breakout-v5
  env_kwargs: {}
  variants: []
