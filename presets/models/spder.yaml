image:
  always: {model: {wave: spder}}
  tiles: {model: {bandwidth: 0.9}}
  single: {model: {hidden_scale: 0.5, bandwidth: 0.7, skew: 1.5, depth: 3}, solver: {scales: {first: 10, second: 0.8, hidden: 2}, rate: 0.003}}
audio:
  always: {model: {wave: arctan}}
ct:
  always: {model: {wave: spder}}
  single: {solver: {scales: {second: 0.15}}}
pde:
  always: {model: {wave: arctan}}
