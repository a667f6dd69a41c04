# An agent that was trained without augmentation, under geometric and colour disguises.
experiment: transfer
seed: 3
source: {env: ALE/Pong-v5}
target: ALE/Pong-v5
dqn: {steps: 350000, discount: 0.98, n_step: 6, augmentation: 0}
evaluation: {episodes: 5}
cases:
  turned 37°: {target.variants: [{rotate: 37}]}
  mirrored, shrunk, moved: {target.variants: [{flip: horizontal}, {zoom: 0.7}, {shift: [6, -4]}]}
  barrel lens: {target.variants: [{lens: 0.25}]}
  perspective: {target.variants: [{perspective: 0.35}]}
  inverted: {target.variants: [{invert: true}]}
  faded, gamma: {target.variants: [{contrast: 0.5}, {gamma: 1.8}]}
