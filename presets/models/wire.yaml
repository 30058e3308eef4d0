image:
  tiles: {model: {hidden_scale: 0.7, hidden_bias: 0.5}}
  single: {model: {hidden_scale: 0.5, hidden_bias: 1, bandwidth: 0.5, depth: 3}, solver: {scales: {first: 0.4}, rate: 0.02}}
audio:
  always: {solver: {damping: 0.1}}
  tiles: {model: {readout_scale: 0.3}}
  single: {model: {hidden_bias: 0.5, bandwidth: 0.4}, solver: {scales: {first: 0.5}, rate: 0.02}}
ct:
  always: {model: {hidden_bias: 0.5}}
  tiles: {solver: {scales: {first: 1, second: 0.5}}}
  single: {model: {hidden_bias: 1, bandwidth: 0.5, depth: 3}, solver: {rate: 0.03, scales: {first: 0.5}}}
pde:
  always: {model: {spread: 0.1}}
