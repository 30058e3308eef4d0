description: A moving soliton of the nonlinear Schrödinger equation.
variables: {x: [-8, 8], t: [0, 2]}
constants: {speed: 1.5}
helpers:
  soliton: sech(x + 1.5 - speed*t) * exp(i*(speed*x + (1 - speed^2)*t/2))
unknowns: [u]
equations:
  - i*u_t + u_xx/2 + abs(u)^2*u = 0
conditions:
  t = 0: u = soliton
  boundary: u = soliton
exact: {u: soliton}
