# Zhou and Yang's mountain car, with a library in which half the cars have reversed controls.
experiment: match
seed: 0
seeds: 20
source:
  env: raytransfer.envs:Car-v0
  count: 20
  vary:
    reversed_controls: [false, true]
    gravity: {low: 0.002, high: 0.003}
    force: {low: 0.0008, high: 0.0014}
    goal: {low: 0.4, high: 0.55}
target: {name: mountain car, env: "raytransfer.envs:Car-v0"}
methods: [auto, lsm, cosine, prq, bandit, random_source, hindsight, epsilon_greedy, greedy]
explore_prob: [0.1, 0.5]
episodes: 50
learner: {learning_rate: 0.01, discount: 1, max_steps: 10000}
source_training: {steps: 400000}
