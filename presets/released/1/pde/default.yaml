description: Levenberg-Marquardt in float64, on a small network that grows while that helps.
model: {layer_norm: false, bandwidth: 2, hidden_scale: 1, hidden_bias: 3.14}
solver:
  damping: 0.01
  scales: {readout: 10}
cases:
  - when: {model: spder}
    set: {model: {wave: arctan}}
  - when: {model: wire}
    set: {model: {spread: 0.1}}
