# Which of three agents fits? 21 disguised games of theirs, and 7 of a game that none has played.
experiment: transfer
source: [pong, freeway, breakout]
target: ALE/Pong-v5
evaluation: {episodes: 5}
sweep:
  target.env: [ALE/Pong-v5, ALE/Freeway-v5, ALE/Breakout-v5, ALE/Seaquest-v5]
cases:
  turned: {target.variants: [{rotate: 305}]}
  mirrored, shrunk: {target.variants: [{flip: vertical}, {zoom: 0.75}]}
  lens, inverted: {target.variants: [{lens: 0.3}, {invert: true}]}
  perspective, gamma: {target.variants: [{perspective: -0.25}, {gamma: 2}]}
  texture, overlay: {target.variants: [{texture: {strength: 35, seed: 4}}, {overlay: 4}]}
  noise, permuted actions: {target.variants: [{noise: 12}, {actions: 3}]}
  turned, distractor: {target.variants: [{rotate: 100}, {distractor: {size: 6, seed: 4}}]}
