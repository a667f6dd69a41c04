# The other two bundled agents under three disguises each, with the settings that Pong gets.
experiment: transfer
source: freeway
target: ALE/Freeway-v5
evaluation: {episodes: 5}
cases:
  Freeway turned, permuted actions:
    target.variants: [{rotate: 250}, {actions: [2, 0, 1]}]
  Freeway lens, inverted:
    target.variants: [{lens: 0.25}, {invert: true}]
  Freeway texture, distractor:
    target.variants: [{texture: {strength: 20, seed: 2}}, {distractor: {size: 5, seed: 2}}]
  # Breakout's scores vary widely from game to game.
  Breakout turned, permuted actions:
    source: breakout
    target: {env: ALE/Breakout-v5, variants: [{rotate: 90}, {actions: [3, 2, 1, 0]}]}
    evaluation.episodes: 60
  Breakout lens, inverted:
    source: breakout
    target: {env: ALE/Breakout-v5, variants: [{lens: 0.25}, {invert: true}]}
    evaluation.episodes: 60
  Breakout noise, distractor:
    source: breakout
    target: {env: ALE/Breakout-v5, variants: [{noise: 8}, {distractor: {size: 5, seed: 2}}]}
    evaluation.episodes: 60
