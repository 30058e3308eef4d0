description: A nonlinear problem on a long thin strip, in awkward units. No default was tuned on it.
variables: {x: [0, 50], y: [0, 0.2]}
helpers:
  solution: 4000 + 900*cos(x/3 + 20*y)/(1.5 + sin(x/9)) + 3000*y^2*tanh((x - 30)/4)
unknowns: [u]
equations:
  - diff(u*u_x, x) + 0.001*diff(u*u_y, y) = diff(solution*solution_x, x) + 0.001*diff(solution*solution_y, y)
conditions:
  x = 0: u = solution
  x = 50: u = solution
  y = 0: u_y = solution_y
  y = 0.2: u_y + 5*u = solution_y + 5*solution
exact: {u: solution}
