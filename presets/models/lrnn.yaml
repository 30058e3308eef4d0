image:
  # A large read-out suits Gauss-Newton, and costs gradient descent 3 dB.
  marquardt: {model: {readout_scale: 3, bandwidth: 1.05}, solver: {damping: 0.1}}
  single: {model: {amplitude: 1}, solver: {scales: {first: 1.5, activation: 0.1}}}
