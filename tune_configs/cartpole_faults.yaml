# Trains a CartPole agent, which then meets sensors that are mixed and also faulty.
experiment: transfer
seeds: 3
source: {env: CartPole-v1}
target: CartPole-v1
dqn: {stop_score: 500}
cases:
  noise:
    target.variants: [{sensor_noise: [0.01, 0.03, 0.005, 0.04]}, {mix_sensors: 1}]
  nuisance sensors:
    target.variants: [{nuisance_sensors: 4}, {mix_sensors: 1}]
  saturation:
    target.variants: [{saturate_sensors: [1, 1, 0.1, 1]}, {mix_sensors: 1}]
  sine and cosine:
    target.variants: [{angle_to_sin_cos: 2}, {mix_sensors: 1}]
  delay:
    target.variants: [{mix_sensors: 1}, {delay: 3}]
