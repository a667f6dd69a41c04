# The bundled Pong agent plays Pong turned on its side, without being told of the turn.
experiment: transfer
seed: 0
source: pong
target: {env: ALE/Pong-v5, variants: [{rotate: 90}]}
loss: {cycle: 1, q: 1, model: 1}
