description: Half a parameter a value, up to 1,000 a channel, for 30 steps a picture.
base: image/default
steps: 30
solver: {between: 0, guide_steps: 0}
cases:
  - when: {model: lrnn}
    set:
      model: {bandwidth: 1.4, hidden_scale: 0.25}
      solver: {damping: 1.5, scales: {first: 4, readout: 0.3}}
  - when: {model: siren}
    set: {model: {bandwidth: 1.3}, solver: {scales: {first: 3, readout: 0.3}}}
