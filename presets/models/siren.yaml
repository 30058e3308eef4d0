image:
  marquardt: {model: {readout_scale: 2.2}, solver: {damping: 0.5}}
  single: {model: {hidden_scale: 0.5, depth: 3}, solver: {rate: 0.008}}
  high_target: {model: {depth: 2}}
volume:
  tiles: {model: {readout_scale: 2}}
