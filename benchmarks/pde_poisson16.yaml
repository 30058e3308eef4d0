description: poisson.yaml at eight times the frequency.
variables: {x: [-1, 1], y: [-1, 1]}
constants: {n: 16}
helpers:
  wave: sin(n*pi*x) * sin(n*pi*y^2)
  source: 2*n*pi*sin(n*pi*x)*cos(n*pi*y^2) - (n*pi)^2 * (1 + 4*y^2) * wave
unknowns: [u]
equations:
  - laplacian(u) = source
conditions:
  boundary: u = 0
exact: {u: wave}
