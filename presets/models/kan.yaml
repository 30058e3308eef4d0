# A large bias would push a neuron off the splines' grid.
image:
  always: {model: {hidden_scale: 0.7, hidden_bias: 0.1}}
  tiles: {model: {grid: 4, degree: 2}}
  single: {model: {grid: 16}, solver: {rate: 0.02, scales: {first: 1, readout: 1}}}
audio:
  always: {model: {hidden_scale: 0.7, hidden_bias: 0.1, depth: 1}, solver: {damping: 0.1}}
  tiles: {model: {grid: 64, degree: 2}}
  single: {model: {grid: 256}, solver: {rate: 0.02, scales: {first: 1, readout: 1}}}
ct:
  always: {model: {hidden_scale: 0.7, hidden_bias: 0.1}}
  tiles: {model: {grid: 4, degree: 2}, solver: {scales: {first: 0.5, second: 0.3}}}
  single: {model: {grid: 8}, solver: {rate: 0.04, scales: {first: 1, readout: 1}}}
pde:
  always: {model: {hidden_scale: 0.7, hidden_bias: 0.1, grid: 10}}
shape:
  always: {model: {hidden_scale: 0.7, hidden_bias: 0.1, grid: 4, degree: 2, bandwidth: 0.3}}
