image:
  tiles: {model: {hidden_scale: 0.7, hidden_bias: 0.5}}
  single: {model: {hidden_scale: 0.5, hidden_bias: 0.3}}
audio:
  always: {model: {depth: 2}, solver: {damping: 0.1}}
  tiles: {model: {readout_scale: 1}}
  single: {model: {hidden_bias: 0.5}}
ct:
  always: {model: {hidden_bias: 0.5}}
  tiles: {solver: {scales: {first: 1, second: 0.5}}}
