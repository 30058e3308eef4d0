image:
  # A large read-out suits Gauss-Newton, and costs gradient descent 3 dB.
  marquardt: {model: {readout_scale: 2.2, bandwidth: 1, amplitude: 0.35}, solver: {damping: 0.2}}
  single: {model: {amplitude: 1}, solver: {scales: {first: 1.5, activation: 0.1}}}
