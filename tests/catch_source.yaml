experiment: source
env: toys:Catch-v0
dqn: {steps: 16000, warmup_steps: 1000, explore_steps: 5000, n_step: 2}
dynamics: {memory_steps: 1000, updates: 200}
