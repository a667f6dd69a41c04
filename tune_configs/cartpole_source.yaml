# A source with vector observations, trained on two EnvRunners.
experiment: source
source: {env: CartPole-v1}
dqn: {runners: 2, envs_per_runner: 4, stop_score: 500}
