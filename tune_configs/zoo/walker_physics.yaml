# The RL Zoo's SAC walker under other physics, with 20,000 target steps.
# It needs the mujoco extra, and a clone of github.com/DLR-RM/rl-trained-agents where you run it.
experiment: transfer
seeds: 3
source: {env: Walker2d-v4, policy: rl-trained-agents/sac/Walker2d-v3_1}
target: Walker2d-v4
correspondence: {selection_steps: 15000}
cases:
  gravity: {target.variants: [{physics: {gravity: 1.5}}]}
  mass: {target.variants: [{physics: {mass: 1.5}}]}
  friction: {target.variants: [{physics: {friction: 0.3}}]}
  motors: {target.variants: [{physics: {motor: 0.6}}]}
