# RLlib's DQN learns two new landers, alone or with the help of six that it trains first.
experiment: match
seeds: 3
source:
  env: LunarLander-v3
  vary: {gravity: [-3, -7, -11], enable_wind: [false, true]}
target:
  - {name: heavy, env: LunarLander-v3, env_kwargs: {gravity: -11.9}}
  - {name: gusty, env: LunarLander-v3, env_kwargs: {gravity: -5, enable_wind: true, wind_power: 10}}
learner: {trainer: dqn, goal: 200}
methods: [auto, lsm, epsilon_greedy]
dynamics: {memory_steps: 4000, updates: 100}
evaluation: {episodes: 10}
