description: Tiles trained through the operator, with edge-sparing total variation.
model: {hidden_scale: 0.5, hidden_bias: 3.14, readout_scale: 0.03, amplitude: 1, bandwidth: 0.7}
solver:
  name: adam
  rate: 0.08
  betas: [0.9, 0.95]
  scales: {first: 3, readout: 0.3, activation: 0.1}
cases:
  - when: {direct: true}
    set: {single: true}
  # One network for the whole grid.
  - when: {single: true}
    set:
      params_per_value: 0.4
      model: {skew: 2, bandwidth: 1.2, readout_scale: 0.5}
      solver:
        name: soap
        rate: 0.015
        betas: [0.8, 0.99]
        scales: {first: 5, second: 1, readout: 0.3}
  # With no prior, what the data leave open keeps the first weights' ripple. So start low and smooth.
  - when: {direct: true}
    set: {model: {bandwidth: 0.35, readout_scale: 0.1}}
