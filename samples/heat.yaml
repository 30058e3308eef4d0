description: A rod cools. Its left end is held at 0 and its right end is insulated.
variables: {x: [0, 1], t: [0, 1]}
constants: {alpha: 0.1, slow: pi/2, fast: 5*pi/2}
unknowns: [u]
equations:
  - u_t = alpha*u_xx
conditions:
  t = 0: u = sin(slow*x) + 0.5*sin(fast*x)
  x = 0: u = 0
  x = 1: u_x = 0
exact:
  u: exp(-alpha*slow^2*t)*sin(slow*x) + 0.5*exp(-alpha*fast^2*t)*sin(fast*x)
