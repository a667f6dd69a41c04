# A controller with Box actions meets other sensors, a reversed motor, a delay and stronger gravity.
experiment: transfer
seeds: 3
source: {env: Pendulum-v1, policy: "raytransfer.agents.pendulum:SwingUp"}
target: Pendulum-v1
cases:
  mixed, reversed motor:
    target.variants: [{mix_sensors: 1}, {scale_actuators: -1}]
  an angle, noise:
    target.variants: [{sin_cos_to_angle: [1, 0]}, {sensor_noise: [0.03, 0.1]}]
  delay:
    target.variants: [{delay: 3}]
  gravity:
    target.env_kwargs: {g: 14}
