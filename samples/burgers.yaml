description: Burgers' equation. The wave steepens into a front about 0.01 wide.
variables: {x: [-1, 1], t: [0, 1]}
constants: {nu: 0.01/pi}
unknowns: [u]
equations:
  - u_t + u*u_x = nu*u_xx
conditions:
  t = 0: u = -sin(pi*x)
  boundary: u = 0
