# Zhou and Yang's maze experiment, with their settings and with stronger baselines.
experiment: match
seed: 0
seeds: 30
source:
  env: raytransfer.envs:Maze-v0
  # Goals all over the maze, but never the target's own, [9, 9].
  vary:
    goal: [[0, 9], [1, 5], [2, 2], [3, 7], [4, 9], [5, 0], [5, 4], [6, 6],
           [7, 9], [8, 1], [8, 5], [9, 4], [9, 7], [9, 8]]
target:
  - {name: same maze, env: "raytransfer.envs:Maze-v0"}
  - name: obstacles moved
    env: raytransfer.envs:Maze-v0
    env_kwargs: {moved: 3}
    vary: {moved_seed: [0, 1, 2]}
methods: [auto, lsm, cosine, prq, bandit, random_source, hindsight,
          planning, epsilon_greedy, greedy]
explore_prob: [0.1, 0.3, 0.5]
episodes: 2000
learner: {learning_rate: 0.01, discount: 0.9, max_steps: 400}
