# 100 new goals in a large slippery maze. A third of the library is from versions of that maze.
experiment: match
seed: 0
seeds: 1
source:
  - env: raytransfer.envs:Maze-v0
    env_kwargs: {size: 20, density: 0.1, slip: 0.05, moved: 2}
    vary: {goal: {low: 0, high: 150}, moved_seed: {low: 0, high: 1000000000}}
    count: 100
  - env: raytransfer.envs:Maze-v0
    env_kwargs: {size: 20, density: 0.1, slip: 0.05}
    vary: {goal: {low: 0, high: 150}, layout_seed: {low: 1, high: 1000000000}}
    count: 200
target:
  name: large mazes
  env: raytransfer.envs:Maze-v0
  env_kwargs: {size: 20, density: 0.1, slip: 0.05, moved: 2}
  vary: {goal: {low: 0, high: 150}, moved_seed: {low: 0, high: 1000000000}}
  count: 100
methods: [auto, lsm, planning, epsilon_greedy, greedy]
episodes: 3000
learner: {learning_rate: 0.15}
source_training: {steps: 1000000}
