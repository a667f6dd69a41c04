# Builds 10,000 sources, then matches and learns 100 targets that are not among them.
experiment: match
seed: 0
seeds: 1
source:
  env: raytransfer.envs:Maze-v0
  env_kwargs: {moved: 4, slip: 0.02}
  vary: {goal: {low: 0, high: 40}, moved_seed: {low: 0, high: 1000000000}}
  count: 10000
target:
  name: new mazes
  env: raytransfer.envs:Maze-v0
  env_kwargs: {moved: 4, slip: 0.02}
  vary: {goal: {low: 0, high: 40}, moved_seed: {low: 0, high: 1000000000}}
  count: 100
methods: [auto, lsm, planning, epsilon_greedy, greedy]
episodes: 300
source_training: {steps: 100000}
matching: {rematch_growth: 1.6}
