# RLlib's DQN learns five new landers, alone or with the help of four that it trains first.
experiment: match
seeds: 1
source:
  env: LunarLander-v3
  env_kwargs: {wind_power: 10}
  vary: {gravity: [-4, -10], enable_wind: [false, true]}
target:
  name: new landers
  env: LunarLander-v3
  env_kwargs: {enable_wind: true}
  vary: {gravity: {low: -11.9, high: -3.0}, wind_power: {low: 0.1, high: 15.0}}
  count: 5
learner: {trainer: dqn, goal: 200}
methods: [auto, lsm, epsilon_greedy]
dqn: {steps: 100000}
dynamics: {memory_steps: 4000, updates: 100}
evaluation: {episodes: 10}
