description: A string with fixed ends is released from rest, in its first and fourth modes.
variables: {x: [0, 1], t: [0, 1]}
constants: {c: 2}
unknowns: [u]
equations:
  - u_tt = c^2 * u_xx
conditions:
  t = 0:
    - u = sin(pi*x) + 0.5*sin(4*pi*x)
    - u_t = 0
  boundary: u = 0
exact:
  u: sin(pi*x)*cos(c*pi*t) + 0.5*sin(4*pi*x)*cos(4*c*pi*t)
