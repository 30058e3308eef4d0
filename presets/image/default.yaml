description: Up to 3 parameters a value, stopping at 120 dB. The file comes back exactly.
margin: 1
model: {hidden_scale: 0.4, hidden_bias: 3.14, readout_scale: 1, bandwidth: 1.1}
solver:
  guide_steps: 2
  scales: {first: 2, activation: 0.3}
cases:
  # One network for the whole signal.
  - when: {single: true}
    set:
      model: {hidden_scale: 0.8, readout_scale: 0.3, skew: 2, bandwidth: 1}
      solver:
        name: soap
        rate: 0.007
        batch: 2048
        betas: [0.8, 0.99]
        scales: {first: 3, readout: 0.033, activation: 0.3}
