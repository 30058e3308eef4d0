description: Kovasznay's flow behind a grid, a steady solution of the Navier-Stokes equations.
variables: {x: [-0.5, 1], y: [-0.5, 1.5]}
constants:
  Re: 40
  lambda: Re/2 - sqrt(Re^2/4 + 4*pi^2)
helpers:
  U: 1 - exp(lambda*x)*cos(2*pi*y)
  V: lambda/(2*pi) * exp(lambda*x)*sin(2*pi*y)
  P: (1 - exp(2*lambda*x)) / 2
unknowns: [u, v, p]
equations:
  - u*u_x + v*u_y + p_x = laplacian(u)/Re
  - u*v_x + v*v_y + p_y = laplacian(v)/Re
  - u_x + v_y = 0
conditions:
  boundary: [u = U, v = V]
  x = 0, y = 0: p = 0
exact: {u: U, v: V, p: P}
