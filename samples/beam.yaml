description: A steel beam, clamped at both ends, sags under a load that grows along it. SI units.
variables: {x: [0, L]}
constants: {L: 4, EI: 2.1e11 * 8.4e-6, q: 5000}
unknowns: [w]
equations:
  - EI*w'''' = -q*x/L
conditions:
  x = 0 or x = L: [w = 0, w' = 0]
exact:
  w: -q * x^2 * (L - x)^2 * (x + 2*L) / (120*EI*L)
