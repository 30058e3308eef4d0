description: Laplace's equation on an L. The solution r^(2/3)·sin(2θ/3) has an infinite slope at the corner.
variables: {x: [-1, 1], y: [-1, 1]}
domain: x < 0 or y > 0
helpers:
  theta: 3*pi/4 + atan2(-x - y, y - x)
  s: (x^2 + y^2)^(1/3) * sin(2*theta/3)
unknowns: u
equations: laplacian(u) = 0
conditions: {boundary: u = s}
exact: s
