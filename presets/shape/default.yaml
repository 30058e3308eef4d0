description: Ever finer tiles near the surface, until a mesh is held to about 0.02% of its radius.
model: {name: siren, hidden_scale: 0.4, hidden_bias: 3.14, readout_scale: 0.3, bandwidth: 1.1}
cases:
  - when: {single: true}
    set:
      model: {depth: 3, hidden_scale: 0.6, bandwidth: 1.1, skew: 2, readout_scale: 0.1}
      solver: {name: soap, rate: 0.007, batch: 2048, betas: [0.9, 0.99], scales: {first: 3, readout: 0.1}}
