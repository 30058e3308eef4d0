description: Poisson's equation on the unit disc.
variables: {x: [-1, 1], y: [-1, 1]}
domain: x^2 + y^2 < 1
helpers:
  solution: (1 - x^2 - y^2) * exp(x) * sin(2*pi*y + x)
unknowns: [u]
equations:
  - laplacian(u) = laplacian(solution)
conditions:
  boundary: u = 0
exact: {u: solution}
