description: Tiles trained on the rays, with edge-sparing total variation and non-negativity.
fewest_steps: 150
model: {hidden_scale: 0.5, hidden_bias: 3.14, readout_scale: 0.03, amplitude: 1, bandwidth: 0.7}
# On networks this small, Adam does as well as SOAP in less time.
solver:
  name: adam
  rate: 0.12
  betas: [0.94, 0.95]
  scales: {first: 3, readout: 0.3, activation: 0.1}
cases:
  - when: {direct: true}
    set: {single: true, prior: {weight: 0, non_negative: false}}
  # One network for the whole signal.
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
