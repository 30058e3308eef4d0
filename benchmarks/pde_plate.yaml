description: The biharmonic equation. A square plate, clamped on all sides.
variables: {x: [0, 1], y: [0, 1]}
helpers:
  solution: sin(pi*x)^2 * sin(pi*y)^2
unknowns: [w]
equations:
  - laplacian(laplacian(w)) = laplacian(laplacian(solution))
conditions:
  boundary: [w = 0, w_n = 0]
exact: {w: solution}
