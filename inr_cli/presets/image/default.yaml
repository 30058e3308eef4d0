description: Up to 3 parameters a value, stopping at 120 dB. The file comes back exactly.
model: {hidden_scale: 0.4, hidden_bias: 3.14, readout_scale: 1}
solver:
  guide_steps: 4
  scales: {first: 2, activation: 0.3}
cases:
  - when: {model: spder}
    set: {model: {wave: spder, bandwidth: 0.8}}
