description: Tiles trained on the rays, with edge-sparing total variation and non-negativity.
prior: {strength: 0.7}
model: {hidden_scale: 0.5, hidden_bias: 3.14, readout_scale: 0.03, amplitude: 1, bandwidth: 0.7}
# On networks this small, Adam does as well as SOAP in less time.
solver:
  name: adam
  rate: 0.12
  betas: [0.9, 0.99]
  scales: {first: 3, readout: 0.3, activation: 0.1}
cases:
  - when: {model: spder}
    set: {model: {wave: spder}}
  - when: {model: hermite}
    set: {model: {hidden_scale: 0.3, hidden_bias: 0.5}, solver: {scales: {second: 0.25}}}
  - when: {model: [tropical, wire, gauss, relu]}
    set: {model: {hidden_bias: 0.5}, solver: {scales: {first: 1, second: 0.5}}}
  - when: {model: gauss}
    set: {model: {spread: 1, bandwidth: 0.4}}
  - when: {model: relu}
    set: {model: {octaves: 4}, solver: {scales: {first: 0.5}}}

  # One network for the whole slice.
  - when: {model: hashgrid}
    set: {single: true}
  - when: {single: true}
    set:
      params_per_value: 0.4
      model: {skew: 2, bandwidth: 1.2, readout_scale: 0.5}
      solver:
        name: soap
        rate: 0.015
        betas: [0.8, 0.99]
        scales: {first: 5, second: 1, readout: 0.3}
  - when: {single: true, model: spder}
    set: {solver: {scales: {second: 0.15}}}
  - when: {single: true, model: hermite}
    set: {solver: {scales: {second: 0.4}}}
  - when: {single: true, model: [finer, wire, gauss]}
    set: {model: {bandwidth: 0.5}}
  - when: {single: true, model: gauss}
    set: {model: {bandwidth: 0.3}, solver: {rate: 0.03, scales: {first: 3}}}
  - when: {single: true, model: [relu, hashgrid]}
    set: {model: {octaves: 10, hidden_bias: 0.1}, solver: {scales: {first: 1}}}
  - when: {model: hashgrid}
    set: {params_per_value: 1.5}
