description: Each model's published single network, optimiser and schedule. It takes minutes.
base: common/paper
target_psnr: null
cases:
  # Ours, since the paper's initialisation is unknown; it decides the result. The first layer's
  # waves reach the pixel pitch of a 256×256 picture, so Adam converges linearly. The small hidden
  # and read-out weights keep float32's rounding error below 110 dB.
  - when: {model: lrnn}
    set: {model: {first_gain: 8, hidden_gain: 0.5, readout_gain: 0.5, amplitude: 0.08}}
