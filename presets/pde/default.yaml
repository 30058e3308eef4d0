description: Gauss-Newton in float64, on adaptive tiles; with --single, on a small network that grows.
model: {layer_norm: false, bandwidth: 2, hidden_scale: 1, hidden_bias: 3.14}
solver:
  damping: 0.01
  scales: {readout: 10}
