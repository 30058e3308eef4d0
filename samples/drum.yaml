description: The lowest mode of a round drum. Its eigenvalue k is 5.783186, the square of J0's first zero.
variables: {x: [-1, 1], y: [-1, 1]}
domain: x^2 + y^2 < 1
parameters: {k: 5}
unknowns: [u]
equations:
  - -laplacian(u) = k*u
  - integral(u^2) = 1
conditions:
  boundary: u = 0
guess: 1 - x^2 - y^2
outputs:
  energy: u_x^2 + u_y^2
  rayleigh: integral(energy)/integral(u^2)
