description: Up to 3 parameters a value, stopping at 120 dB. The file comes back exactly.
model: {hidden_scale: 0.4, hidden_bias: 3.14, readout_scale: 1, bandwidth: 1.1}
solver:
  between: 0.2
  guide_steps: 7
  scales: {first: 2, activation: 0.3}
cases:
  - when: {direct: true}
    set: {single: true, target_psnr: null, params_per_value: 0.5}
  # Levenberg-Marquardt and the target know only squared errors.
  - when: {loss: other}
    set:
      target_psnr: null
      model: {readout_scale: 0.1}
      solver: {name: soap, rate: 0.08, betas: [0.9, 0.95], scales: {readout: 0.3}}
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
  # A high target needs linear convergence. With waves up to the pixel pitch and a large read-out,
  # small moves of the weights fit any pixel, at the cost of a rougher picture between the pixels.
  # Large batches and a long memory keep the steps in proportion to the error.
  - when: {single: true, target: high}
    set:
      passes: 80
      model: {readout_scale: 1, skew: 1, bandwidth: 1.4}
      solver: {batch: 8192, betas: [0.8, 0.997], hold: 0.05}
  # Through noise, a quick read-out finds the picture before the hidden layers learn the noise.
  - when: {direct: true}
    set: {solver: {scales: {readout: 0.1}}}
