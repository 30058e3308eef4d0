image:
  tiles: {model: {hidden_scale: 0.7, hidden_bias: 0.5, octaves: 4}}
  single: {model: {hidden_scale: 1.3, hidden_bias: 0.1, octaves: 10, depth: 4}, solver: {scales: {first: 0.33}}}
audio:
  single: {model: {hidden_bias: 0.5}, solver: {scales: {first: 0.5}, rate: 0.02}}
ct:
  tiles: {model: {hidden_bias: 0.5, octaves: 4}, solver: {scales: {first: 0.5, second: 0.5}}}
  single: {model: {hidden_bias: 0.1, octaves: 10}, solver: {scales: {first: 1}}}
shape:
  always: {model: {hidden_scale: 0.7, hidden_bias: 0.5, octaves: 1}}
  single: {model: {octaves: 4}}
