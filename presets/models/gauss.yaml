image:
  always: {model: {spread: 1}}
  tiles: {model: {hidden_scale: 0.7, hidden_bias: 0.5, bandwidth: 0.5}}
  single: {model: {hidden_scale: 0.5, hidden_bias: 1, bandwidth: 0.36, depth: 3}, solver: {scales: {first: 0.4}, rate: 0.02}}
audio:
  always: {model: {spread: 1}, solver: {damping: 0.1}}
  tiles: {model: {readout_scale: 0.3}}
  single: {model: {hidden_bias: 0.5, bandwidth: 0.4}, solver: {scales: {first: 0.5}, rate: 0.02}}
ct:
  always: {model: {hidden_bias: 0.5, spread: 1}}
  tiles: {model: {bandwidth: 0.4}, solver: {scales: {first: 1, second: 0.5}}}
  single: {model: {hidden_bias: 1, bandwidth: 0.3, depth: 3}, solver: {rate: 0.03, scales: {first: 0.5}}}
