description: Flow in a cavity whose lid moves with a parabolic profile, from PINNacle.
variables: {x: [0, 1], y: [0, 1]}
constants: {nu: 1/100}
unknowns: [u, v, p]
equations:
  - u*u_x + v*u_y + p_x = nu*laplacian(u)
  - u*v_x + v*v_y + p_y = nu*laplacian(v)
  - u_x + v_y = 0
conditions:
  y = 1: [u = 4*x*(1 - x), v = 0]
  x = 0 or x = 1 or y = 0: [u = 0, v = 0]
  x = 0, y = 0: p = 0
