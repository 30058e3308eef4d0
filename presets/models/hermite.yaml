image:
  single: {model: {hidden_scale: 0.3, hidden_bias: 0.5}, solver: {rate: 0.003}}
audio:
  always: {model: {depth: 2}, solver: {damping: 0.1}}
  tiles: {model: {readout_scale: 1}}
  single: {model: {hidden_bias: 0.5}}
ct:
  always: {model: {hidden_scale: 0.3, hidden_bias: 0.5}}
  tiles: {solver: {scales: {second: 0.25}}}
  single: {solver: {scales: {second: 0.4}}}
shape:
  always: {model: {hidden_bias: 0.5}}
