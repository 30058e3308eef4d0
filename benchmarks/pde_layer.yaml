description: A flow towards a cold wall, where the layer is a thousandth of the square.
variables: {x: [0, 1], y: [0, 1]}
constants:
  D: 0.001
  root: sqrt(1 + (2*pi*D)^2)
  slow: (1 - root)/(2*D)
  fast: (1 + root)/(2*D)
unknowns: u
equations: u_x = D*laplacian(u)
conditions:
  x = 0: u = sin(pi*y)
  x = 1 or y = 0 or y = 1: u = 0
exact: sin(pi*y) * (exp(slow*x) - exp(slow + fast*(x - 1)))
