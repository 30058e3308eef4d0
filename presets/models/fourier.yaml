image:
  single: {model: {hidden_scale: 0.5}}
audio:
  always: {model: {depth: 2}, solver: {damping: 0.1}}
  tiles: {model: {readout_scale: 1}}
