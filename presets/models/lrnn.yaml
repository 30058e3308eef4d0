image:
  single: {model: {amplitude: 1}, solver: {scales: {first: 1.5, activation: 0.1}}}
