# Trains a CartPole agent, which then meets sensors that are mixed and shifted.
experiment: transfer
seeds: 3
source: {env: CartPole-v1}
target: CartPole-v1
dqn: {stop_score: 500}
cases:
  mixed, shifted:
    target.variants: [{mix_sensors: 11}, {shift_sensors: [1, -2, 0.5, 3]}]
  permuted, scaled, mixed, shifted, swapped actions:
    target.variants:
      - {permute_sensors: [2, 0, 3, 1]}
      - {scale_sensors: [10, -1, 0.1, 3]}
      - {mix_sensors: 12}
      - {shift_sensors: 5}
      - {actions: [1, 0]}
