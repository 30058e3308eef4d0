# A table has no outer-product Jacobian, so it gets no tiles.
image:
  always: {single: true}
  single: {model: {hidden_scale: 0.5, hidden_bias: 0.1}, solver: {rate: 0.017}}
audio:
  always: {model: {depth: 2}, single: true}
  single: {model: {hidden_bias: 0.5}, solver: {scales: {first: 0.5}, rate: 0.02}}
ct:
  always: {single: true, params_per_value: 1.5}
  single: {model: {hidden_bias: 0.1, octaves: 10}, solver: {scales: {first: 1}}}
shape:
  always: {single: true}
  single: {model: {hidden_bias: 0.1, octaves: 5, resolution: 48, depth: 2}, solver: {scales: {first: 1, encoding: 0.3}}}
