description: What the tasks' presets `paper` share.
# ω is folded into the weights, so a layer that the paper multiplies by ω has its rate scaled by ω.
# "Guessed" marks what the papers, as far as they could be had, do not say.
single: true
steps: 1000
model: {start: published, omega: 30, depth: 4, width: 256}
solver:
  name: adam
  rate: 1e-4
  batch: null
  betas: [0.9, 0.999]
  schedule: constant
  scales: {first: 30, second: 30, hidden: 30, readout: 1, activation: 1}
cases:
  # Guessed: the whole start (nn.Linear's, for the projections and the components alike), and
  # that a component is v·σ(ω(az + b)), which gives the published 197,267 parameters.
  - when: {model: lrnn}
    set:
      model: {depth: 2, width: 106, factors: 16, wave: spder, affine: true, amplitude: 1}
      solver:
        rate: 1e-3
        schedule: stairs
        decay: 0.8
        decay_steps: 100
        scales: {first: 1, second: 1, hidden: 1, inner: 30}
  - when: {model: finer}
    set: {solver: {rate: 5e-4}}
  # ω = 20 and σ = 30. Guessed: 181 complex neurons, to have about SIREN's number of parameters.
  - when: {model: wire}
    set:
      model: {complex: true, omega: 20, spread: 1.5, width: 181}
      solver: {rate: 5e-3, scales: {first: 20, second: 20, hidden: 20}}
  # These three were not published for signals. Guessed: SIREN's settings, after a sine layer.
  - when: {model: [hermite, fourier, tropical]}
    set: {model: {degree: 3}}
  # Guessed: everything but the activation.
  - when: {model: gauss}
    set:
      model: {omega: 10, spread: 1}
      solver: {rate: 1e-3, scales: {first: 10, second: 10, hidden: 10}}
  - when: {model: kan}
    set:
      model: {start: tuned, depth: 2, width: 64, grid: 32}
      solver: {rate: 1e-3, scales: {first: 1, second: 1, hidden: 1}}
  - when: {model: [relu, hashgrid]}
    set: {solver: {rate: 1e-3, scales: {first: 1, second: 1, hidden: 1}}}
  - when: {model: hashgrid}
    set:
      model: {depth: 2, width: 64, octaves: 16, table: 16384}
      solver: {rate: 1e-2, betas: [0.9, 0.99]}
