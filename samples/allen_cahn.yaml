description: The Allen-Cahn equation. Two phases, +1 and -1, separate behind thin interfaces.
variables: {x: [-1, 1], t: [0, 1]}
unknowns: [u]
equations:
  - u_t = 0.0001*u_xx + 5*u - 5*u^3
conditions:
  t = 0: u = x^2 * cos(pi*x)
periodic: [x]
