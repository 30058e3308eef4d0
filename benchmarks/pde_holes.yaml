description: Laplace's equation on a square plate with four round holes, from PINNacle.
variables: {x: [-0.5, 0.5], y: [-0.5, 0.5]}
helpers:
  r: sqrt((abs(x) - 0.3)^2 + (abs(y) - 0.3)^2)
domain: r > 0.1
unknowns: [u]
equations:
  - laplacian(u) = 0
conditions:
  x = -0.5 or x = 0.5 or y = -0.5 or y = 0.5: u = 1
  r = 0.1: u = 0
