description: Poisson's equation in a ball.
variables: {x: [-1, 1], y: [-1, 1], z: [-1, 1]}
domain: x^2 + y^2 + z^2 < 1
unknowns: u
helpers: {s: sin(2*x + y)*exp(z)}
equations: laplacian(u) = laplacian(s)
conditions: {boundary: u = s}
exact: s
