# The bundled Pong agent under 16 disguises, with default settings. It is told of none of them.
# From 2,000 steps: add "correspondence={memory_steps: 1500, selection_steps: 500}".
experiment: transfer
seed: 0
seeds: 3
source: pong
target: ALE/Pong-v5
evaluation: {episodes: 5}
cases:
  turned 37°: {target.variants: [{rotate: 37}]}
  mirrored, shrunk, moved: {target.variants: [{flip: horizontal}, {zoom: 0.7}, {shift: [6, -4]}]}
  barrel lens: {target.variants: [{lens: 0.25}]}
  perspective: {target.variants: [{perspective: 0.35}]}
  inverted: {target.variants: [{invert: true}]}
  faded, gamma: {target.variants: [{contrast: 0.5}, {gamma: 1.8}]}
  texture: {target.variants: [{texture: {strength: 40, seed: 1}}]}
  overlay: {target.variants: [{overlay: {lines: 6, seed: 1}}]}
  noise: {target.variants: [{noise: 16}]}
  distractor: {target.variants: [{distractor: {size: 7, seed: 1}}]}
  permuted actions: {target.variants: [{actions: [4, 1, 5, 2, 0, 3]}]}
  upside down, permuted actions: {target.variants: [{flip: vertical}, {actions: 2}]}
  turned, inverted, noise: {target.variants: [{rotate: 250}, {invert: true}, {noise: 10}]}
  texture, lens, distractor:
    target.variants: [{texture: {strength: 30, seed: 2}}, {lens: 0.15}, {distractor: 5}]
  perspective, overlay, gamma:
    target.variants: [{perspective: -0.2}, {rotate: 90}, {overlay: 4}, {gamma: 0.6}]
  all at once:
    target.variants:
      - {texture: {strength: 20, seed: 3}}
      - {lens: 0.1}
      - {rotate: 165}
      - {invert: true}
      - {distractor: {size: 5, level: 30, seed: 3}}
      - {noise: 6}
      - {actions: 5}
