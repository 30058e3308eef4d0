description: Up to 3 parameters a value, stopping at 120 dB. 16-bit sound comes back exactly.
margin: 4
model: {depth: 1, readout_scale: 2}
solver:
  damping: 1e-4
  between: 0.2
  guide_steps: 6
  scales: {first: 5}
cases:
  - when: {direct: true}
    set: {single: true, target_psnr: null, params_per_value: 0.5}
  # Levenberg-Marquardt and the target know only squared errors.
  - when: {loss: other}
    set: {target_psnr: null, solver: {name: soap}}
  # One network for the whole signal.
  - when: {single: true}
    set:
      model: {depth: 3, hidden_scale: 0.5, hidden_bias: 3.14, readout_scale: 0.3, amplitude: 1, skew: 1.5, readout_speed: 4}
      solver:
        name: soap
        rate: 0.007
        batch: 2048
        betas: [0.8, 0.99]
        scales: {first: 3, readout: 0.033, activation: 0.1}
  # A high target; see the preset for pictures.
  - when: {single: true, target: high}
    set:
      passes: 100
      model: {depth: 2, readout_scale: 1, skew: 1, bandwidth: 1.4}
      solver: {batch: 8192, betas: [0.8, 0.997], hold: 0.05}
