image:
  # A large read-out suits Gauss-Newton, and costs gradient descent 3 dB.
  marquardt:
    model: {factors: [2, 1], layer_norm: false, amplitude: 1, readout_scale: 2.2, bandwidth: 1.15}
    solver: {damping: 0.5, scales: {activation: 1}}
  single: {model: {amplitude: 1}, solver: {scales: {first: 1.5, activation: 0.1}}}
shape:
  tiles: {model: {readout_scale: 3}}
ct:
  tiles: {solver: {scales: {activation: 0.7}}}
