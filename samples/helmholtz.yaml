description: The Helmholtz equation, with four times as many waves along y as along x.
variables: {x: [-1, 1], y: [-1, 1]}
constants: {a1: 1, a2: 4, k: 1}
helpers:
  wave: sin(a1*pi*x) * sin(a2*pi*y)
unknowns: [u]
equations:
  - u_xx + u_yy + k^2*u = (k^2 - (a1*pi)^2 - (a2*pi)^2) * wave
conditions:
  boundary: u = 0
exact: {u: wave}
