# RLlib DQN trains four cars with different physics; their Q-values then help a fifth.
experiment: match
seed: 0
seeds: 20
source:
  trainer: dqn
  env: raytransfer.envs:Car-v0
  env_kwargs: {max_episode_steps: 500}
  vary: {reversed_controls: [false, true], force: [0.0012, 0.0016]}
target: {name: mountain car, env: "raytransfer.envs:Car-v0", env_kwargs: {force: 0.0014}}
episodes: 50
learner: {max_steps: 10000}
dqn: {steps: 60000}
dynamics: {memory_steps: 2000, updates: 200}
