description: Up to 3 parameters a value, stopping at 120 dB. 16-bit sound comes back exactly.
margin: 4
model: {depth: 1, readout_scale: 2}
solver:
  damping: 1e-3
  scales: {first: 5}
cases:
  - when: {model: spder}
    set: {model: {wave: arctan}}
  # These follow a sine layer.
  - when: {model: [hermite, fourier, tropical]}
    set: {model: {depth: 2, readout_scale: 1}, solver: {damping: 0.1}}
  - when: {model: [wire, gauss]}
    set: {model: {readout_scale: 0.3}, solver: {damping: 0.1}}
  - when: {model: gauss}
    set: {model: {spread: 1}}
  - when: {model: hashgrid}  # a table has no outer-product Jacobian, so it gets no tiles
    set: {single: true}

  # One network for the whole recording.
  - when: {single: true}
    set:
      model: {depth: 3, hidden_scale: 0.5, hidden_bias: 3.14, readout_scale: 0.3, amplitude: 1, skew: 1.5}
      solver:
        name: soap
        rate: 0.007
        batch: 2048
        betas: [0.8, 0.99]
        scales: {first: 3, readout: 0.033, activation: 0.1}
  - when: {single: true, model: [hermite, fourier, tropical]}
    set: {model: {depth: 2}}
  - when: {single: true, model: [hermite, tropical, wire, gauss, relu, hashgrid]}
    set: {model: {hidden_bias: 0.5}}
  - when: {single: true, model: [wire, gauss, relu, hashgrid]}
    set: {solver: {rate: 0.02, scales: {first: 0.5}}}
  - when: {single: true, model: [finer, wire, gauss]}
    set: {model: {bandwidth: 0.4}}
  - when: {model: hashgrid}
    set: {model: {depth: 2}}
