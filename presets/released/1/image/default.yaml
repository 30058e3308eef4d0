description: Up to 3 parameters a value, stopping at 120 dB. The file comes back exactly.
margin: 1
model: {hidden_scale: 0.4, hidden_bias: 3.14, readout_scale: 1, bandwidth: 1.1}
solver:
  guide_steps: 2
  scales: {first: 2, activation: 0.3}
cases:
  - when: {model: spder}
    set: {model: {wave: spder, bandwidth: 0.9}}

  - when: {model: [wire, gauss, relu, tropical]}
    set: {model: {hidden_bias: 0.5, hidden_scale: 0.7}}
  - when: {model: gauss}
    set: {model: {spread: 1, bandwidth: 0.5}}
  - when: {model: relu}
    set: {model: {octaves: 4}}
  - when: {model: hashgrid}  # a table has no outer-product Jacobian, so it gets no tiles
    set: {single: true}

  # One network for the whole picture.
  - when: {single: true}
    set:
      model: {hidden_scale: 0.8, readout_scale: 0.3, skew: 2, bandwidth: 1}
      solver:
        name: soap
        rate: 0.007
        batch: 2048
        betas: [0.8, 0.99]
        scales: {first: 3, readout: 0.033, activation: 0.3}
  - when: {single: true, model: lrnn}
    set: {model: {amplitude: 1}, solver: {scales: {first: 1.5, activation: 0.1}}}
  - when: {single: true, model: spder}
    set:
      model: {depth: 3, bandwidth: 0.7, hidden_scale: 0.5, skew: 1.5}
      solver: {rate: 0.003, scales: {first: 10, second: 0.8, hidden: 2}}
  - when: {single: true, model: siren}
    set: {model: {depth: 3, hidden_scale: 0.5}, solver: {rate: 0.008}}
  - when: {single: true, model: hermite}
    set: {model: {hidden_scale: 0.3, hidden_bias: 0.5}, solver: {rate: 0.003}}
  - when: {single: true, model: fourier}
    set: {model: {hidden_scale: 0.5}}
  - when: {single: true, model: tropical}
    set: {model: {hidden_scale: 0.5, hidden_bias: 0.3}}
  - when: {single: true, model: finer}
    set: {model: {bandwidth: 0.4}, solver: {scales: {first: 0.4}}}
  - when: {single: true, model: [wire, gauss]}
    set:
      model: {depth: 3, bandwidth: 0.5, hidden_scale: 0.5, hidden_bias: 1}
      solver: {rate: 0.02, scales: {first: 0.4}}
  - when: {single: true, model: gauss}
    set: {model: {bandwidth: 0.36, spread: 1}}
  - when: {single: true, model: relu}
    set: {model: {depth: 4, octaves: 10, hidden_scale: 1.3, hidden_bias: 0.1}, solver: {scales: {first: 0.33}}}
  - when: {single: true, model: hashgrid}
    set: {model: {hidden_scale: 0.5, hidden_bias: 0.1}, solver: {rate: 0.017}}
